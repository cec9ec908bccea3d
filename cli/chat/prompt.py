"""The live part of the terminal: the reply being written, the input and the status line."""

import os
import time
from collections.abc import Callable
from functools import lru_cache

from prompt_toolkit.application import Application
from prompt_toolkit.buffer import Buffer, CompletionState
from prompt_toolkit.completion import ThreadedCompleter
from prompt_toolkit.data_structures import Size
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import ANSI, AnyFormattedText, StyleAndTextTuples
from prompt_toolkit.history import FileHistory
from prompt_toolkit.layout import (
    AnyContainer,
    BufferControl,
    ConditionalContainer,
    FormattedTextControl,
    HSplit,
    Layout,
    Window,
)
from prompt_toolkit.layout.dimension import Dimension
from prompt_toolkit.layout.processors import AfterInput, ConditionalProcessor
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.styles import Style
from prompt_toolkit.utils import get_cwidth
from prompt_toolkit.widgets import SearchToolbar

from harness import home
from harness.cli.chat import status
from harness.cli.chat.completion import Completions
from harness.cli.chat.conversation import Chat
from harness.cli.chat.keys import Keyboard, menu_of
from harness.cli.chat.paint import Prose
from harness.cli.chat.terminal import TerminalScreen

_STYLES = {"quiet": "dim", "accent": "ansicyan", "edit": "ansimagenta", "warning": "ansiyellow"}
_MENU_ROWS = 7


def input_buffer(chat: Chat) -> Buffer:
    history = home.folder("history") / home.key_of(chat.link.workspace)
    history.touch(mode=0o600)
    return Buffer(
        multiline=True,
        history=FileHistory(history),
        completer=ThreadedCompleter(Completions(chat)),
        complete_while_typing=True,
        tempfile_suffix=".md",
    )


def application(chat: Chat, screen: TerminalScreen, buffer: Buffer, keyboard: Keyboard) -> Application[None]:
    @lru_cache(maxsize=1)
    def rendered(tail: str, size: Size) -> AnyFormattedText:
        lines = screen.lines(Prose(tail))[-max(size.rows - 10, 1) :]
        return ANSI("\n".join(["", *lines]))

    def above() -> StyleAndTextTuples:
        if asking := screen.asking:
            return [
                ("", "\n"),
                *status.keys_of(asking.question, asking.armed, bool(buffer.text), screen.width),
            ]
        return [("", "\n"), *status.activity(chat)] if chat.working or chat.chore else []

    def below() -> StyleAndTextTuples:
        if menu := menu_of(buffer):
            return _menu(menu)
        if time.monotonic() < keyboard.leave_until:
            return [("class:warning", "  Press Ctrl-C again to leave.")]
        return status.status_line(chat, screen.width)

    def placeholder() -> StyleAndTextTuples:
        text = "Type to steer it" if chat.working else "" if chat.link.run else "Describe a task"
        return [("class:quiet", "" if screen.asking else text)]

    def lines(text: Callable[[], AnyFormattedText], wrap: bool = False) -> Window:
        return Window(FormattedTextControl(text), dont_extend_height=True, wrap_lines=wrap)

    search = SearchToolbar(backward_search_prompt="  Search earlier messages: ")
    hint = ConditionalProcessor(AfterInput(placeholder), Condition(lambda: not buffer.text))
    entry = Window(
        BufferControl(buffer, [hint], search_buffer_control=search.control, preview_search=True),
        get_line_prefix=lambda line, wrap: [("class:accent bold", "  " if line or wrap else "❯ ")],
        wrap_lines=True,
        height=Dimension(min=1, max=10),
        dont_extend_height=True,
    )
    tail = lines(lambda: rendered(chat.transcript.tail, app.output.get_size()))
    parts: list[AnyContainer] = [
        ConditionalContainer(tail, Condition(lambda: bool(chat.transcript.tail.strip()))),
        lines(above, wrap=True),
        Window(char="─", height=1, style="class:quiet"),
        entry,
        Window(char="─", height=1, style="class:quiet"),
        search,
        lines(below),
        Window(),  # takes up the rows that a closed menu leaves
    ]
    colorless = bool(os.environ.get("NO_COLOR"))
    app: Application[None] = Application(
        Layout(HSplit(parts), entry),
        style=Style.from_dict({} if colorless else _STYLES),
        color_depth=ColorDepth.DEPTH_1_BIT if colorless else ColorDepth.DEPTH_4_BIT,
        key_bindings=keyboard.bindings(),
        erase_when_done=True,
    )
    app.ttimeoutlen, app.timeoutlen = 0.05, 0.1  # Esc must not wait long to see whether it begins a chord.
    if isinstance(app.output, Vt100_Output):
        app.output.enable_cpr = False  # The prompt needs no cursor reports, and some terminals give none.
        app.renderer.cpr_support = type(app.renderer.cpr_support).NOT_SUPPORTED
    return app


def _menu(menu: CompletionState) -> StyleAndTextTuples:
    found, chosen = menu.completions, menu.complete_index or 0
    first = max(chosen - _MENU_ROWS + 1, 0)
    widest = max((get_cwidth(each.display_text) for each in found), default=0)
    rows: StyleAndTextTuples = []
    for number, each in enumerate(found[first : first + _MENU_ROWS], first):
        name = each.display_text + " " * (widest - get_cwidth(each.display_text))
        rows += [
            ("class:accent bold", f"› {name}") if number == chosen else ("", f"  {name}"),
            ("class:quiet", f"  {each.display_meta_text}"),
            ("", "\n"),
        ]
    return rows[:-1]
