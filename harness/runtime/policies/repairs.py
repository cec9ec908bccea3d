"""Telling the model what was wrong with a reply, and ending a run that only repeats itself."""

import time

from harness.models.replies import retold
from harness.runtime.policy import Ending, Policy
from harness.runtime.run import Run
from harness.trajectory.events import CellFinished, Reply

_BAD_REPLIES = 4
_LONGEST_LOOP = 4  # turns
_A_WAIT = 30  # seconds; a turn that takes so long is watching for a change, and is no loop


class Repairs(Policy):
    _bad = _repeats = 0
    _began = 0.0
    _recent: tuple[object, ...] = ()
    _results: tuple[tuple[str, str], ...] = ()

    def __init__(self, run: Run) -> None:
        self.run = run

    async def started(self) -> None:
        self._bad = self._repeats = 0
        self._began, self._recent = time.monotonic(), ()

    async def after_cell(self, cell: CellFinished) -> None:
        self._results += ((cell.status, cell.output),)

    async def after_turn(self, reply: Reply) -> None:
        results, self._results = self._results, ()
        unusable = reply.calls and all(call.problem for call in reply.calls)
        problem = reply.problem or (reply.calls[0].problem if unusable else None)
        self._bad = self._bad + 1 if problem else 0
        if problem and self._bad >= _BAD_REPLIES:
            reason = f"The model gave {self._bad} unusable replies in a row. The last: {retold(problem)}."
            raise Ending("failed", reason)
        if reply.problem and not reply.calls:
            self.run.tell(reply.problem, "repairs", "steer")
        turn = ([call.code for call in reply.calls], results)
        failing = all(status != "ok" for status, _ in results)
        waited = time.monotonic() - self._began - reply.seconds >= _A_WAIT
        repeated = results and turn in self._recent and (failing or not waited)
        self._repeats = self._repeats + 1 if repeated else 1
        self._recent = (*self._recent, turn)[-_LONGEST_LOOP:]
        self._began = time.monotonic()
        if self._repeats > 1 and not self.run.state.proposal:
            await self._repeated(failing)

    async def _repeated(self, failing: bool) -> None:
        """A capable model may well poll for a while with the same cell; a small one is stuck."""
        if (await self.run.models.model()).info.small:
            warn_at, stop_at = 2, 4
            advice = "If that is the answer, call finish(answer)."
        else:
            warn_at, stop_at = (2, 8) if failing else (5, 20)
            advice = f"If you are waiting for something, wait at least {_A_WAIT} seconds in each cell."
        if self._repeats >= stop_at:
            raise Ending("failed", f"The model ran the same code with the same result {self._repeats} times.")
        if self._repeats == warn_at:
            advice = "Write different code." if failing else advice
            self.run.tell(f"That is the same code with the same result. {advice}", "repairs")
