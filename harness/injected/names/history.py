"""`history` and `compact`: what this run has seen, and making room for more."""

from collections.abc import Generator, Iterator
from typing import Any

from ..channel import call, call_sync


class _Hits(list[dict[str, Any]]):
    """A list that may also be awaited, since nearly every other call here has to be."""

    def __await__(self) -> Generator[None, None, "_Hits"]:
        yield from ()
        return self


class History:
    """This run's events up to the present cell, compacted ones too, as a sequence of dicts.

    Each has `seq` and `type`: message (text), reply (text), cell_started (code), cell_finished (output).
    """

    def search(self, pattern: str, limit: int = 20) -> list[dict[str, Any]]:
        """Where a regular expression matches, in any case. `history[hit["index"]]` is the whole event."""
        return _Hits(call_sync("history.search", pattern=pattern, limit=limit))

    async def runs(self, query: str = "", limit: int = 10) -> list[dict[str, Any]]:
        """Earlier runs in this workspace that mention the query's words: task, status, answer, matches."""
        return list(await call("history.runs", query=query, limit=limit))

    def __len__(self) -> int:
        return int(call_sync("history.length"))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return self._between(0, 2**62)

    def __getitem__(self, index: int | slice) -> Any:
        chosen = range(len(self))[index]
        if isinstance(chosen, int):
            return next(self._between(chosen, chosen + 1))
        first = min(chosen, default=0)
        events = list(self._between(first, max(chosen, default=-1) + 1))
        return [events[number - first] for number in chosen]

    def _between(self, start: int, stop: int) -> Iterator[dict[str, Any]]:
        while start < stop and (page := call_sync("history.page", start=start, stop=stop)):
            yield from page
            start += len(page)

    def __repr__(self) -> str:
        return "<history: see help(history)>"


class Compact:
    async def run(self, focus: str = "") -> str:
        """Replace the conversation with a summary at the end of this turn. Variables and `history` stay."""
        return str(await call("compact", focus=focus))

    def __repr__(self) -> str:
        return "<compact: await compact.run(focus)>"


NAMES: dict[str, object] = {"history": History(), "compact": Compact()}
