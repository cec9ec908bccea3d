"""An event as a few plain lines, for progress and for `show`."""

from collections.abc import Iterator
from typing import NamedTuple

from harness.base.text import as_text, count, one_line, spelled_out
from harness.trajectory import events as ev
from harness.trajectory.event import Event
from harness.trajectory.events import ApprovalAsked, ApprovalDecided, WorkspaceChanged


class Line(NamedTuple):
    text: str
    color: str | None = None
    dim: bool = False


def lines_of(event: Event, most: int | None) -> Iterator[Line]:
    """With `most`, longer code and output are folded to that many lines."""
    yield from _of_conversation(event, most)
    yield from _of_runner(event, most)


def _of_conversation(event: Event, most: int | None) -> Iterator[Line]:
    match event:
        case ev.Message(source="user"):
            yield from _block(event.text, most, "> ", "> ", "blue")
        case ev.Message() if most is None or event.mode != "notice":
            yield from _block(event.text, most and 3, "· ", "  ", dim=True)
        case ev.Reply():
            yield from _block(event.text, most, "", "")
            yield from _block(event.problem or "", most, "! ", "  ", "yellow")
        case ev.CellStarted():
            yield from _block(event.code, most, ">>> ", "... ", "cyan")
        case ev.CellFinished():
            failed = event.status != "ok"
            yield from _block(event.output, most, "    ", "    ", "red" if failed else None, dim=not failed)
            if event.status not in ("ok", "error"):
                yield Line(f"    [{event.status}]", "red")
            yield from (Line(f"    [{image.media_type}]", dim=True) for image in event.images)


def _of_runner(event: Event, most: int | None) -> Iterator[Line]:
    match event:
        case ev.Remarked():
            yield Line(f"warning: {event.text}", "yellow") if event.warning else Line(event.text, dim=True)
        case ev.Checked():
            verdict, color = ("passed", "green") if event.passed else ("failed", "red")
            yield Line(f"check {verdict}: {event.command}", color)
        case ev.EditMade():
            yield Line(
                f"edit {event.id}: {event.action} {event.kind} {event.name} ({event.state})", "magenta"
            )
        case ev.ChildStarted():
            yield Line(f"started {event.name} ({event.child})", dim=True)
        case WorkspaceChanged() if event.files and most is None:
            yield Line(f"{'undo ' * event.undo}changed {count(event.files, 'file')}", dim=True)
        case ev.Compacted():
            yield Line("The conversation was compacted.", dim=True)
        case ApprovalAsked():
            yield Line(f"approval {event.id}, for a {event.kind}: {one_line(event.reason, 200)}", "yellow")
            yield from _block(spelled_out(event.subject), None, "  | ", "  | ", "yellow")
        case ApprovalDecided():
            yield Line(
                f"approval {event.id} {'granted' if event.granted else 'denied'}. {event.note}", "yellow"
            )
        case ev.StatusChanged() if most is None and event.status not in ev.ACTIVE:
            detail = as_text(event.answer) if event.status == "done" else event.reason or ""
            yield from _block(
                f"{event.status}: {detail}", None, "", "  ", "green" if event.status == "done" else "red"
            )


def _block(
    text: str, most: int | None, first: str, rest: str, color: str | None = None, dim: bool = False
) -> Iterator[Line]:
    rows = text.strip("\n").split("\n") if text.strip() else []
    if most and len(rows) > most + 1:
        tail = most // 3
        rows = [*rows[: most - tail], f"… {len(rows) - most:,} more lines", *rows[len(rows) - tail :]]
    for number, row in enumerate(rows):
        shown = row if most is None or len(row) <= 400 else row[:399] + "…"
        yield Line((rest if number else first) + shown, color, dim)
