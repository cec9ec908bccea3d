"""Telling the model what was wrong with a reply, and ending a run that only repeats itself."""

from harness.models.replies import retold
from harness.runtime.policy import Ending, Policy
from harness.trajectory.events import CellFinished, Reply

_BAD_REPLIES = 4
_SAME_FAILURES = 8
_SAME_FOR_SMALL_MODEL = 4


class Repairs(Policy):
    _bad = _repeats = 0
    _previous: object = None
    _results: tuple[tuple[str, str], ...] = ()

    async def started(self) -> None:
        self._bad = self._repeats = 0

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
        self._repeats = self._repeats + 1 if results and turn == self._previous else 1
        self._previous = turn
        if self._repeats > 1 and not self.run.state.proposal:
            await self._repeated(failing=all(status != "ok" for status, _ in results))

    async def _repeated(self, failing: bool) -> None:
        """A capable model may well poll with the same cell; a small one is stuck."""
        small = (await self.run.voice.model()).info.small
        if not (failing or small):
            return
        if self._repeats >= (_SAME_FOR_SMALL_MODEL if small else _SAME_FAILURES):
            raise Ending("failed", f"The model ran the same code with the same result {self._repeats} times.")
        if self._repeats == 2:
            advice = "Write different code." if failing else "If that is the answer, call finish(answer)."
            self.run.tell(f"That is the same code with the same result. {advice}", "repairs")
