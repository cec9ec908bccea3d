"""When a run may work and hold a kernel: within its time limit, while it has a slot, and until it is idle."""

import asyncio
import contextlib
from collections.abc import Iterator

from harness.base.errors import HarnessError
from harness.runtime.policy import Ending, Policy
from harness.runtime.run import Run, Slots
from harness.runtime.sandboxes import Sandboxes
from harness.trajectory.event import Event
from harness.trajectory.events import CellFinished, Message, StatusChanged

IDLE_SECONDS = 300.0  # Parking ends what a snapshot cannot hold, such as a server, so a short wait is spared.


class Pace(Policy):
    _alarm: asyncio.TimerHandle | None = None

    def __init__(self, run: Run, slots: Slots) -> None:
        self.run, self._slots = run, slots

    async def started(self) -> None:
        state = self.run.state
        if (limit := state.terms.limits.seconds) is not None:
            left = limit - (state.seconds - state.since.seconds)
            ending = Ending("limit", f"The run reached its limit of {limit:g} seconds (--max-time).")
            if left <= 0:
                raise ending
            self._alarm = asyncio.get_running_loop().call_later(left, self.run.halt, ending)

    async def before_turn(self) -> None:
        if self.run.parent:
            await self._slots.acquire(self.run.id)

    async def ending(self, ending: Ending) -> None:
        if self._alarm:
            self._alarm.cancel()


class Parking(Policy):
    observes = (StatusChanged, CellFinished, Message)
    _timer: asyncio.Task[None] | None = None
    _told = False  # the model knows that its variables are gone

    def __init__(self, run: Run, sandboxes: Sandboxes, *, resumable: bool) -> None:
        self.run, self._sandboxes, self._resumable = run, sandboxes, resumable

    def observe(self, event: Event) -> None:
        if isinstance(event, CellFinished):
            self._told = event.status == "died"
        elif isinstance(event, Message):
            self._told |= event.sender in ("fork", "parking")
        elif isinstance(event, StatusChanged):
            if self._timer:
                self._timer.cancel()
            between_cells = event.status == "waiting" and not self.run.state.open_calls
            self._timer = asyncio.create_task(self._park_later()) if between_cells and self.run.busy else None

    async def before_turn(self) -> None:
        """The model must learn what it has lost before it writes a cell, not after."""
        slot = self.run.kernel
        if slot.live or not slot.used:
            return
        if slot.parked and slot.snapshot.exists():
            await slot.ready()
        elif not self._told:
            self.run.tell("The kernel was restarted, and its variables are lost. Files are kept.", "parking")

    async def ended(self, ending: Ending) -> None:
        if self.run.parent and not self.run.active:
            try:
                await self.run.kernel.park()
            finally:
                await self._leave_worktree()

    async def close(self) -> None:
        if self._resumable:
            with self._reported():
                await self.run.kernel.park()

    async def _leave_worktree(self) -> None:
        """End a worktree's templates once nobody works there, since each is a process of its own."""
        workspace = self.run.start.workspace
        if workspace != self.run.root.start.workspace:
            there = (run for run in self.run.root.with_descendants() if run.start.workspace == workspace)
            if not any(run.active or run.kernel.live for run in there):
                await self._sandboxes.close(workspace)

    async def _park_later(self) -> None:
        await asyncio.sleep(IDLE_SECONDS)
        self._timer = None  # From here on it must not be cancelled half-way.
        with self._reported():
            await self.run.kernel.park()

    @contextlib.contextmanager
    def _reported(self) -> Iterator[None]:
        try:
            yield
        except (HarnessError, OSError) as error:
            self.run.remark(f"The kernel's variables could not be saved: {error}", warning=True)
