"""All that a replay reads: a run of this machine, or one pinned under evals/recordings/."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from harness.base.conversation import Json
from harness.base.errors import UsageError
from harness.base.layer import LayerTree
from harness.base.source import upgrade_advice
from harness.entries import trees
from harness.entries.names import FOLDERS
from harness.entries.repository import Repository
from harness.git import objects
from harness.git.objects import listed, write_blob
from harness.trajectory import events as ev
from harness.trajectory.event import Event, moment
from harness.trajectory.events import RunStarted, WorkspaceRecorded
from harness.trajectory.log import decode, encode
from harness.trajectory.store import Store
from harness.workspace import snapshots
from harness.workspace.snapshots import Snapshot
from harness.workspace.store import Blobs

_OWN_BLOBS = "workspace"  # in the folder of a root run that 0.1.0 recorded
_PLAYED = (
    *(ev.RunStarted, ev.RunResumed, ev.HarnessChanged, ev.EditMade, ev.KernelStarted, ev.KernelParked),
    *(ev.CellStarted, ev.CellFinished, ev.HostCalled, ev.HostAnswered, WorkspaceRecorded),
)
FORMAT = 1
FOLDER = "evals/recordings"
MANIFEST = "recording.json"
BLOBS = "blobs"
HOME = "/pinned/home"  # what stands for the home folder, and below for the workspaces
WORKSPACES = "/pinned/workspace"


class NotReplayable(UsageError):
    """The message completes "not replayable: "."""


class Edits(msgspec.Struct, frozen=True):
    """A family's own edits as they stood in one harness tree."""

    entries: tuple[str, ...] = ()  # such as skills/sum
    files: dict[str, tuple[str, bytes]] = msgspec.field(default_factory=dict)  # path -> (mode, content)


@dataclass(frozen=True)
class Recording:
    logs: Mapping[str, list[Event]]  # the root's first
    folder: Path  # holds a folder for each run, with its own copy of its context
    blobs: Blobs
    edits: Mapping[str, Edits] | None = None  # of a pinned one, by harness tree
    unstable: frozenset[str] = frozenset()  # cells, as RUN#SEQ, whose whole output an older pin let pass
    variants: Mapping[str, str] = field(default_factory=dict)  # see `Replayed.variants`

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

    def other_layers(self) -> set[LayerTree]:
        """Each tree of the layers beside the nearest."""
        events = (event for events in self.logs.values() for event in events)
        return {
            each for e in events if isinstance(e, ev.RunStarted | ev.HarnessChanged) for each in e.layers[1:]
        }


def of_run(repository: Repository, run: str) -> Recording:
    """Of the whole family, since a child's workspace is what the others made it."""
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
        changes[path] = mode, write_blob(repository.git, data)
    return trees.overlay(repository, tree, changes)


def kept(repository: Repository, tree: str) -> str:
    if not trees.recover(repository, tree):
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


class Pinned(msgspec.Struct, frozen=True):
    name: str
    path: str  # from the harness's folder
    oid: str  # of its Git tree


class _Edits(msgspec.Struct, frozen=True):
    entries: tuple[str, ...]
    files: dict[str, tuple[str, str]]  # path -> (mode, blob)


class _Manifest(msgspec.Struct, frozen=True):
    format: int
    runs: tuple[str, ...]  # the root first; each has a RUN.jsonl
    edits: dict[str, _Edits] = msgspec.field(default_factory=dict)
    unstable: tuple[str, ...] = ()
    variants: dict[str, str] = msgspec.field(default_factory=dict)


def pinned(repository: Repository, revision: str) -> list[Pinned]:
    """The recordings in a commit, by name."""
    git = repository.git
    if not (named := git.resolve(revision)):
        raise UsageError(f"{revision!r} is not a revision of {repository.top}. `git log` lists them.")
    found = []
    for path, (mode, oid) in listed(git, named, [f"{repository.prefix}{FOLDER}/"], deep=False).items():
        if mode == objects.FOLDER:
            found.append(Pinned(path.rpartition("/")[2], path.removeprefix(repository.prefix), oid))
    return found


def extract(repository: Repository, recording: Pinned, folder: Path) -> None:
    wanted = re.compile(rf"{BLOBS}/\w+|[\w-]+\.jsonl?")
    files = {
        path: oid
        for path, (_, oid) in listed(repository.git, recording.oid).items()
        if wanted.fullmatch(path)
    }
    (folder / BLOBS).mkdir()
    for path, data in zip(files, repository.git.blobs(files.values()), strict=True):
        (folder / path).write_bytes(data or b"")


def save(recording: Recording) -> None:
    """Into its own folder, which holds its blobs already."""
    edits = {
        tree: _Edits(made.entries, {p: (m, recording.blobs.put(data)) for p, (m, data) in made.files.items()})
        for tree, made in (recording.edits or {}).items()
    }
    manifest = _Manifest(
        FORMAT, tuple(recording.logs), edits, tuple(sorted(recording.unstable)), dict(recording.variants)
    )
    (recording.folder / MANIFEST).write_text(json.dumps(msgspec.to_builtins(manifest), indent=2) + "\n")
    (recording.folder / ".gitattributes").write_text("* -text -filter -ident linguist-generated\n")
    for run, events in recording.logs.items():
        (recording.folder / f"{run}.jsonl").write_bytes(b"".join(map(encode, events)))


def load(folder: Path) -> Recording:
    path = folder / MANIFEST
    try:
        data = json.loads(_text(path))
        if isinstance(data, dict) and isinstance(data.get("format"), int) and data["format"] > FORMAT:
            raise NotReplayable(f"{path} has format {data['format']}, not {FORMAT}. {upgrade_advice()}")
        manifest = msgspec.convert(data, _Manifest)
        if not manifest.runs or not all(re.fullmatch(r"[\w-]+", run) for run in manifest.runs):
            raise ValueError("`runs` must list the ids of runs")
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise NotReplayable(f"{path} is damaged ({error}). Pin the run again") from error
    blobs = Blobs(folder / BLOBS)
    edits = {
        tree: Edits(
            made.entries, {path: (mode, blobs.get(blob)) for path, (mode, blob) in made.files.items()}
        )
        for tree, made in manifest.edits.items()
    }
    logs = {run: _log(folder / f"{run}.jsonl", run) for run in manifest.runs}
    return Recording(logs, folder, blobs, edits, frozenset(manifest.unstable), manifest.variants)


def _text(path: Path) -> str:
    if not path.is_file():
        raise NotReplayable(f"{path} is missing")
    data = path.read_bytes()
    return data.decode(json.detect_encoding(data))


def _log(path: Path, run: str) -> list[Event]:
    try:
        events = [decode(line.encode()) for line in _text(path).split("\n") if line.strip()]
        if not (events and isinstance(events[0], RunStarted) and events[0].run == run):
            raise ValueError(f"it does not begin with the `run_started` of {run}")
        for event in events:
            moment(event.time)
    except ValueError as error:
        raise NotReplayable(f"{path} is damaged ({error}). Pin the run again") from error
    return events


def mover(moves: Mapping[str, str]) -> Callable[[str], str]:
    """A function that rewrites these folders wherever a text names them."""
    known = sorted((path for path in moves if len(path) > 1), key=len, reverse=True)
    if not known:
        return str
    # A path may follow a word, as in `-I/home/ann`. One as short as `/app` would then be found in `src/app`.
    choices = (("" if path.count("/") > 1 else r"(?<![\w.])") + re.escape(path) for path in known)
    pattern = re.compile(rf"(?:{'|'.join(choices)})(?![\w-]|\.\w)")
    return lambda text: pattern.sub(lambda found: moves[found[0]], text)


def rewritten(value: Json, change: Callable[[str], str]) -> Json:
    """With `change` made to every string."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list | tuple):
        return [rewritten(item, change) for item in value]
    if isinstance(value, dict):
        return {change(key): rewritten(item, change) for key, item in value.items()}
    return value
