"""The live part of the terminal: the reply being written, the input, and the status line."""

import asyncio
import contextlib
import os
import queue
import signal
import threading
import time
from collections.abc import Callable
from functools import lru_cache, partial

from prompt_toolkit.application import Application
from prompt_toolkit.buffer import Buffer, CompletionState
from prompt_toolkit.data_structures import Size
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import ANSI, AnyFormattedText, StyleAndTextTuples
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

from harness.base.errors import HarnessError
from harness.base.text import count, one_line, printable
from harness.cli.chat import blocks
from harness.cli.chat.blocks import Prose, lines_of, plain
from harness.cli.chat.conversation import Chat
from harness.cli.chat.keyboard import Keyboard, input_buffer, menu_of
from harness.cli.chat.screen import Question, TerminalScreen
from harness.cli.main import unexpected
from harness.cli.values import brief, money

_WORKING_PACE, _IDLE_PACE = 0.06, 0.3  # seconds between looks at the run
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_INTERRUPTIBLE = ("Starting", "Refining", "Running")
_STYLES = {"quiet": "dim", "accent": "ansicyan", "edit": "ansimagenta", "warning": "ansiyellow"}
_MENU_ROWS = 7


def activity(chat: Chat) -> StyleAndTextTuples:
    standing = chat.standing
    doing, since = chat.chore or ("Writing" if chat.transcript.tail else standing.activity, standing.since)
    minutes, seconds = divmod(int(max(time.time() - since, 0)), 60)
    notes = [f"{minutes}m {seconds:02}s" if minutes else f"{seconds}s"]
    if standing.unread and not chat.chore:
        notes.append(f"{count(len(standing.unread), 'message')} queued")
    if not chat.chore or doing.startswith(_INTERRUPTIBLE):
        notes.append("Esc interrupts")
    return [
        ("class:accent", f"{_SPINNER[int(time.time() * 10) % len(_SPINNER)]} "),
        ("", printable(one_line(doing, 50))),
        ("class:quiet", f"  {' · '.join(notes)}"),
    ]


def keys_of(question: Question, armed: bool, typing: bool, width: int) -> StyleAndTextTuples:
    """The keys go on a line of their own, rather than break in the middle."""
    rows = lines_of(plain(question.text), width, False)
    keys: StyleAndTextTuples = []
    if typing and question.choices:
        keys = [("class:quiet", "  Send or clear your line to answer.")]
    elif armed:
        for key, meaning in question.choices:
            keys += [("class:accent bold", f"  {key}"), ("", f" {meaning}" if meaning else "")]
    fits = get_cwidth(rows[-1] + "".join(part[1] for part in keys)) <= width
    return [("bold", "\n".join(rows) + ("" if fits else "\n")), *keys]


def status_line(chat: Chat, width: int) -> StyleAndTextTuples:
    """In a narrow window, the model's name gives way to the figures."""
    standing, glance, usage = chat.standing, chat.glance, chat.standing.usage
    parts: list[tuple[str, str]] = []
    if glance:
        share = glance.window_used / glance.context_window
        parts.append(("class:warning" if share > 0.7 else "class:quiet", f"context {share:.0%}"))
    if usage.tokens:
        parts.append(
            ("class:quiet", money(usage.cost_usd) if usage.cost_usd else f"{brief(usage.tokens)} tokens")
        )
    if standing.children:
        parts.append(("class:accent", count(len(standing.children), "agent")))
    if chat.pending:
        parts.append(("class:edit", f"{count(len(chat.pending), 'edit')} pending"))
    plans = standing.terms.plan if chat.link.run else chat.link.flags.get("plan")
    modes = {"plan": plans, "goal": standing.goal, "autonomous": chat.link.unattended}
    parts += [("class:accent", mode) for mode, on in modes.items() if on]
    effort = standing.model.thinking if standing.model else chat.link.flags.get("thinking")
    name = printable(chat.model_name or "no model yet") + (f" ({effort})" if effort else "")
    room = width - 3 - sum(get_cwidth(text) + 3 for _, text in parts)
    name = name if get_cwidth(name) <= room else one_line(name.rpartition("/")[2], max(room, 8))
    line: StyleAndTextTuples = [("class:quiet", f"  {name}")]
    for part in parts:
        line += [("class:quiet", " · "), part]
    hint = "Ctrl-O unfolds" if chat.transcript.folds else "/help"
    if (spare := room - get_cwidth(name) - len(hint)) > 2:
        line.append(("class:quiet", " " * spare + hint))
    return line


def _application(chat: Chat, screen: TerminalScreen, buffer: Buffer, keyboard: Keyboard) -> Application[None]:
    @lru_cache(maxsize=1)
    def rendered(tail: str, size: Size) -> AnyFormattedText:
        lines = screen.lines(Prose(tail))[-max(size.rows - 10, 1) :]
        return ANSI("\n".join(["", *lines]))

    @lru_cache(maxsize=1)
    def printed(output: str, size: Size) -> AnyFormattedText:
        return ANSI("\n".join(screen.lines(blocks.printing(output))))

    def running() -> str:
        return chat.glance.output.rstrip() if chat.glance and chat.standing.activity == "Running" else ""

    def above() -> StyleAndTextTuples:
        if asking := screen.asking:
            return [
                ("", "\n"),
                *keys_of(asking.question, asking.armed, bool(buffer.text), screen.width),
            ]
        return [("", "\n"), *activity(chat)] if chat.working or chat.chore else []

    def below() -> StyleAndTextTuples:
        if menu := menu_of(buffer):
            return _menu(menu)
        if time.monotonic() < keyboard.leave_until:
            return [("class:warning", "  Press Ctrl-C again to leave.")]
        return status_line(chat, screen.width)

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
        ConditionalContainer(
            lines(lambda: printed(running(), app.output.get_size())), Condition(lambda: bool(running()))
        ),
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


class LiveChat:
    """The prompt has the main thread. A worker takes the typed lines and follows the run."""

    def __init__(self, chat: Chat, screen: TerminalScreen) -> None:
        self._chat, self._screen = chat, screen
        self._lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._complaint = ""
        buffer = input_buffer(chat)
        keyboard = Keyboard(chat, screen, buffer, self._lines.put, self._interrupt)
        self._app = screen.app = _application(chat, screen, buffer, keyboard)

    def run(self, begin: Callable[[], None]) -> None:
        """A closed terminal ends it as Ctrl-D does."""
        worker = threading.Thread(target=self._work, args=(begin,), name="chat", daemon=True)

        def started() -> None:
            for number in (signal.SIGHUP, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, self._exit)
            self._screen.flush()
            worker.start()
            self._app.create_background_task(self._animate())

        with contextlib.suppress(EOFError, OSError):
            self._app.run(pre_run=started, set_exception_handler=False)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        self._screen.closed = True
        self._lines.put("/detach")  # after any message that was typed just before leaving
        worker.join(0 if self._chat.chore and self._chat.link.run else 10)
        self._chat.leaving = True
        worker.join(1)
        with contextlib.suppress(OSError):
            self._screen.flush()

    def _work(self, begin: Callable[[], None]) -> None:
        chat = self._chat
        self._attempt(begin)
        while not chat.leaving:
            with contextlib.suppress(queue.Empty):
                line = self._lines.get(timeout=_WORKING_PACE if chat.working else _IDLE_PACE)
                self._complaint = ""
                self._attempt(partial(chat.submit, line))
            self._attempt(chat.tick if self._lines.empty() else chat.catch_up)
            self._screen.redraw()
        if loop := self._app.loop:
            with contextlib.suppress(RuntimeError):
                loop.call_soon_threadsafe(self._exit)

    async def _animate(self) -> None:
        while True:
            await asyncio.sleep(0.1)
            if self._chat.chore:  # The worker is too busy to turn the spinner.
                self._app.invalidate()

    def _attempt(self, step: Callable[[], object]) -> None:
        """No failure ends the chat, and one that persists is reported once."""
        try:
            step()
        except Exception as error:
            if str(error) != self._complaint:
                self._complaint = str(error)
                known = isinstance(error, HarnessError | OSError)
                self._screen.show(blocks.problem(str(error) if known else unexpected(error)))

    def _interrupt(self) -> None:
        self._chat.cancelled.set()
        threading.Thread(target=self._attempt, args=(self._chat.interrupt,), daemon=True).start()

    def _exit(self) -> None:
        if self._app.is_running and not self._app.is_done:
            self._app.exit()
