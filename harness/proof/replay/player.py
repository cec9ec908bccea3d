"""One run's part in a replay: its kernel, driven by its log."""

import asyncio
import contextlib
import json
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import msgspec

from harness.base.conversation import Json
from harness.base.layer import Trees
from harness.kernel.interface import CellResult, Kernel, Refusal, Template
from harness.proof.replay.comparing import compare, same_test_counts, timeless, unified
from harness.proof.replay.outcome import Aspect, Divergence
from harness.proof.replay.recording import NotReplayable, rewritten
from harness.proof.replay.stage import Stage
from harness.runtime.calls import as_logged
from harness.runtime.context import INHERITED
from harness.trajectory import events as ev
from harness.trajectory.event import Event, moment

# `loose` ignores output but for test counts. `learning` notes what differs, for a pin to mask from then on.
Manner = Literal["strict", "loose", "learning"]
SLOWER, SPARE = 10, 60.0  # A cell may take so many times as long as it did, and so many seconds more.
GRACE = 5.0  # seconds for a call that is overdue: its cell has ended, or has made a later one
CUT_SHORT = 10.0  # the most seconds given to a cell that did not finish when it was recorded


@dataclass
class Diverged(Exception):
    divergence: Divergence


class CellTally(msgspec.Struct):
    cells: int = 0
    uncompared: int = 0
    unstable: list[str] = msgspec.field(default_factory=list)
    lines: int = 0
    skill_calls: int = 0
    skills: set[str] = msgspec.field(default_factory=set)
    masked: int = 0
    variants: dict[str, str] = msgspec.field(default_factory=dict)


class _Call(msgspec.Struct, frozen=True):
    key: str
    args: dict[str, Json]
    answer: "asyncio.Future[Json]"


class _Cell(msgspec.Struct, frozen=True):
    started: ev.CellStarted
    whole: bool  # it ran to its own end when it was recorded
    task: "asyncio.Task[CellResult]"


class Player:
    def __init__(self, stage: Stage, run: str, tally: CellTally, manner: Manner) -> None:
        self._stage, self._tally, self._manner = stage, tally, manner
        self._start, self._log = stage.recording.start(run), stage.recording.logs[run]
        self._places = {event.seq: place for place, event in enumerate(self._log)}
        self._terms, self._tree = self._start.terms, Trees(self._start.tree, self._start.layers)
        self._bound: Trees | None = None
        self._skills: list[str] = []
        self._variables = stage.recording.folder / run / INHERITED
        self._kernel: Kernel | None = None
        self._template: Template | None = None
        self._cell: _Cell | None = None
        self._due: Counter[str] = Counter()  # the calls that the log has up to the next cell
        self._made: list[_Call] = []  # by the kernel, and not yet reached in the log
        self._matched: dict[int, _Call] = {}
        self._stirred = asyncio.Event()

    async def play(self, event: Event) -> None:
        match event:
            case ev.RunResumed():
                self._terms = event.terms
            case ev.HarnessChanged():
                self._tree = Trees(event.tree, event.layers)
            case ev.KernelStarted():
                await self._begin(event)
            case ev.KernelParked():
                await self._park(event)
            case ev.CellStarted():
                await self._run(event)
            case ev.HostCalled():
                await self._expect(event)
            case ev.HostAnswered():
                await self._answer(event)
            case ev.CellFinished() if self._cell and event.call == self._cell.started.call:
                await (self._compare if self._cell.whole else self._cut)(self._cell, event)
                self._cell = None

    async def close(self) -> None:
        if self._kernel:
            await self._kernel.close()
        if self._cell:
            self._tally.uncompared += not self._cell.whole
            await asyncio.gather(self._cell.task, return_exceptions=True)
        self._kernel = self._cell = None
        self._made.clear()

    def _after(self, event: Event) -> range:
        return range(self._places[event.seq] + 1, len(self._log))

    async def _begin(self, event: ev.KernelStarted) -> None:
        await self.close()
        self._kernel, self._template = await self._stage.kernel(self._start, self._terms, event, self._host)
        self._bound = None
        await self._bind(self._kernel)
        if event.restored:
            if not self._variables.is_file():
                raise NotReplayable(f"the variables that {self._start.run} began with were not recorded")
            await self._kernel.restore(self._variables)
            await self._stage.move_in(self._kernel)

    async def _bind(self, kernel: Kernel) -> None:
        if self._bound != self._tree:
            await kernel.bind(bindings := await self._stage.bindings(self._start, self._tree))
            self._bound, self._skills = self._tree, list(bindings.skills)

    async def _park(self, event: ev.KernelParked) -> None:
        needed = any(isinstance(self._log[place], ev.KernelStarted) for place in self._after(event))
        if needed and self._kernel and self._kernel.alive:
            self._variables = self._stage.folder / f"{id(self)}.pickle"
            await self._kernel.snapshot(self._variables)
        await self.close()

    async def _run(self, event: ev.CellStarted) -> None:
        if self._kernel is None or self._cell:
            raise NotReplayable(
                f"event {event.seq} of {self._start.run} is a cell with no kernel free for it"
            )
        if self._kernel.alive:
            await self._bind(self._kernel)
        whole, self._due = False, Counter()
        for later in (self._log[place] for place in self._after(event)):
            if isinstance(later, ev.CellStarted):
                break
            if isinstance(later, ev.HostCalled):
                self._due[self._key(later.name, later.args)] += 1
            elif isinstance(later, ev.CellFinished) and later.call == event.call:
                whole = later.status in ("ok", "error")
        self._made = [call for call in self._made if self._due[call.key]]
        # The walk does the timing: only it knows when a cell is waiting for another run.
        task = asyncio.create_task(self._kernel.execute(self._stage.to_scratch(event.code), float("inf")))
        task.add_done_callback(lambda _: self._stirred.set())
        self._cell = _Cell(event, whole, task)

    async def _host(self, name: str, args: dict[str, Json]) -> Json:
        key = self._key(
            name, as_logged(self._stage.masking.as_logged(rewritten(args, self._stage.to_recorded)))
        )
        call = _Call(key, args, asyncio.get_running_loop().create_future())
        self._made.append(call)
        self._stirred.set()
        return await call.answer

    def _unexpected(self) -> list[str]:
        return list((Counter(call.key for call in self._made) - self._due).elements())

    async def _until(self, condition: Callable[[], object], seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    self._stirred.clear()
                    await self._stirred.wait()

    def _patience(self, cell: _Cell, event: Event) -> float:
        took = max(moment(event.time) - moment(cell.started.time), 0)
        return min(took * SLOWER + SPARE, self._terms.limits.cell_seconds + SPARE)

    async def _expect(self, event: ev.HostCalled) -> None:
        key, cell = self._key(event.name, event.args), self._cell

        def made() -> _Call | None:
            return next((call for call in self._made if call.key == key), None)

        if cell:
            await self._until(lambda: self._made or cell.task.done(), self._patience(cell, event))
        await self._until(lambda: made() or self._unexpected(), GRACE)
        if cell and not (made() or self._unexpected() or cell.task.done()) and self._made:
            await self._until(made, min(moment(event.time) - moment(cell.started.time), SPARE))
        if call := made():
            self._made.remove(call)
            self._matched[event.seq] = call
            self._due[key] -= 1
        elif cell and cell.whole:
            instead = self._unexpected() or [call.key for call in self._made] or [self._ending(cell)]
            raise self._diverged(cell, "host calls", key, instead[0])

    def _ending(self, cell: _Cell) -> str:
        if not cell.task.done():
            return "(no call: the cell is still running)"
        result = cell.task.result()
        return f"(no call: the cell ended as {result.status})\n{self._as_recorded(result.output)}"

    async def _answer(self, event: ev.HostAnswered) -> None:
        if (call := self._matched.pop(event.call, None)) is None:
            return
        saved = call.args.get("saved_context")
        if saved and isinstance(event.value, dict) and self._template:
            await asyncio.to_thread(self._stage.hand_over, self._template, saved, event.value.get("run", ""))
        if call.answer.done():  # The cell has stopped waiting.
            return
        if event.error is None:
            call.answer.set_result(rewritten(event.value, self._stage.to_scratch))
        else:
            error = Refusal(self._stage.to_scratch(event.error), event.error_kind or "HostError")
            call.answer.set_exception(error)

    async def _cut(self, cell: _Cell, event: ev.CellFinished) -> None:
        """It gets about the time that it had, for later cells may need what it did. Nothing is compared."""
        assert self._kernel
        took = CUT_SHORT if event.status in ("unknown", "died") else event.seconds + 0.5
        await self._until(cell.task.done, min(took, CUT_SHORT))
        self._kernel.interrupt()
        await cell.task
        self._made.clear()
        self._tally.uncompared += 1

    async def _compare(self, cell: _Cell, event: ev.CellFinished) -> None:
        patience = self._patience(cell, event)
        await self._until(lambda: cell.task.done() or self._unexpected(), patience)
        if extra := self._unexpected():
            raise self._diverged(cell, "host calls", "(no further call)", extra[0])
        if not cell.task.done():
            raise self._diverged(cell, "status", event.status, f"still running after {patience:.0f} s")
        result, name = cell.task.result(), f"{self._start.run}#{cell.started.seq}"
        recorded = self._stage.masking.comparable(event.output)
        same = self._stage.to_recorded(result.output) == event.output
        replayed = recorded if same else self._as_recorded(result.output)
        if result.status != event.status:
            raise self._diverged(
                cell, "status", f"{event.status}\n{recorded}", f"{result.status}\n{replayed}"
            )
        answer = self._result(result.finished, rewritten(result.answer, self._stage.to_recorded))
        if diff := compare(self._result(event.finished, event.answer), answer).diff:
            raise self._divergence(cell, "result", diff)
        self._stage.masking.rename(event.output, result.output)
        ignored = self._manner == "loose" or name in self._stage.recording.unstable
        lines = self._hold(cell, "output", name, recorded, replayed, ignored)
        if event.skill_calls:  # An older log has none.
            was, now = self._returned(event.skill_calls), self._returned(result.skill_calls)
            self._hold(cell, "calls into skills", f"{name} skills", was, now, False)
        tally = self._tally
        tally.cells, tally.lines = tally.cells + 1, tally.lines + lines
        tally.skill_calls += len(event.skill_calls)
        tally.skills.update(call.rpartition(".")[0] for call, _ in event.skill_calls)
        tally.skills.update(self._named(cell.started.code))

    def _hold(
        self, cell: _Cell, aspect: Aspect, key: str, recorded: str, replayed: str, ignored: bool
    ) -> int:
        """How many lines matched. A changed count of tests is never let pass."""
        found = compare(recorded, replayed, self._stage.recording.variants.get(key))
        if found.diff:
            if not (ignored or self._manner == "learning") or not same_test_counts(recorded, replayed):
                raise self._divergence(cell, aspect, found.diff)
            if ignored:
                self._tally.unstable.append(key)
                return 0
            self._tally.variants[key] = replayed
            found = compare(recorded, replayed, replayed)
        self._tally.masked += found.masked
        return found.lines

    def _returned(self, calls: tuple[tuple[str, str], ...]) -> str:
        """By name, since calls that run side by side end in any order."""
        return "\n".join(sorted(self._as_recorded(f"{name}() {outcome}") for name, outcome in calls))

    def _named(self, code: str) -> list[str]:
        """The skills whose scripts a cell may have run, or whose calls an older log does not hold."""
        names = {name.replace("-", "_") for name in re.findall(r"\bskills(?:\.|\[['\"])([\w-]+)[.'\"]", code)}
        return [name for name in self._skills if name.replace("-", "_") in names]

    def _as_recorded(self, output: str) -> str:
        return str(self._stage.masking.comparable(self._stage.to_recorded(output)))

    def _diverged(self, cell: _Cell, aspect: Aspect, recorded: str, replayed: str) -> Diverged:
        return self._divergence(cell, aspect, unified(recorded, replayed))

    def _divergence(self, cell: _Cell, aspect: Aspect, diff: str) -> Diverged:
        start = self._start
        return Diverged(Divergence(start.run, start.name, cell.started.seq, aspect, cell.started.code, diff))

    def _shown(self, value: Json) -> str:
        return json.dumps(self._stage.masking.comparable(value), indent=1, sort_keys=True, ensure_ascii=False)

    def _key(self, name: str, args: Json) -> str:
        return f"{name} {self._shown(rewritten(args, timeless))}"

    def _result(self, finished: bool, answer: Json) -> str:
        return self._shown(answer) if finished else "(no call to finish)"
