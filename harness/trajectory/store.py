"""The runs in one `runs/` folder: finding them, summing them up, what they ask for, and following them."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from harness.base import home
from harness.base.conversation import Json, Usage
from harness.base.errors import HarnessError, UsageError
from harness.trajectory import events as ev
from harness.trajectory.event import Event
from harness.trajectory.events import ApprovalAsked, ApprovalDecided, ApprovalKind, ChildStarted
from harness.trajectory.kinds import Purpose
from harness.trajectory.log import FILE_NAME, Lock, Log, backwards, decode, read, scan

ADDRESS = "host"  # a file in a root run's folder: the socket of the process that has it open
FLAG = "asking"  # an empty file in the folder of a run that may be waiting; the log decides


class Summary(msgspec.Struct, frozen=True):
    run: str
    name: str | None
    status: ev.Status
    parent: str | None
    root: str
    title: str
    purpose: Purpose
    workspace: str
    model: str
    started: str
    reason: str | None
    answer: Json
    usage: Usage


class Store(msgspec.Struct, frozen=True):
    folder: Path

    def path(self, run: str) -> Path:
        return self.folder / run / FILE_NAME

    def make(self, run: str) -> Path:
        """A new run's folder, which only its owner can read and which Git ignores wherever it is."""
        folder = self.folder / run
        try:
            self.folder.mkdir(exist_ok=True)
            folder.mkdir(mode=0o700)
            (folder / ".gitignore").write_text("*\n")
        except OSError as error:
            raise HarnessError(f"Cannot make {folder} for the run's log: {error.strerror}.") from error
        return folder

    def events(self, run: str) -> Iterator[Event]:
        return read(self.path(run))

    def start(self, run: str) -> ev.RunStarted:
        first = next(self.events(run), None)
        if not isinstance(first, ev.RunStarted):
            raise UsageError(f"{self.path(run)} is empty: the run never began. Remove its folder.")
        return first

    def ids(self) -> list[str]:
        """Every run, the one written to last first."""
        found = []
        for name in self.names():
            try:
                status = os.stat(f"{self.folder}/{name}/{FILE_NAME}")  # noqa: PTH116 (5x faster than a Path)
            except OSError:
                continue
            if status.st_size:
                found.append((status.st_mtime_ns, name))
        return [name for _, name in sorted(found, reverse=True)]

    def starts(self) -> Iterator[ev.RunStarted]:
        """The first event of every readable run, in the order of `ids`."""
        for run in self.ids():
            try:
                yield self.start(run)
            except UsageError:
                continue  # One damaged log must not hide the others; naming it gives the cause.

    def conversations(self, workspace: Path | None = None) -> Iterator[ev.RunStarted]:
        """The tasks and chats that a person began, anywhere or in `workspace`."""
        roots = (start for start in self.starts() if not start.parent and start.kind.own_work)
        return (start for start in roots if workspace is None or start.workspace == str(workspace))

    def last_in(self, workspace: Path | None) -> str | None:
        """Unlike `last`, never a run of another folder: its agent would work on that folder's files."""
        return next((start.run for start in self.conversations(workspace)), None)

    def family(self, run: str) -> list[str]:
        """The run and its descendants, each parent before its children."""
        found = [run]
        for member in found:
            children = [child for child in self.children(member) if self.path(child).exists()]
            found.extend(child for child in children if child not in found)
        return found

    def children(self, run: str) -> list[str]:
        self.start(run)  # Names the cause if it cannot be read.
        found = backwards(self.path(run), b'"child_started"')
        return [event.child for event, _ in found if isinstance(event, ev.ChildStarted)][::-1]

    def family_starts(self, root: ev.RunStarted) -> list[ev.RunStarted]:
        try:
            return [self.start(run) for run in self.family(root.run)]
        except UsageError:
            return [root]  # As in `starts`.

    def as_written(self, run: str) -> list[Json]:
        """The events as plain JSON, with the keys that this version does not know."""
        return [json.loads(line.decode("utf-8-sig")) for _, line in scan(self.path(run))]

    def resolve(self, reference: str, workspace: Path | None = None) -> str:
        """An id, a unique prefix, a name, or `last`: the latest task or chat, in `workspace` if any."""
        if reference == "last":
            return self._last(workspace)
        names = self.names()
        if reference in names:
            return reference
        matches = [name for name in names if reference and name.startswith((reference, f"r-{reference}"))]
        if len(matches) == 1 and reference.startswith("r-"):
            return matches[0]
        named = [start for start in self.starts() if start.name == reference]
        if named:
            return min(named, key=lambda start: start.depth).run
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise UsageError(
                f"{reference!r} fits {len(matches)} runs ({', '.join(matches[:3])}). Give more of the id."
            )
        raise UsageError(f"There is no run {reference!r} in {self.folder}. `harness runs` lists them.")

    def summary(self, start: ev.RunStarted) -> Summary:
        last = _last_status(self.path(start.run)) or ev.StatusChanged(status="running")
        dead = last.status in ev.ACTIVE and not Lock.held(self.folder / start.root)
        return Summary(
            run=start.run,
            name=start.name,
            status="interrupted" if dead else last.status,
            parent=start.parent,
            root=start.root,
            title=start.title,
            purpose=start.purpose,
            workspace=start.workspace,
            model=start.model.name,
            started=start.time,
            reason="Its host ended." if dead else last.reason,
            answer=last.answer,
            usage=last.usage,
        )

    def names(self) -> list[str]:
        """Of every run's folder, in no order, and whether or not it has a log yet."""
        try:
            return [name for name in os.listdir(self.folder) if name.startswith("r-")]  # noqa: PTH208
        except FileNotFoundError:
            return []

    def _last(self, workspace: Path | None) -> str:
        if not (latest := self.last_in(workspace) or self.last_in(None)):
            raise UsageError(f'There are no runs in {self.folder} yet. Start one with `harness run "TASK"`.')
        return latest


def append_rating(store: Store, run: str, rated: ev.Rated) -> None:
    """Rate a run that no host has open. Raises `RunBusy` if one has."""
    path = store.path(run)
    lock = Lock(store.folder / store.start(run).root)
    try:
        before = path.stat()
        with contextlib.closing(Log(path)) as log:
            for _ in log.load():
                pass
            log.append(rated)
            log.sync()
        # `last` goes by this time, and rating an old run must not make it the latest.
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    finally:
        lock.release()


def mark_open(store: Store, root: str) -> None:
    """List the family for `open_families`. Its lock, not this mark, says whether its host lives."""
    with contextlib.suppress(OSError):  # It is listed already, or it can work without being listed.
        (home.folder("open") / root).symlink_to(store.folder)


def unmark_open(root: str) -> None:
    (home.home() / "open" / root).unlink(missing_ok=True)


def open_families() -> list[tuple[Store, str]]:
    """This user's root runs that a host has open, or had when it died, found without listing past runs."""
    found = []
    for link in sorted((home.home() / "open").glob("r-*")):
        with contextlib.suppress(OSError):  # It has just been closed.
            found.append((Store(link.readlink()), link.name))
    return found


def _last_status(path: Path) -> ev.StatusChanged | None:
    return next((e for e, _ in backwards(path, b'"status"') if isinstance(e, ev.StatusChanged)), None)


class Pending(msgspec.Struct, frozen=True):
    id: str
    run: str
    name: str | None
    workspace: str
    kind: ApprovalKind
    subject: str
    reason: str
    asked: str
    lasting: bool = False


def pending_approvals(store: Store, among: Iterable[str] | None = None) -> list[Pending]:
    """Of these runs, or of all. Oldest first."""
    found: list[Pending] = []
    for run in store.names() if among is None else among:
        if os.access(f"{store.folder}/{run}/{FLAG}", os.F_OK):
            with contextlib.suppress(UsageError, OSError):  # One damaged log must not hide the others.
                found += _of_run(store, run)
    return sorted(found, key=lambda pending: pending.asked)


def pending_named(store: Store, reference: str) -> Pending:
    """By its id or a unique prefix."""
    prefixes = (reference, f"a-{reference}")
    matches = [each for each in pending_approvals(store) if reference and each.id.startswith(prefixes)]
    if len(matches) > 1:
        raise UsageError(f"{reference!r} fits {len(matches)} approvals. Give more of the id.")
    if not matches:
        raise UsageError(f"{reference!r} is not waiting for an answer. `harness approve` lists what is.")
    return matches[0]


def _of_run(store: Store, run: str) -> list[Pending]:
    start, waiting = store.start(run), {}
    if store.summary(start).status == "stopped":
        return []
    with store.path(run).open("rb") as log:
        for line in log:
            if b'"approval_' in line and line.endswith(b"\n"):
                with contextlib.suppress(ValueError):  # Opening the run names the damage.
                    if isinstance(event := decode(line), ApprovalAsked):
                        waiting[event.id] = event
                    elif isinstance(event, ApprovalDecided):
                        waiting.pop(event.id, None)
    return [
        Pending(e.id, run, start.name, start.workspace, e.kind, e.subject, e.reason, e.time, e.lasting)
        for e in waiting.values()
    ]


class Follower:
    """Reads what the logs of a family gain."""

    def __init__(self, store: Store, run: str, after: int = 0) -> None:
        """With `after`, it leaves out that event of the run and all before it, without reading them."""
        self._store = store
        self._offsets = _offsets_after(store, run, after) if after else {run: 0}

    def poll(self) -> list[tuple[str, Event]]:
        """The events of the run and its descendants since the last call, with their run, oldest first."""
        runs, found = list(self._offsets), []
        for run in runs:
            for event in self._news(run):
                found.append((run, event))
                if isinstance(event, ChildStarted) and event.child not in self._offsets:
                    self._offsets[event.child] = 0
                    runs.append(event.child)
        return sorted(found, key=lambda pair: pair[1].time) if len(runs) > 1 else found

    def _news(self, run: str) -> Iterator[Event]:
        path = f"{self._store.folder}/{run}/{FILE_NAME}"
        try:
            if os.stat(path).st_size <= self._offsets[run]:  # noqa: PTH116 (5x faster than a Path)
                return
        except FileNotFoundError:
            return
        for event, line in scan(self._store.path(run), self._offsets[run]):
            self._offsets[run] += len(line)
            yield event


def _offsets_after(store: Store, run: str, seq: int) -> dict[str, int]:
    since, offset = next(((e.time, end) for e, end in backwards(store.path(run)) if e.seq <= seq), ("", 0))
    return {run: offset} | {
        member: next((end for event, end in backwards(store.path(member)) if event.time <= since), 0)
        for member in store.family(run)[1:]
    }
