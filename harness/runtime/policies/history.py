"""`history`: a cell's view of its own log, and of earlier runs in its workspace."""

import asyncio
import itertools
from collections.abc import Iterator
from pathlib import Path

from harness.base.conversation import Json
from harness.base.errors import UsageError
from harness.base.text import clip, one_line
from harness.kernel.interface import Refusal
from harness.models.interface import ModelInfo
from harness.models.locality import would_leave
from harness.runtime.policy import Policy, host_call
from harness.runtime.run import Run
from harness.trajectory import events as ev
from harness.trajectory.descriptions import words_of
from harness.trajectory.event import Event, to_json
from harness.trajectory.log import read
from harness.trajectory.store import Store

_PAGE = 200
_RUNS_SEARCHED = 200
_UNSHOWN = ("native", "raw_usage", "images", "system_prompt")


def events_of(path: Path, up_to: int) -> Iterator[Event]:
    """Without host calls: their results hold copies of the history itself."""
    events = itertools.islice(read(path), up_to)
    return (event for event in events if not isinstance(event, ev.HostCalled | ev.HostAnswered))


def broke_a_rule(event: Event) -> bool:
    """Such a run's words are kept from other agents, who could otherwise copy the edit out of them."""
    return isinstance(event, ev.EditMade) and event.state == "rejected"


def _matches(events: Iterator[Event], words: list[str]) -> dict[str, str]:
    """The text around the first place of each word."""
    found: dict[str, str] = {}
    for event in events:
        if broke_a_rule(event):
            return {}
        folded = (text := words_of(event)).casefold()
        for word in words:
            if word not in found and (at := folded.find(word)) >= 0:
                found[word] = one_line(text[max(at - 80, 0) : at + 160], 240)
    return found


class History(Policy):
    observes = (ev.CellStarted,)
    _before_cell = 0  # A cell is not part of its own history, or every search would find itself.

    def __init__(self, run: Run, store: Store) -> None:
        self.run, self._store = run, store

    def observe(self, event: Event) -> None:
        self._before_cell = event.seq - 1

    def _events(self) -> Iterator[Event]:
        return events_of(self.run.log.path, self._before_cell)

    @host_call("history.length")
    async def length(self) -> int:
        return await asyncio.to_thread(sum, (1 for _ in self._events()))

    @host_call("history.page")
    async def page(self, start: int, stop: int) -> list[Json]:
        wanted = itertools.islice(self._events(), start, min(stop, start + _PAGE))
        events = await asyncio.to_thread(list, wanted)
        return [{key: value for key, value in to_json(e).items() if key not in _UNSHOWN} for e in events]

    @host_call("history.search")
    async def search(self, pattern: str, limit: int = 20) -> list[Json]:
        import regex  # Unlike `re`, it takes a time limit and lets the host's other threads run.

        try:
            compiled = regex.compile(pattern, regex.IGNORECASE | regex.MULTILINE)
        except regex.error:
            compiled = regex.compile(regex.escape(pattern), regex.IGNORECASE)

        def hits() -> Iterator[Json]:
            for index, event in enumerate(self._events()):
                if (text := words_of(event)) and (found := compiled.search(text, timeout=2, concurrent=True)):
                    around = text[max(found.start() - 200, 0) : found.end() + 300]
                    yield {"index": index, "seq": event.seq, "type": event.type, "text": clip(around, 1000)}

        try:
            return await asyncio.to_thread(list, itertools.islice(hits(), max(limit, 0)))
        except TimeoutError as error:
            raise Refusal("The pattern takes too long to match. Simplify it.", "ValueError") from error

    @host_call("history.runs")
    async def runs(self, query: str = "", limit: int = 10) -> list[Json]:
        if self.run.state.terms.hide:
            return []  # An attempt at a case must not learn from other attempts.
        reader = (await self.run.models.model()).info
        return (await asyncio.to_thread(self._earlier, query.casefold().split(), reader))[: max(limit, 0)]

    def _earlier(self, words: list[str], reader: ModelInfo) -> list[Json]:
        store, root = self._store, self.run.root.start
        starts = (
            start
            for start in store.starts()
            if start.parent is None and start.kind.own_work
            if start.workspace == root.workspace and start.run != root.run
        )
        ranked = []
        for start in itertools.islice(starts, _RUNS_SEARCHED):
            try:
                if not reader.local and would_leave(ev.models_of(store.events(start.run)), reader):
                    continue
                found = _matches(store.events(start.run), words) if words else {}
            except UsageError:
                continue  # A damaged log is the person's to mend; `harness show` names the cause.
            if found or not words:
                summary = store.summary(start)
                row = {"run": start.run, "time": start.time, "task": start.title, "status": summary.status}
                extra = {
                    "answer": clip(str(summary.answer), 500),
                    "matches": [*dict.fromkeys(found.values())],
                }
                ranked.append((len(found), row | extra))
        return [row for _, row in sorted(ranked, key=lambda pair: -pair[0])]
