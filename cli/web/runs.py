"""Runs for the page. A log is read once, as it grows, and then only the rows that are in view."""

import bisect
import contextlib
import functools
import itertools
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import msgspec

from harness.base.conversation import Image, Json, Usage
from harness.base.errors import UsageError
from harness.base.text import as_text, printable, spelled_out
from harness.cli.lines import lines_of
from harness.cli.values import money
from harness.trajectory import events as ev
from harness.trajectory.event import Event
from harness.trajectory.events import ApprovalAsked, ApprovalDecided, ApprovedCommandEnded
from harness.trajectory.log import scan
from harness.trajectory.outputs import made_whole
from harness.trajectory.store import Store

_PICTURE = re.compile(r"data:image/(?:png|jpeg|gif|webp);base64,[A-Za-z0-9+/=]+")
_TONES = {"red": "bad", "green": "good", "yellow": "warn"}
_SPEAKERS = {"user": "User", "agent": "Another agent", "runner": "Runner"}
_ASKED = {
    "command": "run a command",
    "sandbox": "widen the sandbox",
    "tool": "call a tool",
    "model": "use a remote model",
}
_LISTED = 200  # runs, or children of one


class Row(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: str  # a style in static/events.css
    label: str
    text: str = ""
    tone: str = ""
    detail: str = ""  # folded away until it is asked for
    images: tuple[Image, ...] = ()
    run: str = ""  # that it links to
    edit: str = ""
    seq: int = 0
    time: str = ""


def is_shown(event: Event) -> bool:
    return _row(event) is not None


def rows_of(events: Iterable[Event], redact: Callable[[str], str] = str) -> Iterator[Row]:
    """An ending does not repeat the reply just above it."""
    above = None
    for row in filter(None, (_cleaned(event, redact) for event in events)):
        repeats = row.kind == "ending" and above and (above.kind, above.text) == ("model", row.text)
        yield msgspec.structs.replace(row, text="") if repeats else row
        above = row


def _cleaned(event: Event, redact: Callable[[str], str]) -> Row | None:
    if (row := _row(event)) is None:
        return None
    plain = spelled_out if isinstance(event, ApprovalAsked) else printable
    return msgspec.structs.replace(
        row,
        label=printable(redact(row.label)),
        text=plain(redact(row.text)).strip("\n"),
        detail=printable(redact(row.detail)).strip("\n"),
        images=tuple(i for i in row.images if _PICTURE.fullmatch(f"data:{i.media_type};base64,{i.data}")),
        seq=event.seq,
        time=event.time,
    )


def _row(event: Event) -> Row | None:
    return _of_conversation(event) or _of_runner(event)


def _of_conversation(event: Event) -> Row | None:
    match event:
        case ev.Message():
            return Row(event.source, _SPEAKERS[event.source], event.text, images=event.images)
        case ev.Reply() if event.text.strip() or event.thinking or event.problem:
            text = "\n\n".join(filter(None, [event.text, event.problem]))
            return Row("model", "Model", text, "warn" if event.problem else "", event.thinking)
        case ev.CellStarted():
            return Row("code", "Cell", event.code)
        case ev.CellFinished(status="ok") if event.output.strip() or event.images:
            text = event.output.replace("[image]\n", "", len(event.images))
            return Row("output", "Cell output", text, images=event.images)
        case ev.CellFinished() if event.status != "ok":
            return Row("output", f"Cell output: {event.status}", event.output, "bad", images=event.images)
    return None


def _of_runner(event: Event) -> Row | None:
    match event:
        case ev.Checked():
            label, tone = ("Check passed", "good") if event.passed else ("Check failed", "bad")
            return Row("output", label, f"$ {event.command}\n{event.output}", tone)
        case ev.EditMade():
            return Row("note", "Edit", f"{event.action} {event.kind}/{event.name}", edit=event.id)
        case ev.ChildStarted():
            return Row("note", "Started subagent", event.name, run=event.child)
        case ev.Compacted():
            return Row("note", "Compacted", detail=event.text)
        case ev.Rated():
            return Row("note", f"Rated {event.rating}", event.note, event.rating)
        case ApprovalAsked():
            return Row("output", f"Asked to {_ASKED[event.kind]}", event.subject, "warn", event.reason)
        case ApprovalDecided(granted=True):
            return Row("note", "Granted for always" if event.always else "Granted", event.note, "good")
        case ApprovalDecided():
            return Row("note", "Denied", event.note, "bad")
        case ApprovedCommandEnded():
            return Row("output", f"Approved command: {event.status}", event.output)
        case ev.StatusChanged() if event.status not in ev.ACTIVE:
            if event.status == "done":
                return Row("ending", "Done", "" if event.answer is None else as_text(event.answer), "good")
            tone = "bad" if event.status in ("failed", "blocked") else "warn"
            return Row("ending", event.status.capitalize(), event.reason or "", tone)
    lines = list(lines_of(event, None))
    text = "\n".join(line.text for line in lines)
    return Row("note", "", text, _TONES.get(lines[0].color or "", "")) if lines else None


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
                if is_shown(event):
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
