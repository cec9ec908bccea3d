"""How text and events look in the chat and in the agents view, as blocks that rich draws.

Only the terminal's own colours are used, and no background, so that light and dark themes both work.
"""

import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from msgspec.structs import replace
from rich.color import ColorSystem
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.markdown import CodeBlock, Heading, Markdown, TableElement
from rich.segment import Segment
from rich.style import Style
from rich.syntax import ANSISyntaxTheme, Syntax
from rich.table import Table
from rich.text import Text
from rich.theme import Theme

from harness.base.text import one_line, printable, spelled_out
from harness.cli.lines import DIFF_COLORS, folded, marks_of
from harness.trajectory.descriptions import CONVERSATION, QUESTIONS, Description, describe
from harness.trajectory.event import Event

_TOKENS = {
    "Comment": "dim",
    "Keyword": "magenta",
    "Operator.Word": "magenta",
    "Literal.String": "green",
    "Literal.Number": "cyan",
    "Name.Builtin": "cyan",
    "Name.Function": "bold",
    "Name.Class": "bold",
    "Name.Tag": "cyan",
    "Generic.Inserted": "green",
    "Generic.Deleted": "red",
}
_SYNTAX = ANSISyntaxTheme({tuple(token.split(".")): Style.parse(style) for token, style in _TOKENS.items()})
_MARKDOWN = {
    **{f"h{level}": "bold" for level in range(2, 7)},
    "h1": "bold underline",
    "code": "cyan",
    "block_quote": "italic",
    "item.number": "dim",
    "item.bullet": "dim",
    "link": "none",
    "link_url": "underline",
    "hr": "dim",
    "table.border": "dim",
    "table.header": "bold",
}
THEME = Theme({f"markdown.{name}": style for name, style in _MARKDOWN.items()})
CODE_ROWS, OUTPUT_ROWS, DIFF_ROWS, SAID_ROWS = 16, 6, 44, 20
_FOLDED = {"user": SAID_ROWS, "code": CODE_ROWS, "output": None}  # to so many rows
_HUNK = re.compile(r"@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@")
_EDITED = re.compile(r"^Edited .+\n@@ .*(?:\n[-+ @].*)*", re.MULTILINE)


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style, tab_size=4)


def highlighted(code: str, language: str) -> Text:
    text = Syntax("", language, theme=_SYNTAX, background_color="default").highlight(printable(code))
    text.rstrip()
    text.justify, text.no_wrap = None, False
    return text


def diff(patch: str) -> Text:
    return Text("\n").join(plain(row, DIFF_COLORS.get(row[:1], "")) for row in patch.split("\n"))


def grid(rows: Iterable[Sequence[str]], *styles: str) -> Table:
    """Aligned columns, of which only the last wraps."""
    table = Table.grid(padding=(0, 2))
    for number, style in enumerate(styles, 1):
        table.add_column(style=style, no_wrap=number < len(styles), overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    return table


@dataclass(frozen=True)
class Gutter:
    """A mark before the first line, and another before the rest, wrapped ones too."""

    inner: RenderableType
    first: str
    rest: str = "  "
    style: str = "dim"

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        narrower = options.update(width=max(options.max_width - len(self.first), 1), height=None)
        for number, line in enumerate(console.render_lines(self.inner, narrower, pad=False)):
            yield Segment(self.rest if number else self.first, Style.parse(self.style))
            yield from line
            yield Segment.line()


@dataclass(frozen=True)
class Prose:
    """Markdown. What looks like HTML is kept as text: `List<String>` is not a tag."""

    text: str

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        from markdown_it import MarkdownIt

        markdown = _Markdown("", hyperlinks=False)
        parser = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
        markdown.parsed = parser.parse(printable(self.text))
        for token in (child for block in markdown.parsed for child in block.children or ()):
            token.type = "hardbreak" if token.type == "softbreak" else token.type
        lines = [list(_trimmed(line)) for line in console.render_lines(markdown, options, pad=False)]
        written = [number for number, line in enumerate(lines) if line]
        for line in lines[written[0] : written[-1] + 1] if written else ():
            yield from line
            yield Segment.line()


class _Code(CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Gutter(highlighted(str(self.text), self.lexer_name), "  ")


class _Heading(Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.text


class _Table(TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """With no blank edges, and no cell cut short in a narrow window."""
        for table in super().__rich_console__(console, options):
            assert isinstance(table, Table)
            table.show_edge = False
            for column in table.columns:
                column.overflow = "fold"
            yield table


class _Markdown(Markdown):
    elements = Markdown.elements | {
        "fence": _Code,
        "code_block": _Code,
        "heading_open": _Heading,
        "table_open": _Table,
    }


def segments_of(block: RenderableType, width: int) -> list[list[Segment]]:
    """Defused once more, since Markdown can spell a control character as an entity."""
    console = _console()
    lines = console.render_lines(block, console.options.update(width=width), pad=False)
    return [[Segment(printable(part.text), part.style) for part in _trimmed(line)] for line in lines]


def lines_of(block: RenderableType, width: int, styled: bool) -> list[str]:
    def drawn(part: Segment) -> str:
        style = part.style if styled else None
        return style.render(part.text, color_system=ColorSystem.STANDARD) if style else part.text

    return ["".join(map(drawn, line)) for line in segments_of(block, width)]


@cache
def _console() -> Console:
    return Console(file=io.StringIO(), theme=THEME, markup=False, emoji=False, highlight=False)


def _trimmed(line: list[Segment]) -> Iterator[Segment]:
    """Padding would be copied with the text, and would wrap when the window narrows."""
    last = max((number for number, part in enumerate(line) if part.text.strip()), default=-1)
    yield from line[: max(last, 0)]
    if last >= 0:
        yield Segment(line[last].text.rstrip(), line[last].style)


def is_folded(event: Event) -> bool:
    found = describe(event)
    if not found or (found.kind not in _FOLDED and (found.kind, found.tone) != ("check", "bad")):
        return False
    rows = _FOLDED.get(found.kind) or _rows_for(found.text)
    return folded(found.text, rows) != folded(found.text, None)


def said(text: str, whole: bool = False) -> RenderableType:
    return Gutter(plain(folded(text, None if whole else SAID_ROWS), "bold"), "❯ ", style="bold cyan")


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


def without_diffs(text: str) -> str:
    """A cell's output, less the hunks that `edit` printed."""
    kept: list[str] = []
    editing, old, new = False, 0, 0
    for line in text.split("\n"):
        if editing and (hunk := _HUNK.fullmatch(line)):
            old, new = int(hunk[1] or 1), int(hunk[2] or 1)
        elif editing and (old or new) and line.startswith((" ", "-", "+")):
            old, new = old - (line[0] != "+"), new - (line[0] != "-")
        elif not (editing and line.startswith("[… ")):
            editing, old, new = line.startswith("Edited "), 0, 0
            kept.append(line)
    return "\n".join(kept)


def hunks_of(patch: str) -> str:
    """Without Git's headers. For a file that has no hunk, Git's last word on it, or ours."""
    start = re.search(r"^@@ ", patch, re.MULTILINE)
    last = patch.strip().rpartition("\n")[2]
    return patch[start.start() :].rstrip("\n") if start else "" if last.startswith("index ") else last


def changed_file(verb: str, path: str, hunks: str, whole: bool = False) -> RenderableType:
    marks = [row[:1] for row in hunks.split("\n")]
    head = plain(f"{verb.capitalize()} {one_line(path, 300)}", "bold")
    head += Text.assemble((f"  +{marks.count('+')}", "green"), (f" -{marks.count('-')}", "red"))
    body = [diff(folded(hunks, None if whole else DIFF_ROWS))] if hunks else []
    return Gutter(Group(head, *body), "± ", style="bold")


def printing(text: str) -> RenderableType:
    """The last lines of a cell that still runs."""
    rows = [row[:200] for row in text.rstrip().split("\n")[-OUTPUT_ROWS:]]
    return Gutter(Text(printable("\n".join(rows)), "dim", no_wrap=True, overflow="ellipsis"), "  ┊ ", "  ┊ ")


def approval(question: str, subject: str, reason: str) -> RenderableType:
    """The subject is never folded: a person agrees to all of it."""
    parts = Group(
        plain(question, "bold"),
        Gutter(plain(spelled_out(subject), "cyan"), "  "),
        plain(f"The agent's reason: {one_line(reason, 1000)}"),
    )
    return Gutter(parts, "┃ ", "┃ ", "yellow")


def plan(text: str) -> RenderableType:
    return Gutter(Prose(text), "┃ ", "┃ ", "yellow")


def block_of(event: Event, whole: bool = False) -> RenderableType | None:
    if not (found := describe(event)) or found.minor:
        return None
    return _spoken(found, whole) if found.kind in CONVERSATION else _happened(found)


def _spoken(found: Description, whole: bool) -> RenderableType | None:
    text = found.text
    match found.kind:
        case "user":
            return said(text, whole)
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
        case "approval", _ if found.subject == QUESTIONS["plan"]:
            return plan(found.text)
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
