"""Runs for the page. A log is read once, as it grows, and then only the rows that are in view."""

import bisect
import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import msgspec

from harness.base.conversation import Json, Usage
from harness.base.errors import UsageError
from harness.base.text import printable, spelled_out
from harness.cli.values import money
from harness.trajectory import events as ev
from harness.trajectory.descriptions import Description, describe, pictures
from harness.trajectory.event import Event
from harness.trajectory.log import scan
from harness.trajectory.outputs import made_whole
from harness.trajectory.store import Store

_LISTED = 200  # runs, or children of one


class Row(Description, frozen=True):
    """What static/rows.js draws."""

    seq: int = 0
    time: str = ""


def rows_of(events: Iterable[Event], redact: Callable[[str], str] = str) -> Iterator[Row]:
    """An ending does not repeat the reply just above it."""
    above = None
    for row in filter(None, (_row(event, redact) for event in events)):
        repeats = row.kind == "ending" and above and (above.kind, above.text) == ("model", row.text)
        yield msgspec.structs.replace(row, text="") if repeats else row
        above = row


def _row(event: Event, redact: Callable[[str], str]) -> Row | None:
    if not (found := describe(event)):
        return None
    text = redact(found.text)
    return Row(
        found.kind,
        label=printable(redact(found.label)),
        subject=printable(redact(found.subject)),
        state=printable(found.state),
        text=(spelled_out(text) if found.kind == "approval" else printable(text)).strip("\n"),
        detail=printable(redact(found.detail)).strip("\n"),
        tone=found.tone,
        images=pictures(found.images),
        link=found.link,
        seq=event.seq,
        time=event.time,
    )


@dataclass
class _Index:
    read: int = 0  # bytes
    offsets: list[int] = field(default_factory=list)  # of each row's event
    seqs: list[int] = field(default_factory=list)
    children: list[str] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)


class Runs:
    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.Lock()
        self._kept: Callable[[str], _Index] = functools.lru_cache(maxsize=32)(lambda _: _Index())

    def latest(self) -> list[Json]:
        roots = itertools.islice((start for start in self._store.starts() if start.parent is None), _LISTED)
        return [heading(self._store, s) for s in sorted(roots, key=lambda start: start.time, reverse=True)]

    def about(self, run: str, at: int = 0) -> Json:
        """`at` comes back as the position of the row that shows this event, or the next."""
        index, children = self._index(run), []
        for child in index.children[-_LISTED:]:
            with contextlib.suppress(UsageError):  # It was deleted, or has not written its first event.
                children.append(heading(self._store, self._store.start(child)))
        return {
            **heading(self._store, self._store.start(run), index.usage),
            "children": children,
            "earlier_children": max(len(index.children) - _LISTED, 0),
            "total": len(index.offsets),
            "at": bisect.bisect_left(index.seqs, at),
        }

    def rows(self, run: str, start: int, end: int) -> list[Row]:
        above = min(start, 1)  # A row may depend on the one above it.
        if not (offsets := self._index(run).offsets[start - above : end]):
            return []
        events = (event for event, _ in scan(self._store.path(run), offsets[0]))
        rows = rows_of(made_whole(events, self._store.folder / self._store.start(run).root))
        return list(itertools.islice(rows, above, len(offsets)))

    def _index(self, run: str) -> _Index:
        if not self._store.path(run).exists():
            raise UsageError(f"The log of {run} is not on this machine.")
        with self._lock:
            index = self._kept(run)
            for event, line in scan(self._store.path(run), index.read):
                if describe(event):
                    index.offsets.append(index.read)
                    index.seqs.append(event.seq)
                if isinstance(event, ev.ChildStarted) and event.child not in index.children:
                    index.children.append(event.child)
                elif isinstance(event, ev.Reply | ev.ModelCalled):
                    index.usage += event.usage
                index.read += len(line)
            return index


def heading(store: Store, start: ev.RunStarted, own: Usage | None = None) -> dict[str, Json]:
    """`own` is what the run has used, which a log adds up only when the status changes."""
    summary = store.summary(start)
    usage = own if own and own.tokens > summary.usage.tokens else summary.usage
    return {
        **{key: getattr(summary, key) for key in ("run", "status", "parent", "purpose", "model", "started")},
        "name": printable(summary.name or ""),
        "title": printable(summary.title),
        "tokens": usage.tokens,
        "cost": None if usage.cost_usd is None else money(usage.cost_usd),
    }
