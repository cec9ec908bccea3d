"""Events and undos as plain lines, for progress, `show` and `review`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from harness.base.text import count, one_line, spelled_out
from harness.trajectory.descriptions import Description, describe
from harness.trajectory.event import Event

if TYPE_CHECKING:
    from harness.service.operations import Undone

COLORS = {"": None, "good": "green", "bad": "red", "warn": "yellow"}  # of each tone
DIFF_COLORS = {"+": "green", "-": "red", "@": "cyan"}  # by the first character of a line
_WIDEST = 300  # characters of a line, when folded
_LISTED = 50  # files of an undo


class Line(NamedTuple):
    text: str
    color: str | None = None
    dim: bool = False


def folded(text: str, rows: int | None) -> str:
    """The head and the tail. With no `rows`, all of it."""
    lines = text.strip("\n").split("\n")
    if rows is None:
        return "\n".join(lines)
    if len(lines) > rows + 1:
        tail = rows // 2
        lines = [*lines[: rows - tail], f"… {count(len(lines) - rows, 'more line')}", *lines[-tail:]]
    return "\n".join(line if len(line) <= _WIDEST else line[:_WIDEST] + "…" for line in lines)


def lines_of(event: Event, most: int | None) -> Iterator[Line]:
    """With `most`, longer code and output are folded to that many lines, and bookkeeping is left out."""
    found = describe(event)
    if not found or (most and ((found.minor and found.kind != "rating") or found.kind == "ending")):
        return
    text, color = found.text, COLORS[found.tone]
    match found.kind:
        case "user":
            yield from _block(text, most, "> ", "> ", "blue")
        case "agent" | "runner":
            yield from _block(text, most and 3, "· ", "  ", dim=True)
        case "model":
            yield from _block(text, most, "", "")
            yield from _block(found.subject, most, "! ", "  ", color)
        case "code":
            yield from _block(text, most, ">>> ", "... ", "cyan")
        case "output":
            yield from _block(text, most, "    ", "    ", color, dim=not color)
            yield from (Line(f"    {mark}", color, dim=not color) for mark in marks_of(found))
        case "approval":
            yield Line(_headline(found), color)
            yield from _block(spelled_out(text), None, "  | ", "  | ", color)
            yield Line(f"  The agent's reason: {one_line(found.detail, 200)}", color)
        case "ending":
            yield from _block(f"{found.label.lower()}: {text}", None, "", "  ", color)
        case "edit":
            yield Line(_headline(found), "magenta")
        case "child":
            yield Line(f"{_headline(found)} ({found.link})", dim=True)
        case _:
            yield Line(_headline(found), color, dim=not color)


def marks_of(output: Description) -> list[str]:
    """What a cell's text does not show: its images, and an end that left no traceback."""
    marks = [image.media_type for image in output.images]
    return [f"[{mark}]" for mark in (*marks, output.state) if mark not in ("", "error")]


def _headline(found: Description) -> str:
    return found.label[:1].lower() + found.headline[1:] if found.label else found.headline


def _block(
    text: str, most: int | None, first: str, rest: str, color: str | None = None, dim: bool = False
) -> Iterator[Line]:
    for number, row in enumerate(folded(text, most).split("\n") if text.strip() else []):
        yield Line((rest if number else first) + row, color, dim)


def undo_lines(undone: "Undone", command: str) -> Iterator[Line]:
    """`command` is how the person asks for an undo."""
    verbs = ("Would restore", "Would remove") if undone.dry_run else ("Restored", "Removed")
    if undone.redo:
        yield Line(f"This {'would take' if undone.dry_run else 'takes'} back the last undo.")
    for verb, paths in zip(verbs, (undone.restored, undone.removed), strict=True):
        yield from (Line(f"{verb} {path}") for path in paths[:_LISTED])
        if len(paths) > _LISTED:
            yield Line(f"{verb} {len(paths) - _LISTED:,} more files")
    yield from (Line(f"{verbs[0]} {what}") for what in undone.git[:_LISTED])
    for clash in undone.clashes:
        yield Line(f"Clash in {clash.path}: {clash.reason}.", "yellow")
    did = bool(undone.restored or undone.removed or undone.git)
    if undone.clashes:
        yield Line(f"Your changes are kept. `{command} --to {undone.to} --force` puts those files back too.")
    elif not did:
        yield Line("No file needs putting back.")
    if did and not undone.dry_run:
        yield Line(f"`{command}` again takes this back.")
    if undone.earlier and not undone.redo:
        yield Line(f"`{command} --to {undone.earlier}` goes back to an earlier message.")
