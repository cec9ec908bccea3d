"""When a run may work: within its time limit, and for a child, only while it holds a slot."""

import asyncio

from harness.runtime.policy import Ending, Policy


class Pace(Policy):
    order = 5
    _alarm: asyncio.TimerHandle | None = None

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
            await self.run.tree.slots.acquire(self.run.id)

    async def ending(self, ending: Ending) -> None:
        if self._alarm:
            self._alarm.cancel()
