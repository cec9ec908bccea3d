"""How each event looks in the chat and in the agents view."""

import json
import re

from rich.console import Group, RenderableType
from rich.text import Text

from harness.base.text import count, one_line, spelled_out
from harness.cli.chat.paint import Gutter, Prose, diff, highlighted, plain
from harness.trajectory import events as ev
from harness.trajectory.event import Event
from harness.trajectory.events import ApprovalAsked, ApprovalDecided

CODE_ROWS, OUTPUT_ROWS, DIFF_ROWS = 16, 6, 44
_WIDEST = 300  # characters of a line, when folded
_EDITED = re.compile(r"^Edited .+\n@@ .*(?:\n[-+ @].*)*", re.MULTILINE)
_ASKS = {
    "command": "Run this outside the sandbox, as you?",
    "sandbox": "Widen the sandbox to this profile?",
    "tool": "Call this tool?",
    "model": "Let it send to this remote model?",
}


def folded(text: str, rows: int | None) -> str:
    """The head and the tail. With no `rows`, all of it."""
    lines = text.strip("\n").split("\n")
    if rows is None:
        return "\n".join(lines)
    if len(lines) > rows + 1:
        tail = rows // 2
        lines = [*lines[: rows - tail], f"… {count(len(lines) - rows, 'more line')}", *lines[-tail:]]
    return "\n".join(line if len(line) <= _WIDEST else line[:_WIDEST] + "…" for line in lines)


def is_folded(event: Event) -> bool:
    match event:
        case ev.CellStarted(code=text):
            return folded(text, CODE_ROWS) != folded(text, None)
        case ev.CellFinished(output=text) | ev.Checked(output=text, passed=False):
            return folded(text, _rows_for(text)) != folded(text, None)
    return False


def said(text: str) -> RenderableType:
    return Gutter(plain(folded(text, 20), "bold"), "❯ ", style="bold cyan")


def remark(text: str, style: str = "dim") -> RenderableType:
    return Gutter(plain(text, style), "· ", style=style or "dim")


def problem(text: str, color: str = "red") -> RenderableType:
    return Gutter(plain(text), "! ", style=f"bold {color}")


def answer(value: object) -> RenderableType:
    if isinstance(value, str):
        return Prose(value)
    return highlighted(json.dumps(value, ensure_ascii=False, indent=2), "json")


def output(text: str, failed: bool = False, whole: bool = False) -> RenderableType:
    """What `edit` printed is drawn as a diff."""
    rest, body = folded(text, None if whole else _rows_for(text)), Text()
    style = "red" if failed else "dim"
    while edited := _EDITED.search(rest):
        body += plain(rest[: edited.start()], style)
        body += diff(edited[0])
        rest = rest[edited.end() :]
    return Gutter(body + plain(rest, style), "  └ ", "    ")


def approval(kind: str, subject: str, reason: str) -> RenderableType:
    """The subject is never folded: a person agrees to all of it."""
    parts = Group(
        plain(_ASKS[kind], "bold"),
        Gutter(plain(spelled_out(subject), "cyan"), "  "),
        plain(f"The agent's reason: {one_line(reason, 1000)}"),
    )
    return Gutter(parts, "┃ ", "┃ ", "yellow")


def block_of(event: Event, whole: bool = False) -> RenderableType | None:
    return _of_conversation(event, whole) or _of_runner(event, whole)


def _of_conversation(event: Event, whole: bool) -> RenderableType | None:
    match event:
        case ev.Message(source="user"):
            return said(event.text)
        case ev.Message() if event.mode != "notice":
            return remark(one_line(event.text, 240))
        case ev.Reply(problem=str(why)):
            return problem(why, "yellow")
        case ev.Reply() if event.text.strip():
            return Prose(event.text)
        case ev.CellStarted():
            language = "bash" if event.code.lstrip().startswith(("%%bash", "%%sh", "!")) else "python"
            code = folded(event.code, None if whole else CODE_ROWS)
            return Gutter(highlighted(code, language), "│ ", "│ ")
        case ev.CellFinished():
            notes = [f"[{image.media_type}]" for image in event.images]
            notes += [] if event.status in ("ok", "error") else [f"[{event.status}]"]
            text = "\n".join(filter(None, [event.output.rstrip(), *notes]))
            return output(text, event.status not in ("ok", "interrupted"), whole) if text else None
    return None


def _of_runner(event: Event, whole: bool) -> RenderableType | None:
    match event:
        case ev.Remarked():
            return problem(event.text, "yellow") if event.warning else remark(event.text)
        case ev.Checked(passed=True):
            return Gutter(plain(f"Check passed: {event.command}"), "✓ ", style="green")
        case ev.Checked():
            head = Gutter(plain(f"Check failed: {event.command}"), "✗ ", style="red")
            return Group(head, output(event.output, whole=whole)) if event.output.strip() else head
        case ev.EditMade():
            state = (
                "" if event.state == "pending" else f" ({event.state})"
            )  # In a recap, it may no longer be.
            return remark(f"Edit {event.id}: {event.action} {event.kind}/{event.name}{state}", "magenta")
        case ev.ChildStarted():
            return remark(f"Started {event.name}")
        case ev.Compacted():
            return remark("The conversation was compacted.")
        case ApprovalAsked():
            return approval(event.kind, event.subject, event.reason)
        case ApprovalDecided():
            return remark(f"{'Allowed' if event.granted else 'Denied'}. {event.note}")
        case ev.StatusChanged(status="failed" | "blocked" | "limit"):
            color = "red" if event.status == "failed" else "yellow"
            return problem(event.reason or event.status.capitalize(), color)
        case ev.StatusChanged(status="interrupted" | "stopped"):
            return remark(f"{event.status.capitalize()}.", "yellow")
    return None


def _rows_for(text: str) -> int:
    return DIFF_ROWS if _EDITED.search(text) else OUTPUT_ROWS
