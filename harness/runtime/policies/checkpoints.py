"""Checkpoints around all that the agent does, which tell its changes to the workspace from the person's."""

import asyncio
import collections
import contextlib
from collections.abc import AsyncIterator, Callable, Iterable
from pathlib import Path

from harness.base import home
from harness.base.conversation import Json
from harness.base.errors import HarnessError
from harness.entries.repository import Repository
from harness.git.worktree import uncommitted
from harness.runtime.policy import Ending, Policy
from harness.runtime.run import Family, Run
from harness.trajectory.event import Event
from harness.trajectory.events import CellFinished, JobEnded, JobStarted, StatusChanged, WorkspaceChanged
from harness.workspace import changes as changing
from harness.workspace import store
from harness.workspace.changes import FileChange
from harness.workspace.ignoring import kept_out_of_git
from harness.workspace.snapshots import extent
from harness.workspace.tracking import PULSE, Tracker


def uncovered(repository: Repository) -> tuple[Path, ...]:
    """The runner's own folders, which may lie in a workspace."""
    return repository.runs, home.home()


def changed(
    repository: Repository, tracker: Tracker, changes: list[FileChange], cell: int | None = None
) -> WorkspaceChanged | None:
    """A harness file that is now as committed is left out: it is an adopted edit, which `revert` undoes."""
    root = tracker.root
    own = tuple(f"{path.relative_to(root)}/" for path in repository.paths if path.is_relative_to(root))
    if root == repository.top and any(f"{change.path}/".startswith(own) for change in changes):
        paths = (path.rstrip("/") for path in own)
        dirty = set(uncommitted(repository.git, paths))
        changes = [c for c in changes if c.path in dirty or c.ignored or not f"{c.path}/".startswith(own)]
    if not changes:
        return None
    files = sum(not change.is_folder for change in changes)
    return WorkspaceChanged(
        root=str(root), changes=changing.save(tracker.keeper, changes), files=files, cell=cell
    )


def project_changes(root: Path, in_git: bool, events: Iterable[WorkspaceChanged]) -> list[FileChange]:
    """Those to the project's own files: not to folders, to what Git ignores, or to a repository's history."""
    logged = (each for event in events for each in changing.load(store.Blobs.shared(), event.changes))
    files = [c for c in logged if not (c.is_folder or c.ignored or changing.nested_git(c.path))]
    ignored = kept_out_of_git(root, {change.path for change in files}, in_git) if files else set()
    return [change for change in files if change.path not in ignored]


class Workspace:
    """One folder, as the runs of a family share it. One that is thrown away afterwards is not `tracked`."""

    def __init__(self, family: Family, folder: Path, tracked: bool) -> None:
        self._family, self._folder, self._tracked = family, folder, tracked
        self.keeper = store.Keeper(family.setup.store.folder / family.id)
        self.lock = asyncio.Lock()  # While it is held, no cell there begins or is answered.
        self.working: set[Run] = set()
        self.acting = collections.Counter[Run]()  # in a cell, a check or an approved command
        self.jobs: set[str] = set()
        self.stirred = False  # the agent may have changed something since the last checkpoint
        self.checking = False  # with a check or an approved command, which a replay does not run
        self.strayed = False  # something other than a cell has, since the last snapshot for replay
        self._extent: tuple[Path, bool] | None = None
        self._tracker: Tracker | None = None
        self._told: set[str] = set()
        self._pulse: asyncio.TimerHandle | None = None

    def extent(self) -> tuple[Path, bool]:
        project = self._family.setup.project_at(self._folder)
        self._extent = self._extent or extent(project.root, bool(project.git_dirs), self._folder)
        return self._extent

    @property
    def left_open(self) -> bool:
        """By a crash, or for jobs that went on."""
        return self._tracker is None and any(self.keeper.folder.glob("*.journal"))

    async def open(self, run: Run) -> None:
        def begin() -> list[FileChange]:
            self._tracker = Tracker(
                *self.extent(), self.keeper, uncovered(self._family.setup.repository), listen=True
            )
            return self._tracker.open()

        async with self.lock:
            if self._tracker is None and self._tracked:
                await self._record(run, begin, lambda: True)
                self._beat()

    def glance(self) -> bool:
        """Does the work of a `look` at once if nothing has changed, and says whether it did."""
        if quiet := bool(self._tracker and not self.lock.locked() and self._tracker.quiet()):
            self.stirred = self._stirring()
        return quiet

    def _stirring(self) -> bool:
        return bool(self.jobs) or any(each.state.status != "waiting" for each in +self.acting)

    async def look(self, run: Run, cell: int | None = None) -> None:
        """What has changed is logged if it may be the agent's work. A run that waits changes nothing."""
        if self._tracker is None:
            await self.open(run)
        async with self.lock:
            stirred, self.stirred = self.stirred, self._stirring()
            if self._tracker and not self._tracker.quiet():
                author = run if cell or self.acting[run] else next(iter(+self.acting), run)
                await self._record(author, self._tracker.look, lambda: stirred or self.stirred, cell)

    async def close(self, run: Run) -> None:
        async with self.lock:
            if self.working or not (tracker := self._tracker):
                return
            if tracker.listening:  # A write through a memory map, or through another link, raises no event.
                await self._record(run, lambda: tracker.look(everything=True), lambda: True)
            tracker.pulse()
            self._tracker = None
            await asyncio.to_thread(_locked, lambda: tracker.close(finished=not self.jobs))
            self.keeper.known = {}  # `gc` may take those blobs now.

    async def _record(
        self,
        run: Run,
        look: Callable[[], list[FileChange]],
        agents: Callable[[], bool],
        cell: int | None = None,
    ) -> None:
        def taken() -> WorkspaceChanged | None:
            with store.locked():
                changes = look()
                assert self._tracker
                by_cell = cell or (agents() and not self.checking)
                self.strayed |= not by_cell and not all(change.ignored for change in changes)
                event = (
                    changed(self._family.setup.repository, self._tracker, changes, cell) if agents() else None
                )
                if event is None:
                    self._tracker.commit()
                return event

        try:
            if event := await asyncio.to_thread(taken):
                run.record(event)
                assert self._tracker
                self._tracker.commit()
        except (HarnessError, OSError) as error:
            if self._tracker:
                self._tracker.close()
                self._tracker = None
            raise HarnessError(
                f"Cannot checkpoint {self._folder}, so the agent's changes could not be undone: {error}. "
                f"Mend that, then `harness resume {self._family.id}`."
            ) from error
        self._warn()

    def _warn(self) -> None:
        left_out = self._tracker.left_out if self._tracker else {}
        if new := sorted(left_out.keys() - self._told):
            self._told.update(new)
            more = f", and {len(new) - 3:,} more" if len(new) > 3 else ""
            named = ", ".join(f"{path} ({left_out[path]})" for path in new[:3])
            self._family.root.remark(f"`undo` cannot bring back {named}{more}.", warning=True)

    def pulse(self) -> None:
        if self._tracker and self.stirred:
            self._tracker.pulse()

    def _beat(self) -> None:
        if self._pulse:
            self._pulse.cancel()
        if self._tracker:
            self.pulse()
            self._pulse = asyncio.get_running_loop().call_later(PULSE, self._beat)


def _locked(work: Callable[[], None]) -> None:
    with store.locked():
        work()


class Checkpoints(Policy):
    observes = (JobStarted, JobEnded, StatusChanged)

    def __init__(self, run: Run, workspace: Workspace, *, always_checked: bool) -> None:
        self.run, self._workspace, self._always_checked = run, workspace, always_checked
        self._jobs: set[str] = set()
        self._opening: asyncio.Task[None] | None = None
        self._stepping = False  # in a cell, or in the checks

    def observe(self, event: Event) -> None:
        if isinstance(event, JobStarted):
            self._jobs.add(event.id)
        elif isinstance(event, JobEnded):
            self._jobs.discard(event.id)
        if self._opening:  # Until then, these are the events of a log that is being loaded.
            workspace = self._workspace
            if isinstance(event, JobStarted | JobEnded):
                (workspace.jobs.add if isinstance(event, JobStarted) else workspace.jobs.discard)(event.id)
            workspace.stirred |= bool(workspace.acting[self.run] or workspace.jobs)

    def begin(self) -> "asyncio.Task[None]":
        """Start taking in the workspace, while the model is asked."""
        workspace = self._workspace
        if self.run not in workspace.working or not self._opening:
            workspace.working.add(self.run)
            workspace.jobs |= self._jobs
            workspace.stirred |= bool(workspace.jobs)
            self._opening = asyncio.create_task(workspace.open(self.run))
        return self._opening

    async def started(self) -> None:
        """What a crash or a job left unlogged belongs before the person's next message."""
        left_open, opening = self._workspace.left_open, self.begin()
        if left_open:
            await asyncio.shield(opening)

    async def look(self, cell: int | None = None) -> None:
        if self._opening and self.run in (workspace := self._workspace).working:
            await asyncio.shield(self._opening)
            if not workspace.glance():
                await asyncio.shield(workspace.look(self.run, cell))

    @contextlib.asynccontextmanager
    async def acting(self) -> AsyncIterator[None]:
        """What changes meanwhile is the agent's work."""
        await self._enter()
        try:
            yield
        finally:
            await self._leave()

    async def before_cell(self) -> None:
        await self._step()

    async def after_cell(self, cell: CellFinished) -> None:
        await self._stepped(cell.seq)

    async def accepts(self, answer: Json) -> bool:
        if self.run.state.terms.until or self._always_checked:
            await self._step()
        return True

    async def before_turn(self) -> None:
        """A message of the person's is about to be read, and `undo` goes back to there."""
        if self._stepping:
            await self._stepped()
        elif self.run.state.turns and any(message.source == "user" for message in self.run.state.inbox):
            await self.look()

    async def ending(self, ending: Ending) -> None:
        workspace = self._workspace
        if self.run in workspace.working:
            try:
                await (self._stepped() if self._stepping else self.look())
            finally:
                workspace.working.discard(self.run)
                await workspace.close(self.run)

    async def close(self) -> None:
        async with self._workspace.lock:  # An undo may be under way.
            pass

    async def _step(self) -> None:
        if not self._stepping:
            await self._enter()
            self._stepping = True

    async def _stepped(self, cell: int | None = None) -> None:
        if self._stepping:
            self._stepping = False
            await self._leave(cell)

    async def _enter(self) -> None:
        await self.look()
        workspace = self._workspace
        workspace.acting[self.run] += 1
        workspace.stirred = True
        workspace.pulse()

    async def _leave(self, cell: int | None = None) -> None:
        workspace = self._workspace
        workspace.acting -= collections.Counter([self.run])
        workspace.stirred = True
        workspace.checking = cell is None
        try:
            await self.look(cell)
        finally:
            workspace.checking = False
