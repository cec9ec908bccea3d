"""Turning outside text into what rich can draw, and that into lines that are safe for a terminal.

Only the terminal's own colours are used, and no background, so that light and dark themes both work.
"""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from rich.color import ColorSystem
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.markdown import CodeBlock, Heading, Markdown, TableElement
from rich.segment import Segment
from rich.style import Style
from rich.syntax import ANSISyntaxTheme, Syntax
from rich.table import Table
from rich.text import Text
from rich.theme import Theme

from harness.base.text import printable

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
_DIFF = {"+": "green", "-": "red", "@": "cyan"}


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style, tab_size=4)


def highlighted(code: str, language: str) -> Text:
    text = Syntax("", language, theme=_SYNTAX, background_color="default").highlight(printable(code))
    text.rstrip()
    text.justify, text.no_wrap = None, False
    return text


def diff(patch: str) -> Text:
    return Text("\n").join(plain(row, _DIFF.get(row[:1], "")) for row in patch.split("\n"))


def grid(rows: list[tuple[str, ...]], *styles: str) -> Table:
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
