"""Recording the workspace for replay, whenever something other than a cell may have changed it."""

import asyncio
import contextlib

import msgspec

from harness.base.errors import HarnessError
from harness.runtime.context import INHERITED
from harness.runtime.policies.checkpoints import Checkpoints, Workspace, uncovered
from harness.runtime.policy import Ending, Policy
from harness.runtime.run import Run
from harness.runtime.setup import Setup
from harness.trajectory.event import Event
from harness.trajectory.events import HostCalled, KernelStarted, WorkspaceRecorded
from harness.workspace import snapshots, store

# Replay answers these from the log, so the log must also hold what they did to the workspace.
_WRITING_CALLS = ("commit", "request_approval", "job.wait")


class Recorded(msgspec.Struct):
    """How far one workspace is recorded, for all the runs that work there."""

    working: set[Run] = msgspec.field(default_factory=set)
    unlogged: "asyncio.Task[WorkspaceRecorded] | None" = None
    capturing: "asyncio.Task[None] | None" = None  # While it lasts, no cell there begins or is answered.


class Recording(Policy):
    observes = (KernelStarted,)

    def __init__(
        self, run: Run, setup: Setup, workspace: Workspace, recorded: Recorded, checkpoints: Checkpoints
    ) -> None:
        self.run, self._setup, self._workspace = run, setup, workspace
        self._recorded, self._checkpoints = recorded, checkpoints
        self._had_kernel = False

    def observe(self, event: Event) -> None:
        if isinstance(event, KernelStarted):
            self._had_kernel = True

    async def after_call(self, called: HostCalled) -> None:
        await self._settled()
        if called.name in _WRITING_CALLS and self.run.busy:
            await self._again(called.seq)

    async def started(self) -> None:
        """While nobody worked here, a person may have."""
        run, recorded = self.run, self._recorded
        if not recorded.working:
            self._checkpoints.begin()  # It goes first, and then no file is read twice.
            recorded.unlogged = asyncio.create_task(self._capture())
        recorded.working.add(run)
        if run.start.forked_from and run.kernel.parked and not self._had_kernel:
            with contextlib.suppress(OSError):  # Without it, replay says that the variables are gone.
                (run.folder / INHERITED).hardlink_to(run.kernel.snapshot)

    async def before_cell(self) -> None:
        await self._log()
        await self._checkpoints.look()
        if self._workspace.strayed:
            await self._again(None)

    async def ending(self, ending: Ending) -> None:
        try:
            await self._log()
        finally:
            self._recorded.working.discard(self.run)

    async def _again(self, call: int | None) -> None:
        await self._settled()
        others = (run for run in self._recorded.working if run is not self.run)
        # Half of another cell's work in the snapshot would be done twice in a replay.
        if not any(run.state.status == "running" and run.state.open_calls for run in others):
            self._recorded.capturing = task = asyncio.create_task(self._record(call))
            await asyncio.shield(task)

    async def _record(self, call: int | None) -> None:
        try:
            self.run.record(await self._capture(call))
        finally:
            self._recorded.capturing = None

    async def _settled(self) -> None:
        while task := self._recorded.capturing:
            await asyncio.wait([task])

    async def _log(self) -> None:
        await self._settled()
        recorded = self._recorded
        if task := recorded.unlogged:
            event = await asyncio.shield(task)
            if recorded.unlogged is task:
                recorded.unlogged = None
                self.run.record(event)

    async def _capture(self, call: int | None = None) -> WorkspaceRecorded:
        workspace, skipped = self._workspace, uncovered(self._setup.repository)

        def take() -> WorkspaceRecorded:
            with store.locked():
                snapshot = snapshots.capture(*workspace.extent(), workspace.keeper, skipped)
                name = snapshots.save(workspace.keeper.blobs, snapshot)
                workspace.keeper.keep([name, *(blob for _, blob in snapshot.files.values())])
            return WorkspaceRecorded(snapshot=name, commit=snapshot.commit, call=call)

        try:
            async with workspace.lock:
                workspace.strayed = False
                return await asyncio.to_thread(take)
        except (HarnessError, OSError) as error:
            return WorkspaceRecorded(problem=str(error), call=call)
