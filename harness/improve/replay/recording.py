"""All that a replay reads, wherever it is kept."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from harness.errors import UsageError
from harness.repo import trees
from harness.repo.entry import FOLDERS
from harness.repo.repository import Repository
from harness.trajectory import events as ev
from harness.trajectory.event import Event
from harness.trajectory.replay_events import WorkspaceRecorded
from harness.trajectory.store import Store
from harness.workspace import snapshots
from harness.workspace.snapshots import Snapshot
from harness.workspace.store import Blobs

_OWN_BLOBS = "workspace"  # in the folder of a root run that 0.1.0 recorded
_PLAYED = (
    *(ev.RunStarted, ev.RunResumed, ev.HarnessChanged, ev.EditMade, ev.KernelStarted, ev.KernelParked),
    *(ev.CellStarted, ev.CellFinished, ev.HostCalled, ev.HostAnswered, WorkspaceRecorded),
)


class NotReplayable(UsageError):
    """The message completes "not replayable: "."""


@dataclass(frozen=True)
class Edits:
    """A tree's own edits as they stood in one harness tree."""

    entries: tuple[str, ...] = ()  # such as skills/sum
    files: dict[str, tuple[str, bytes]] = field(default_factory=dict)  # path -> (mode, content)


@dataclass(frozen=True)
class Recording:
    logs: Mapping[str, list[Event]]  # the root's first
    folder: Path  # holds a folder for each run, with its own copy of its context
    blobs: Blobs
    edits: Mapping[str, Edits] | None = None  # of a pinned one, by harness tree
    unstable: frozenset[str] = frozenset()

    @property
    def pinned(self) -> bool:
        return self.edits is not None

    @property
    def root(self) -> ev.RunStarted:
        return self.start(next(iter(self.logs)))

    def start(self, run: str) -> ev.RunStarted:
        first = self.logs[run][0]
        assert isinstance(first, ev.RunStarted)
        return first

    def snapshot(self, event: WorkspaceRecorded) -> Snapshot:
        if event.snapshot is None:
            raise NotReplayable(f"its workspace was not recorded: {event.problem}")
        return snapshots.load(self.blobs, event.snapshot)

    def timeline(self) -> list[tuple[str, Event]]:
        """Every run's events in the order in which they happened."""
        timed: list[tuple[tuple[str, int], str, Event]] = []
        for run, events in self.logs.items():
            time = ""
            answered = {e.call: e.time for e in events if isinstance(e, ev.HostAnswered)}
            for event in events:
                time = max(time, event.time)  # The clock may have been set back before a resume.
                if isinstance(event, WorkspaceRecorded) and event.call in answered:
                    timed.append(((answered[event.call], 0), run, event))  # before the cell goes on
                else:
                    timed.append(((time, event.seq), run, event))
        return [(run, event) for _, run, event in sorted(timed, key=lambda item: item[0])]

    def harness_trees(self) -> list[str]:
        events = (event for events in self.logs.values() for event in events)
        return list(dict.fromkeys(e.tree for e in events if isinstance(e, ev.RunStarted | ev.HarnessChanged)))


def of_run(repository: Repository, run: str) -> Recording:
    """Of the whole tree, since a child's workspace is what the others made it."""
    store = Store(repository.runs)
    root = store.start(run).root
    logs = {member: _played(store.events(member)) for member in store.family(root)}
    return Recording(
        {run: log for run, log in logs.items() if log},
        store.folder,
        Blobs.shared(store.folder / root / _OWN_BLOBS),
    )


def own_edits(repository: Repository, recording: Recording, tree: str) -> Edits:
    """Read from the recorded tree, not from the edits' commits, so that a withdrawn edit is left out."""
    if recording.edits is not None:
        return recording.edits.get(tree, Edits())
    made = (e for events in recording.logs.values() for e in events if isinstance(e, ev.EditMade))
    entries = {f"{FOLDERS[edit.kind]}/{edit.name}" for edit in made if edit.kind in ("skill", "agent")}
    if not entries or tree == recording.root.tree:
        return Edits()
    before, after = (trees.files(repository, kept(repository, t)) for t in (recording.root.tree, tree))
    changed = {path for path in before | after if before.get(path) != after.get(path)}
    entries &= set(map(_entry_of, changed))
    files = {path: item for path, item in after.items() if _entry_of(path) in entries}
    contents = repository.git.blobs(oid for _, oid in files.values())
    return Edits(
        tuple(sorted(entries)),
        {path: (files[path][0], data or b"") for path, data in zip(files, contents, strict=True)},
    )


def with_edits(repository: Repository, tree: str, edits: Edits) -> str:
    if not edits.entries:
        return tree
    replaced = (path for path in trees.files(repository, tree) if _entry_of(path) in edits.entries)
    changes: dict[str, tuple[str, str] | None] = dict.fromkeys(replaced)
    for path, (mode, data) in edits.files.items():
        if not path.startswith((f"{FOLDERS['skill']}/", f"{FOLDERS['agent']}/")):
            raise NotReplayable(f"its edits change {path}, which is no skill or agent")
        changes[path] = mode, repository.git("hash-object", "-w", "--stdin", stdin=data)
    return trees.overlay(repository, tree, changes)


def kept(repository: Repository, tree: str) -> str:
    if not repository.git.resolve(f"{tree}^{{tree}}"):
        raise NotReplayable(f"Git no longer has the harness tree {tree[:12]} that it ran on. Try --at HEAD")
    return tree


def _entry_of(path: str) -> str:
    entry = "/".join(path.split("/")[:2])
    return entry.rpartition(".")[0] if entry == path else entry


def _played(events: Iterable[Event]) -> list[Event]:
    """A fork's log begins with copies of cells that another run ran: they come before any kernel."""
    played: list[Event] = []
    has_kernel = False
    for event in events:
        has_kernel |= isinstance(event, ev.KernelStarted)
        inherited = not has_kernel and isinstance(event, ev.CellStarted | ev.CellFinished | ev.KernelParked)
        if isinstance(event, _PLAYED) and not inherited:
            played.append(event)
    return played
