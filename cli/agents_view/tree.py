"""The tree of agents. It draws only the rows in view, so their number hardly matters."""

from typing import ClassVar

from rich.cells import cell_len, set_cell_size
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from harness.cli.agents_view.board import Agent
from harness.cli.agents_view.rows import Row, brief, rows_of
from harness.text import printable
from harness.trajectory.events import ACTIVE

_STATES = {
    "running": ("●", "cyan"),
    "waiting": ("○", "cyan"),
    "asking": ("?", "bold magenta"),
    "done": ("✓", "green"),
    "failed": ("✗", "red"),
    "blocked": ("!", "red"),
    "limit": ("!", "yellow"),
    "interrupted": ("‖", "yellow"),
    "stopped": ("■", "dim"),
}
_STATE, _TOKENS, _COST = 13, 7, 8  # columns


def fitted(text: str, width: int) -> str:
    text = " ".join(printable(text).expandtabs(1).split("\n"))
    return set_cell_size(text, width) if cell_len(text) <= width else set_cell_size(text, width - 1) + "…"


def columns(width: int, name: str, state: str, activity: str, tokens: str, cost: str) -> list[str]:
    free = max(width - _STATE - _TOKENS - _COST - 7, 8)
    named = min(free * 3 // 5, 70)
    return [
        f" {fitted(name, named)}  ",
        f"{fitted(state, _STATE)} ",
        f"{fitted(activity, free - named)} ",
        f"{tokens:>{_TOKENS}} {cost:>{_COST}} ",
    ]


class AgentTree(ScrollView, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)"),
        Binding("down,j", "move(1)"),
        Binding("pageup", "page(-1)"),
        Binding("pagedown", "page(1)"),
        Binding("home,g", "page(-1000000)"),
        Binding("end,G", "page(1000000)"),
        Binding("left,h", "fold(False)"),
        Binding("right,l", "fold(True)"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.roots: list[Agent] = []
        self.rows: list[Row] = []
        self.wanted = ""
        self._cursor = 0
        self._opened: dict[str, bool] = {}

    @property
    def chosen(self) -> Agent | None:
        return self.rows[self._cursor].agent if self.rows else None

    def show(self, roots: list[Agent]) -> None:
        """The cursor stays on its agent, so that a key never lands on one that has just moved there."""
        chosen, self.roots = self.chosen, roots
        self.rows = list(rows_of(roots, self._is_open, self.wanted))
        self.virtual_size = Size(0, len(self.rows))
        before, self._cursor = self._cursor, self._place_of(chosen.run if chosen else None)
        self.action_move(0) if before != self._cursor else self.refresh()

    def choose(self, run: str) -> None:
        self.action_move(self._place_of(run) - self._cursor)

    def action_move(self, by: int) -> None:
        self._cursor = max(min(self._cursor + by, len(self.rows) - 1), 0)
        self.scroll_to_region(Region(0, self._cursor, 1, 1), animate=False, immediate=True)
        self.refresh()

    def action_page(self, by: int) -> None:
        self.action_move(by * self.size.height)

    def action_fold(self, opened: bool) -> None:
        if not (agent := self.chosen):
            return None
        if not opened and agent.parent and not (agent.children and self._is_open(agent)):
            return self.choose(agent.parent)
        self._opened[agent.run] = opened
        self.show(self.roots)

    def on_click(self, event: events.Click) -> None:
        self.action_move(event.y + self.scroll_offset.y - self._cursor)

    def render_line(self, y: int) -> Strip:
        index, width = y + self.scroll_offset.y, self.size.width
        if index >= len(self.rows):
            return Strip.blank(width, self.rich_style)
        row = self.rows[index]
        agent, (mark, color) = row.agent, _STATES[row.state]
        fold = "" if not agent.children else "▾ " if row.open else f"▸ ({len(agent.children):,}) "
        name = f"{'  ' if row.branches or not fold else ''}{row.branches}{fold}{agent.label}"
        cells = columns(width, name, f"{mark} {row.state}", row.activity, brief(agent.usage.tokens), row.cost)
        styles = ["bold" if agent.status in ACTIVE and not agent.parent else "none", color, "dim", "none"]
        styles = ["reverse"] * len(cells) if index == self._cursor else styles
        parts = (Segment(c, self.rich_style + Style.parse(s)) for c, s in zip(cells, styles, strict=True))
        return Strip(parts).adjust_cell_length(width, self.rich_style)

    def _is_open(self, agent: Agent) -> bool:
        """What opened because it was at work does not snap shut when it ends."""
        if agent.status in ACTIVE or agent.asks:
            self._opened.setdefault(agent.run, True)
        return self._opened.get(agent.run, agent.parent is not None)

    def _place_of(self, run: str | None) -> int:
        return next((index for index, row in enumerate(self.rows) if row.agent.run == run), 0)
