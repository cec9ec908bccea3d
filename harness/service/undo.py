"""What a run changed in its workspace: showing it, and putting it back."""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from harness.base.errors import UsageError
from harness.base.text import count, encodable
from harness.entries.project import Project
from harness.entries.repository import Repository
from harness.git import changes as git_changes
from harness.git.landing import NotLanded
from harness.git.shadow import Change as GitChange
from harness.runtime.policies.checkpoints import changed, project_changes, uncovered
from harness.runtime.policies.commits import load_change, logged_change
from harness.runtime.worktrees import inert_git
from harness.service.client import ask_host_or
from harness.service.operations import Kept, Undo, Undone
from harness.service.past import redactor_of_run
from harness.trajectory import events as ev
from harness.trajectory.event import Event
from harness.trajectory.events import WorkspaceChanged
from harness.trajectory.log import Lock, Log
from harness.trajectory.store import Store
from harness.workspace import changes as changing
from harness.workspace.changes import FileChange, patch
from harness.workspace.restoring import restore
from harness.workspace.snapshots import extent
from harness.workspace.store import BlobLost, Blobs, Keeper, locked
from harness.workspace.tracking import Tracker

_NAMED = 30  # files that the model is told of by name


def undo(repository: Repository, asked: Undo) -> Undone:
    """Whether or not a host has the run open."""
    store = Store(repository.runs)

    def unhosted() -> Undone:
        with contextlib.ExitStack() as held:
            held.callback(Lock(store.folder / store.start(asked.run).root).release)
            log = held.enter_context(contextlib.closing(Log(store.path(asked.run))))
            for _ in log.load():
                pass
            return take_back(repository, asked, log.append)

    return ask_host_or(store, asked.run, asked, unhosted)


def take_back(repository: Repository, asked: Undo, record: Callable[[Event], object]) -> Undone:
    """The caller makes sure that the run's family is not working. `record` adds to the run's log."""
    store, run = Store(repository.runs), asked.run
    past, (root, in_git) = _Past(store, run), _extent(store.start(run))
    if not root.is_dir():
        raise UsageError(f"The workspace of run {run}, {root}, is gone. Put it back first.")
    to, redo = past.point(asked.to)
    keeper = Keeper(store.folder / store.start(run).root)
    with locked(), contextlib.closing(Tracker(root, in_git, keeper, uncovered(repository))) as tracker:
        changes, was_open = past.changes(to), tracker.journal.exists()
        if was_open and (unlogged := changed(repository, tracker, tracker.open())):
            changes += changing.load(keeper.blobs, unlogged.changes)
            if not asked.dry_run:
                record(unlogged)
        if not asked.dry_run:
            tracker.commit()
        done = restore(root, keeper, changes, asked.force, asked.dry_run)
        files = [change for change in done.changes if not change.is_folder]
        in_repository, clashes = _take_back_git(root, keeper.logs, past.git_changes(to), asked, record)
        if done.changes and not asked.dry_run:
            name = changing.save(keeper, done.changes)
            record(WorkspaceChanged(root=str(root), changes=name, files=len(files), undo=True))
            if was_open:  # Or the next look would take this for the work of a job.
                tracker.look(everything=True)
                tracker.commit()
        if (done.changes or in_repository) and not asked.dry_run:
            told = [_notice(done.changes, redo)] if done.changes else []
            told += [f"The person's undo put back {', '.join(in_repository)}."] if in_repository else []
            record(ev.Message(source="runner", sender="undo", text=" ".join(told), mode="notice"))
    return Undone(
        run,
        encodable(str(root)),
        asked.dry_run,
        to,
        redo,
        restored=_names(change for change in files if change.verb != "deleted"),
        removed=_names(change for change in files if change.verb == "deleted"),
        clashes=(*(Kept(encodable(clash.path), clash.reason) for clash in done.clashes), *clashes),
        earlier=past.earlier(to),
        git=in_repository,
    )


def _take_back_git(
    root: Path, logs: Path, events: list[ev.GitChanged], asked: Undo, record: Callable[[Event], object]
) -> tuple[tuple[str, ...], list[Kept]]:
    """What was put back, or else a clash. HEAD, the refs and the index go together, so it is all or none."""
    if not events or not (project := Project.at(root)).git_dirs:
        return (), []
    git, made = inert_git(project), git_changes.combined(load_change(logs, each) for each in events)
    now = git_changes.present(git.git, git.git_dir)
    back: GitChange = {key: (now.get(key), old) for key, (old, _) in made.items() if now.get(key) != old}
    theirs = {key: pair for key, pair in back.items() if pair[0] != made[key][1]}
    if theirs.pop("file/ORIG_HEAD", None):  # Git rewrites it at every turn.
        del back["file/ORIG_HEAD"]
    if theirs and not asked.force:
        return (), [Kept(".git", f"you have changed {', '.join(git_changes.described(theirs)[:5])} since")]
    if back and not asked.dry_run:
        try:
            git_changes.make(git.git, git.git_dir, back, "undo")
        except NotLanded as error:
            return (), [Kept(".git", error.cause)]
        record(logged_change(logs, root, back, undo=True))
    return git_changes.described(back), []


def diff(repository: Repository, run: str) -> str:
    """All that the run and its subagents changed in its workspace, and that was not undone."""
    store = Store(repository.runs)
    start, past = store.start(run), _Past(store, run)
    root, in_git = _extent(start)
    changes, keeper = past.changes(1), Keeper(store.folder / start.root)
    with locked(), contextlib.closing(Tracker(root, in_git, keeper, uncovered(repository))) as tracker:
        if root.is_dir() and tracker.journal.exists() and not Lock.held(keeper.logs):
            changes += tracker.open()
        return patch(root, in_git, keeper.blobs, changes, redactor_of_run(repository, run).text)


@dataclass(frozen=True)
class FileDiff:
    verb: str
    path: str
    patch: str  # or a line that starts with `#`, and says why there is none


def diff_of(
    repository: Repository, run: str, event: WorkspaceChanged, most: int
) -> tuple[list[FileDiff], int]:
    """The first of the project's files that one step changed, and the number of the others."""
    root, in_git = Path(event.root), _extent(Store(repository.runs).start(run))[1]
    try:
        changes = project_changes(root, in_git, [event]) if root.is_dir() else []
    except BlobLost:  # `gc` has freed them.
        return [], event.files
    if not changes:
        return [], 0
    clean = redactor_of_run(repository, run).text
    shown = [
        FileDiff(each.verb, clean(encodable(each.path)), patch(root, in_git, Blobs.shared(), [each], clean))
        for each in changes[:most]
    ]
    return shown, len(changes) - len(shown)


class _Past:
    """The changes that a run and its subagents logged in its workspace. Those in a worktree are not."""

    def __init__(self, store: Store, run: str) -> None:
        self._run, self._events = run, list(store.events(run))
        workspace = store.start(run).workspace
        self._logged = sorted(
            (
                (event, member == run)
                for member in store.family(run)
                if store.start(member).workspace == workspace
                for event in (self._events if member == run else store.events(member))
                if isinstance(event, WorkspaceChanged | ev.GitChanged)
            ),
            key=lambda each: each[0].time,
        )
        said = {e.seq for e in self._events if isinstance(e, ev.Message) and e.source == "user"}
        # A message counts from when the model read it.
        self._read = [e.seq for e in self._events if isinstance(e, ev.Delivered) and said & set(e.messages)]
        if not self._logged and (store.folder / store.start(run).root / "workspace").is_dir():
            raise UsageError(f"Run {run} has no checkpoints, because version 0.1.0 recorded it.")

    def point(self, to: int | None) -> tuple[int, bool]:
        """The event to go back to, and whether that takes back an undo."""
        if to is not None:
            if not 1 <= to <= len(self._events):
                raise UsageError(
                    f"Run {self._run} has events 1 to {len(self._events)}. "
                    f"`harness show {self._run}` numbers them."
                )
            return to, False
        to = max(self._read, default=1)
        undoing = {event.seq for event, own in self._after(to)[-2:] if event.undo and own}
        for event, own in self._after(to)[-1:]:
            if event.undo and own:  # One undo logs its change to Git just before that to the files.
                return event.seq - (2 if event.seq - 1 in undoing else 1), True
        return to, False

    def git_changes(self, to: int) -> list[ev.GitChanged]:
        return [event for event, _ in self._after(to) if isinstance(event, ev.GitChanged)]

    def changes(self, to: int) -> list[FileChange]:
        try:
            events = (event for event, _ in self._after(to) if isinstance(event, WorkspaceChanged))
            return [each for event in events for each in changing.load(Blobs.shared(), event.changes)]
        except BlobLost as error:
            raise UsageError(
                f"The checkpoints of run {self._run} are not here: {error}. "
                "They stay under the HARNESS_HOME that the run had, until `harness gc` frees them."
            ) from error

    def earlier(self, to: int) -> int | None:
        later = len(self._after(to))
        return next((seq for seq in reversed(self._read) if len(self._after(seq)) > later), None)

    def _after(self, to: int) -> list[tuple[WorkspaceChanged | ev.GitChanged, bool]]:
        def number(event: WorkspaceChanged | ev.GitChanged) -> int:
            return (isinstance(event, WorkspaceChanged) and event.cell) or event.seq

        time = self._events[to - 1].time
        return [(e, own) for e, own in self._logged if (number(e) > to if own else e.time > time)]


def _names(changes: Iterable[FileChange]) -> tuple[str, ...]:
    """A nested repository's history is named once, by its folder."""
    return tuple(dict.fromkeys(encodable(changing.nested_git(c.path) or c.path) for c in changes))


def _extent(start: ev.RunStarted) -> tuple[Path, bool]:
    workspace = Path(start.workspace)
    if not workspace.is_dir():
        return workspace, False
    project = Project.at(workspace)
    return extent(project.root, bool(project.git_dirs), workspace)


def _notice(changes: list[FileChange], redo: bool) -> str:
    files = [change for change in changes if not change.is_folder] or changes
    named = [
        f"{change.path} ({'removed' if change.verb == 'deleted' else 'restored'})"
        for change in files[:_NAMED]
    ]
    named += [f"and {len(files) - _NAMED:,} more"] * (len(files) > _NAMED)
    what = "took back their last undo, which changed" if redo else "undid your changes to"
    return encodable(
        f"The person {what} {count(len(files), 'file')}: {', '.join(named)}. "
        "Your variables are as they were, so read a file again before you rely on it."
    )
