"""The view's questions, and its page for one agent."""

import itertools
from typing import ClassVar

from rich.console import Group, RenderableType
from rich.segment import Segment, Segments
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.screen import ModalScreen, Screen
from textual.widgets import Input, RichLog, Static

from harness.cli.agents_view.board import Agent
from harness.cli.chat import blocks
from harness.cli.chat.paint import plain, segments_of
from harness.cli.lines import as_text
from harness.errors import UsageError
from harness.trajectory import events as ev
from harness.trajectory.event import Event
from harness.trajectory.log import backwards, scan
from harness.trajectory.store import Store

_RECENT = 400  # events


def key_hints(*keys: tuple[str, str]) -> Text:
    return Text("  ").join(Text.assemble((key, "bold cyan"), f" {meaning}") for key, meaning in keys)


class Choice(ModalScreen[str | None]):
    """One key answers it."""

    def __init__(self, body: RenderableType, *keys: tuple[str, str]) -> None:
        super().__init__()
        self._body, self._keys = body, keys

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog"):
            with VerticalScroll():
                yield Static(self._body)
            yield Static(key_hints(*self._keys, ("esc", "cancel")), classes="choices")

    def on_key(self, event: events.Key) -> None:
        if event.key == "escape" or event.key in dict(self._keys):
            event.stop()
            self.dismiss(None if event.key == "escape" else event.key)


class Line(ModalScreen[str | None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss")]

    def __init__(self, title: str, deed: str) -> None:
        super().__init__()
        self._title, self._deed = title, deed

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog"):
            yield Static(plain(self._title, "bold"))
            yield Input(compact=True)
            yield Static(key_hints(("enter", self._deed), ("esc", "cancel")), classes="choices")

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
        keys = key_hints(("esc", "back"), ("m", "message"), ("s", "stop"), ("a", "approve"), ("↑↓", "scroll"))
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
