"""Telling the model what was wrong with a reply, and ending a run that only repeats itself."""

import re
import time
from typing import NamedTuple

from harness.models.replies import retold
from harness.runtime.policy import Ending, Policy
from harness.runtime.run import Run
from harness.trajectory.events import CellFinished, Reply

_BAD_REPLIES = 4
_LONGEST_LOOP = 4  # turns
_A_WAIT = 30  # seconds; a turn that takes so long is watching for a change, and is no loop
_WAIT = f"If you are waiting for something, wait at least {_A_WAIT} seconds in each cell."
# Output that differs only in a time, a long number or an address may yet be progress, so it is given longer.
_FLEETING = re.compile(r"\d+[.:]\d[\d.:]*|\b(?:0x)?[0-9a-f]{6,}\b")
_RERUNS_WARNED, _RERUNS_STOPPED = 25, 50


class _Turn(NamedTuple):
    code: tuple[str, ...]
    results: tuple[tuple[str, str], ...]  # each cell's status and output

    @property
    def steady(self) -> tuple[tuple[str, ...], list[str]]:
        return self.code, [_FLEETING.sub("", output) for _, output in self.results]


class Repairs(Policy):
    _bad = _repeats = _reruns = 0
    _began = 0.0
    _recent: tuple[_Turn, ...] = ()
    _results: tuple[tuple[str, str], ...] = ()

    def __init__(self, run: Run) -> None:
        self.run = run

    async def started(self) -> None:
        self._bad = self._repeats = self._reruns = 0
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
        turn = _Turn(tuple(call.code for call in reply.calls), results)
        failing = all(status != "ok" for status, _ in results)
        waited = time.monotonic() - self._began - reply.seconds >= _A_WAIT
        repeated = results and turn in self._recent and (failing or not waited)
        rerun = results and not waited and any(turn.steady == each.steady for each in self._recent)
        self._repeats = self._repeats + 1 if repeated else 1
        self._reruns = self._reruns + 1 if rerun else 1
        self._recent = (*self._recent, turn)[-_LONGEST_LOOP:]
        self._began = time.monotonic()
        if self.run.state.proposal:
            return
        if self._repeats > 1:
            await self._repeated(failing)
        if self._reruns >= _RERUNS_STOPPED:
            raise Ending("failed", f"The model ran the same code {self._reruns} times.")
        if self._reruns == _RERUNS_WARNED:
            self.run.tell(
                f"You keep running the same code. To repeat a step, write a loop. {_WAIT}", "repairs"
            )

    async def _repeated(self, failing: bool) -> None:
        """A capable model may well poll for a while with the same cell; a small one is stuck."""
        if (await self.run.models.model()).info.small:
            warn_at, stop_at = 2, 4
            advice = "If that is the answer, call finish(answer)."
        else:
            warn_at, stop_at = (2, 8) if failing else (5, 20)
            advice = _WAIT
        if self._repeats >= stop_at:
            raise Ending("failed", f"The model ran the same code with the same result {self._repeats} times.")
        if self._repeats == warn_at:
            advice = "Write different code." if failing else advice
            self.run.tell(f"That is the same code with the same result. {advice}", "repairs")
