"""The agents view as an application: the list, an agent's page, the keys, and keeping it fresh."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Callable
from typing import ClassVar

from rich.cells import cell_len, set_cell_size
from rich.console import Group, RenderableType
from rich.segment import Segment, Segments
from rich.style import Style
from rich.text import Text
from textual import events, work
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.geometry import Region, Size
from textual.screen import ModalScreen, Screen
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widgets import Input, RichLog, Static

from harness.base.errors import HarnessError, UsageError
from harness.base.text import as_text, count, one_line, printable
from harness.cli.agents_view.board import Agent, Board, Row, every_row, rows_of
from harness.cli.chat import blocks
from harness.cli.chat.blocks import plain, segments_of
from harness.cli.steering import Steering
from harness.cli.values import brief, money
from harness.trajectory import events as ev
from harness.trajectory.descriptions import QUESTIONS
from harness.trajectory.event import Event
from harness.trajectory.log import backwards, scan
from harness.trajectory.store import Store

_RECENT = 400  # events
_PACE = 0.4  # seconds between refreshes
_KEYS = {"enter": "open", "m": "message", "s": "stop", "a": "approve", "/": "find", "←→": "fold", "q": "quit"}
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
_COUNTED = {"asking": "bold magenta", "running": "cyan", "waiting": "cyan", "failed": "red"}


def _key_hints(*keys: tuple[str, str]) -> Text:
    return Text("  ").join(Text.assemble((key, "bold cyan"), f" {meaning}") for key, meaning in keys)


def _fitted(text: str, width: int) -> str:
    text = " ".join(printable(text).expandtabs(1).split("\n"))
    return set_cell_size(text, width) if cell_len(text) <= width else set_cell_size(text, width - 1) + "…"


def _columns(width: int, name: str, state: str, activity: str, tokens: str, cost: str) -> list[str]:
    free = max(width - _STATE - _TOKENS - _COST - 7, 8)
    named = min(free * 3 // 5, 70)
    return [
        f" {_fitted(name, named)}  ",
        f"{_fitted(state, _STATE)} ",
        f"{_fitted(activity, free - named)} ",
        f"{tokens:>{_TOKENS}} {cost:>{_COST}} ",
    ]


class AgentList(ScrollView, can_focus=True):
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
        cells = _columns(
            width, name, f"{mark} {row.state}", row.activity, brief(agent.usage.tokens), row.cost
        )
        styles = ["bold" if agent.status in ev.ACTIVE and not agent.parent else "none", color, "dim", "none"]
        styles = ["reverse"] * len(cells) if index == self._cursor else styles
        parts = (Segment(c, self.rich_style + Style.parse(s)) for c, s in zip(cells, styles, strict=True))
        return Strip(parts).adjust_cell_length(width, self.rich_style)

    def _is_open(self, agent: Agent) -> bool:
        """What opened because it was at work does not snap shut when it ends."""
        if agent.status in ev.ACTIVE or agent.asks:
            self._opened.setdefault(agent.run, True)
        return self._opened.get(agent.run, agent.parent is not None)

    def _place_of(self, run: str | None) -> int:
        return next((index for index, row in enumerate(self.rows) if row.agent.run == run), 0)


class Choice(ModalScreen[str | None]):
    """One key answers it."""

    def __init__(self, body: RenderableType, *keys: tuple[str, str]) -> None:
        super().__init__()
        self._body, self._keys = body, keys

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog"):
            with VerticalScroll():
                yield Static(self._body)
            yield Static(_key_hints(*self._keys, ("esc", "cancel")), classes="choices")

    def on_key(self, event: events.Key) -> None:
        if event.key == "escape" or event.key in dict(self._keys):
            event.stop()
            self.dismiss(None if event.key == "escape" else event.key)


class Line(ModalScreen[str | None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss")]

    def __init__(self, title: str, verb: str) -> None:
        super().__init__()
        self._title, self._verb = title, verb

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog"):
            yield Static(plain(self._title, "bold"))
            yield Input(compact=True)
            yield Static(_key_hints(("enter", self._verb), ("esc", "cancel")), classes="choices")

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.dismiss(event.value.strip())


class Page(Screen[None]):
    """An agent's recent events, and new ones as they come."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q", "dismiss")]

    def __init__(self, store: Store, agent: Agent) -> None:
        super().__init__()
        self.agent, self._path, self._offset = agent, store.path(agent.run), 0

    def compose(self) -> ComposeResult:
        title = Text.assemble((f"{self.agent.run}  ", "dim"), plain(self.agent.label, "bold"))
        yield Static(title, classes="bar")
        yield RichLog(min_width=20, max_lines=20_000, auto_scroll=False)
        keys = _key_hints(
            ("esc", "back"), ("m", "message"), ("s", "stop"), ("a", "approve"), ("↑↓", "scroll")
        )
        yield Static(keys, classes="bar")

    def on_mount(self) -> None:
        older = next(itertools.islice(backwards(self._path), _RECENT, None), None)
        if older:
            self._offset = older[1]
            self._write(blocks.remark(f"Earlier events: harness show {self.agent.run}"))
        self.call_after_refresh(self._follow)
        self.set_interval(0.3, self._follow)

    def _follow(self) -> None:
        log = self.query_one(RichLog)
        at_end, before = log.is_vertical_scroll_end, self._offset
        try:
            for event, line in scan(self._path, self._offset):
                self._offset += len(line)
                if block := _block_of(event):
                    self._write(block, close=isinstance(event, ev.CellFinished | ev.ChildStarted))
        except UsageError as error:
            self.app.notify(str(error), severity="error", markup=False)
            self.dismiss()
        if at_end and self._offset != before:
            log.scroll_end(animate=False)

    def _write(self, block: RenderableType, close: bool = False) -> None:
        width = min(self.app.size.width - 3, 120)
        lines = segments_of(block if close else Group(Text(), block), width)
        parts = [part for line in lines for part in (*line, Segment.line())]
        self.query_one(RichLog).write(Segments(parts), width=width)


def _block_of(event: Event) -> RenderableType | None:
    if isinstance(event, ev.Message) and event.source == "agent":
        return blocks.said(event.text)
    if isinstance(event, ev.CellFinished) and event.finished and not event.output:
        return blocks.output(as_text(event.answer))
    return blocks.block_of(event)


class AgentsView(App[None]):
    CSS_PATH = "view.tcss"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "open"),
        Binding("m", "message"),
        Binding("s", "stop"),
        Binding("a", "approve"),
        Binding("slash", "find"),
        Binding("escape", "back"),
        Binding("q,ctrl+c", "quit"),
    ]

    def __init__(self, board: Board, steering: Steering) -> None:
        super().__init__(ansi_color=True)
        self.theme = "ansi-dark"
        self._board, self._steering = board, steering
        self.agents = AgentList()
        self._summary, self._header = Static("Reading…", id="summary", classes="bar"), Static(id="header")

    def compose(self) -> ComposeResult:
        yield from (self._summary, self._header, self.agents)
        yield Static(_key_hints(*_KEYS.items()), id="keys", classes="bar")

    def on_mount(self) -> None:
        self._keep_fresh()

    def on_resize(self) -> None:
        self.call_after_refresh(self._head)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action in ("open", "find", "back"):
            return len(self.screen_stack) == 1
        return action == "quit" or not isinstance(self.screen, ModalScreen)

    def action_open(self) -> None:
        if agent := self.agents.chosen:
            self.push_screen(Page(self._board.store, agent))

    async def action_back(self) -> None:
        if self.agents.wanted:
            self._find("")
        else:
            self.exit()

    @work
    async def action_find(self) -> None:
        wanted = await self.push_screen_wait(Line("Find by name, task, id or state", "find"))
        self._find(wanted or "")

    @work
    async def action_message(self) -> None:
        if (agent := self._subject()) and (
            text := await self.push_screen_wait(Line(f"Message to “{one_line(agent.label, 60)}”", "send"))
        ):
            await self._do(lambda: self._steering.send(agent.run, text), "Sent.")

    @work
    async def action_stop(self) -> None:
        if agent := self._subject():
            question = f"Stop “{one_line(agent.label, 60)}”{', and all below it' * bool(agent.children)}?"
            if await self.push_screen_wait(Choice(plain(question, "bold"), ("y", "stop"))):
                await self._do(lambda: self._steering.stop(agent.run), "Stopped.")

    @work
    async def action_approve(self) -> None:
        """The chosen agent's request; if it has none, the first that there is."""
        subject = self._subject()
        askers = [row.agent for row in every_row(self.agents.roots) if row.agent.approvals]
        if not askers:
            return self.notify("Nothing is waiting for approval.")
        agent = next((asker for asker in askers if subject and asker.run == subject.run), askers[0])
        asked = agent.approvals[0]
        body = Group(
            plain(f"{one_line(agent.label, 60)}\nin {asked.workspace}\n", "dim"),
            blocks.approval(QUESTIONS[asked.kind], asked.subject, asked.reason),
        )
        keys = [("y", "allow"), ("n", "deny"), *[("w", "always allow")] * asked.lasting]
        if key := await self.push_screen_wait(Choice(body, *keys)):
            done = "Denied." if key == "n" else "Allowed."
            await self._do(lambda: self._steering.decide(asked.id, key != "n", key == "w"), done)

    def _subject(self) -> Agent | None:
        return self.screen.agent if isinstance(self.screen, Page) else self.agents.chosen

    async def _do(self, action: Callable[[], object], done: str) -> None:
        try:
            await asyncio.to_thread(action)
        except (HarnessError, OSError) as error:
            self.notify(printable(str(error)), severity="error", markup=False, timeout=15)
        else:
            self.notify(done, timeout=2)

    def _find(self, wanted: str) -> None:
        self.agents.wanted = wanted
        self._show(self.agents.roots)

    @work
    async def _keep_fresh(self) -> None:
        shown = None
        while True:
            if (roots := await asyncio.to_thread(self._board.refresh)) is not shown:
                self._show(shown := roots)
            await asyncio.sleep(_PACE)

    def _head(self) -> None:
        cells = _columns(self.size.width, "  AGENT", "STATE", "ACTIVITY", "TOKENS", "COST")
        self._header.update(Text("".join(cells), no_wrap=True))

    def _show(self, roots: list[Agent]) -> None:
        self.agents.show(roots)
        states = Counter(row.state for row in every_row(roots))
        parts = [Text(count(states.total(), "agent"), "bold")]
        parts += [Text(f"{states[s]:,} {s}", style) for s, style in _COUNTED.items() if states[s]]
        costs = [root.usage.cost_usd for root in roots]
        if self.agents.wanted:
            parts.append(plain(f"only “{self.agents.wanted}” (esc shows all)", "bold"))
        elif not roots:
            parts.append(Text('`harness` or `harness run "TASK"` starts one', "dim"))
        else:
            parts.append(Text(f"{brief(sum(root.usage.tokens for root in roots))} tokens", "dim"))
            if known := sum(filter(None, costs)):
                parts.append(Text(money(known) + "+" * (None in costs), "dim"))
        self._summary.update(Text(" · ").join(parts))
