"""Recording the workspace for replay, whenever something other than a cell may have changed it."""

import asyncio
import contextlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from harness.base.errors import HarnessError
from harness.runtime.policies.checkpoints import Checkpoints, uncovered, workspace_of
from harness.runtime.policy import Ending, Policy
from harness.trajectory.event import Event
from harness.trajectory.events import HostCalled, KernelStarted, WorkspaceRecorded
from harness.workspace import snapshots, store

if TYPE_CHECKING:
    from harness.runtime.family import Family
    from harness.runtime.run import Run

INHERITED = "inherited.pickle"  # in a fork's folder: the variables that it began with
# Replay answers these from the log, so the log must also hold what they did to the workspace.
_WRITING_CALLS = ("commit", "request_approval", "job.wait")


@dataclass
class _Workspace:
    working: set["Run"] = field(default_factory=set)
    unlogged: "asyncio.Task[WorkspaceRecorded] | None" = None
    capturing: "asyncio.Task[None] | None" = None  # While it lasts, no cell there begins or is answered.


def _workspaces(family: "Family") -> dict[Path, _Workspace]:
    return {}


class Recording(Policy):
    observes = (KernelStarted,)

    def __init__(self, run: "Run") -> None:
        super().__init__(run)
        self._had_kernel = False

    @property
    def _workspace(self) -> _Workspace:
        return self.run.family.shared(_workspaces).setdefault(self.run.workspace, _Workspace())

    def observe(self, event: Event) -> None:
        if isinstance(event, KernelStarted):
            self._had_kernel = True

    async def after_call(self, called: HostCalled) -> None:
        await self._settled()
        if called.name in _WRITING_CALLS and self.run.busy:
            await self._again(called.seq)

    async def started(self) -> None:
        """While nobody worked here, a person may have."""
        run, workspace = self.run, self._workspace
        if not workspace.working:
            run.policy(Checkpoints).begin()  # It goes first, and then no file is read twice.
            workspace.unlogged = asyncio.create_task(self._capture())
        workspace.working.add(run)
        if run.start.forked_from and run.kernel.parked and not self._had_kernel:
            with contextlib.suppress(OSError):  # Without it, replay says that the variables are gone.
                (run.folder / INHERITED).hardlink_to(run.kernel.snapshot)

    async def before_cell(self) -> None:
        await self._log()
        await self.run.policy(Checkpoints).look()
        if workspace_of(self.run).strayed:
            await self._again(None)

    async def ending(self, ending: Ending) -> None:
        try:
            await self._log()
        finally:
            self._workspace.working.discard(self.run)

    async def _again(self, call: int | None) -> None:
        await self._settled()
        others = (run for run in self._workspace.working if run is not self.run)
        # Half of another cell's work in the snapshot would be done twice in a replay.
        if not any(run.state.status == "running" and run.state.open_calls for run in others):
            self._workspace.capturing = task = asyncio.create_task(self._record(call))
            await asyncio.shield(task)

    async def _record(self, call: int | None) -> None:
        try:
            self.run.record(await self._capture(call))
        finally:
            self._workspace.capturing = None

    async def _settled(self) -> None:
        while task := self._workspace.capturing:
            await asyncio.wait([task])

    async def _log(self) -> None:
        await self._settled()
        workspace = self._workspace
        if task := workspace.unlogged:
            event = await asyncio.shield(task)
            if workspace.unlogged is task:
                workspace.unlogged = None
                self.run.record(event)

    async def _capture(self, call: int | None = None) -> WorkspaceRecorded:
        workspace, skipped = workspace_of(self.run), uncovered(self.run.family.repository)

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
