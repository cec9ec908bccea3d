"""Until `--min-time` and `--min-tokens` are spent, only a success that `--until` verified ends a run."""

import time

from harness.conversation import Json
from harness.runtime.policy import Policy
from harness.text import instructions
from harness.trajectory.event import Event, moment
from harness.trajectory.events import CellFinished
from harness.trajectory.goal_events import GoalClaimed

_PROMPT_PUSHES = 3  # with no work between them; each further one waits twice as long as the last


class Patience(Policy):
    order = 35  # after the checks
    observes = (GoalClaimed,)
    _idle_pushes = 0
    _claiming = False  # the running cell ends the goal, which is no work

    def observe(self, event: Event) -> None:
        self._claiming = True

    async def before_cell(self) -> None:
        self._claiming = False

    async def started(self) -> None:
        self._idle_pushes = 0

    async def after_cell(self, cell: CellFinished) -> None:
        if not cell.finished and not self._claiming:
            self._idle_pushes = 0

    async def accepts(self, answer: Json) -> bool:
        return bool(self.run.state.terms.until) or not await self.pushes()

    async def pushes(self) -> bool:
        """If it is too early to give up, tell the model so."""
        run, seconds = self.run, self._seconds_left()
        tokens = (run.state.terms.min_tokens or 0) - (run.account.usage.tokens - run.state.since.tokens)
        if seconds <= 0 and tokens <= 0:
            return False
        self._idle_pushes += 1
        if seconds > 0 and (extra := self._idle_pushes - _PROMPT_PUSHES) > 0:
            with run.waiting("before another try"):
                await run.tree.until(lambda: run.has_mail, min(2 ** min(extra, 20), seconds))
        run.tell(instructions("patience"), "patience", "steer")
        return True

    def _seconds_left(self) -> float:
        state = self.run.state
        spent = state.seconds + max(time.time() - moment(state.standing.time), 0) - state.since.seconds
        return state.terms.min_seconds - spent if state.terms.min_seconds else 0.0
