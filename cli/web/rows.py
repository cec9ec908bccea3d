"""An event as the page shows it: who it came from, and its text."""

import re
from collections.abc import Callable, Iterable, Iterator

import msgspec

from harness.cli.lines import as_text, lines_of
from harness.conversation import Image
from harness.text import printable
from harness.trajectory import events as ev
from harness.trajectory.approval_events import ApprovalAsked, ApprovalDecided, ApprovedCommandEnded
from harness.trajectory.event import Event
from harness.trajectory.pending import spelled_out

_PICTURE = re.compile(r"data:image/(?:png|jpeg|gif|webp);base64,[A-Za-z0-9+/=]+")
_TONES = {"red": "bad", "green": "good", "yellow": "warn"}
_SPEAKERS = {"user": "User", "agent": "Another agent", "runner": "Runner"}
_ASKED = {
    "command": "run a command",
    "sandbox": "widen the sandbox",
    "tool": "call a tool",
    "model": "use a remote model",
}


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
