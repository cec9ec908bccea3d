"""How each event looks in the chat and in the agents view."""

import json
import re

from msgspec.structs import replace
from rich.console import Group, RenderableType
from rich.text import Text

from harness.base.text import one_line, spelled_out
from harness.cli.chat.paint import Gutter, Prose, diff, highlighted, plain
from harness.cli.lines import folded, marks_of
from harness.trajectory.descriptions import CONVERSATION, Description, describe
from harness.trajectory.event import Event

CODE_ROWS, OUTPUT_ROWS, DIFF_ROWS = 16, 6, 44
_EDITED = re.compile(r"^Edited .+\n@@ .*(?:\n[-+ @].*)*", re.MULTILINE)


def is_folded(event: Event) -> bool:
    found = describe(event)
    if not found or (found.kind not in ("code", "output") and (found.kind, found.tone) != ("check", "bad")):
        return False
    rows = CODE_ROWS if found.kind == "code" else _rows_for(found.text)
    return folded(found.text, rows) != folded(found.text, None)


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


def approval(question: str, subject: str, reason: str) -> RenderableType:
    """The subject is never folded: a person agrees to all of it."""
    parts = Group(
        plain(question, "bold"),
        Gutter(plain(spelled_out(subject), "cyan"), "  "),
        plain(f"The agent's reason: {one_line(reason, 1000)}"),
    )
    return Gutter(parts, "┃ ", "┃ ", "yellow")


def block_of(event: Event, whole: bool = False) -> RenderableType | None:
    if not (found := describe(event)) or found.minor:
        return None
    return _spoken(found, whole) if found.kind in CONVERSATION else _happened(found)


def _spoken(found: Description, whole: bool) -> RenderableType | None:
    text = found.text
    match found.kind:
        case "user":
            return said(text)
        case "model" if found.subject:
            return problem(found.subject, "yellow")
        case "model":
            return Prose(text) if text.strip() else None
        case "code":
            language = "bash" if text.lstrip().startswith(("%%bash", "%%sh", "!")) else "python"
            return Gutter(highlighted(folded(text, None if whole else CODE_ROWS), language), "│ ", "│ ")
        case "output":
            text = "\n".join(filter(None, [text.rstrip(), *marks_of(found)]))
            return output(text, found.state not in ("", "interrupted"), whole) if text else None
        case "check" if found.tone == "good":
            return Gutter(plain(found.headline), "✓ ", style="green")
        case "check":
            head = Gutter(plain(found.headline), "✗ ", style="red")
            return Group(head, output(text, whole=whole)) if text.strip() else head
    return remark(one_line(text, 240))


def _happened(found: Description) -> RenderableType | None:
    match found.kind, found.tone:
        case "approval", _:
            return approval(found.subject, found.text, found.detail)
        case "edit", _:  # In a recap, it may no longer be pending.
            shown = replace(found, state="") if found.state == "pending" else found
            return remark(shown.headline, "magenta")
        case "ending", "good":
            return None  # The answer is shown by itself.
        case "ending", "":
            return remark(f"{found.label}.", "yellow")
        case "ending", _:
            return problem(found.text or found.label, "red" if found.tone == "bad" else "yellow")
        case _, "warn":
            return problem(found.subject, "yellow")
    return remark(found.headline)


def _rows_for(text: str) -> int:
    return DIFF_ROWS if _EDITED.search(text) else OUTPUT_ROWS
