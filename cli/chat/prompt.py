"""The live part of the terminal: the reply being written, the input with its keys, and the status line."""

import itertools
import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import lru_cache

from prompt_toolkit.application import Application
from prompt_toolkit.buffer import Buffer, CompletionState
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, ThreadedCompleter
from prompt_toolkit.data_structures import Size
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, has_focus
from prompt_toolkit.formatted_text import ANSI, AnyFormattedText, StyleAndTextTuples
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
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

from harness.base import home
from harness.base.text import count, encodable, one_line, printable
from harness.cli.agents_view.board import brief
from harness.cli.chat import blocks, slash
from harness.cli.chat.conversation import Chat
from harness.cli.chat.paint import Prose, lines_of, plain
from harness.cli.chat.screen import Question
from harness.cli.chat.slash.runs import more
from harness.cli.chat.terminal import TerminalScreen
from harness.cli.chat.welcome import model_name
from harness.cli.values import money

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_INTERRUPTIBLE = ("Starting", "Refining", "Running")
_MOST, _FRESH_SECONDS = 50, 10
# What the same keys give while a Korean input method is on.
_LATIN = dict(zip("ㅛㅜㅁㅅㄱㅔㄷㅣ", "ynatrpel", strict=True))
_PASTED_LINES, _PASTED_CHARACTERS = 8, 1000
_SHIFT_ENTER = "\x1b[27;2;13~"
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
    modes = {"goal": standing.goal, "autonomous": chat.link.unattended}
    parts += [("class:accent", mode) for mode, on in modes.items() if on]
    effort = standing.model.thinking if standing.model else chat.link.flags.get("thinking")
    name = printable(model_name(chat) or "no model yet") + (f" ({effort})" if effort else "")
    room = width - 3 - sum(get_cwidth(text) + 3 for _, text in parts)
    name = name if get_cwidth(name) <= room else one_line(name.rpartition("/")[2], max(room, 8))
    line: StyleAndTextTuples = [("class:quiet", f"  {name}")]
    for part in parts:
        line += [("class:quiet", " · "), part]
    hint = "Ctrl-O unfolds" if chat.transcript.unfolded else "/help"
    if (spare := room - get_cwidth(name) - len(hint)) > 2:
        line.append(("class:quiet", " " * spare + hint))
    return line


class Completions(Completer):
    def __init__(self, chat: Chat) -> None:
        self._chat = chat
        self._files: tuple[float, list[str]] = (-_FRESH_SECONDS, [])

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        before = document.text_before_cursor
        if path := re.search(r"(?<!\S)@(\S*)\Z", before[-500:]):
            for name in itertools.islice(self._paths(path[1]), _MOST):
                yield Completion(name.replace(" ", "\\ "), -len(path[1]), display=name)
        elif re.fullmatch(r"/[\w:.-]*", before):
            known = slash.summaries(self._chat)
            for name in sorted(known, key=lambda name: not name.startswith(before[1:])):
                if before[1:] in name:
                    yield Completion(f"/{name}", -len(before), display_meta=printable(known[name]))
        elif typed := re.fullmatch(r"/(\w+(?: rollback)?) +(\S*)", before):
            for word in self._arguments(typed[1]):
                if word.startswith(typed[2]) and (typed[2] or complete_event.completion_requested):
                    yield Completion(word, -len(typed[2]))

    def _arguments(self, command: str) -> list[str]:
        from harness.edits.states import all_edits

        if command == "refine rollback":
            edits = all_edits(self._chat.link.repository)
            return [edit.id for edit in reversed(edits) if edit.state in ("pending", "adopted")]
        if command in ("review", "accept", "reject"):
            return self._chat.pending
        if command == "model":
            return list(self._chat.compiled.config.models)
        return list(slash.COMMANDS[command].words) if command in slash.COMMANDS else []

    def _paths(self, typed: str) -> Iterator[str]:
        """What is in the folder typed so far, then any of the project's files with that in its path."""
        folder, slash_, start = typed.rpartition("/")
        try:
            with os.scandir(self._chat.link.workspace / os.path.expanduser(folder + slash_)) as entries:  # noqa: PTH111
                near = sorted(
                    folder + slash_ + entry.name + "/" * entry.is_dir()
                    for entry in entries
                    if entry.name.startswith(start) and (start or not entry.name.startswith("."))
                )
        except OSError:
            near = []
        far = (
            sorted((name for name in self._project() if typed.lower() in name.lower()), key=len)
            if typed
            else []
        )
        return (name for name in dict.fromkeys([*near, *far]) if name.isprintable())

    def _project(self) -> list[str]:
        if time.monotonic() - self._files[0] > _FRESH_SECONDS:
            listed = subprocess.run(
                ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"],
                cwd=self._chat.link.workspace,
                capture_output=True,
                check=False,
            )
            self._files = (time.monotonic(), os.fsdecode(listed.stdout).split("\0")[:-1])
        return self._files[1]


def menu_of(buffer: Buffer) -> CompletionState | None:
    """A buffer has an empty one while completions are being looked for."""
    return menu if (menu := buffer.complete_state) and menu.completions else None


class Keyboard:
    def __init__(
        self,
        chat: Chat,
        screen: TerminalScreen,
        buffer: Buffer,
        submit: Callable[[str], None],
        interrupt: Callable[[], None],
    ) -> None:
        self._chat, self._screen, self._buffer = chat, screen, buffer
        self._submit, self._interrupt = submit, interrupt
        self._pasted: dict[str, str] = {}
        self._typed_at = 0.0
        self.leave_until = 0.0  # a second Ctrl-C before this moment leaves

    def bindings(self) -> KeyBindings:
        keys, here = KeyBindings(), has_focus(self._buffer)
        empty = Condition(lambda: not self._buffer.text)
        menu = Condition(lambda: bool(menu_of(self._buffer)))
        keys.add("enter", filter=here)(self._enter)
        keys.add("c-j", filter=here)(self._line_feed)
        keys.add("escape", "enter", filter=here)(lambda _: self._buffer.insert_text("\n"))
        keys.add("escape", filter=here)(self._escape)
        keys.add("c-c", filter=here)(self._control_c)
        keys.add("c-d", filter=here & empty)(lambda event: event.app.exit())
        keys.add("tab", filter=here & menu)(self._tab)
        keys.add("c-o")(lambda _: more(self._chat))
        keys.add("c-g", filter=here)(self._edit)
        keys.add("c-z")(lambda event: event.app.suspend_to_background())
        keys.add(Keys.BracketedPaste, filter=here)(self._paste)
        keys.add(Keys.Any, filter=here)(self._character)
        return keys

    def _character(self, event: KeyPressEvent) -> None:
        asking, key = self._screen.asking, _LATIN.get(event.data, event.data.lower())
        if asking and asking.armed and not self._buffer.text and key in dict(asking.question.choices):
            self._screen.answer(key)
        elif not event.data.startswith("\x1b") and event.data >= " ":
            self._buffer.insert_text(event.data)
            self._typed_at = time.monotonic()

    def _line_feed(self, event: KeyPressEvent) -> None:
        """Enter arrives as Ctrl-J when it was typed ahead of the prompt, or by a program, with its line."""
        if time.monotonic() - self._typed_at < 0.02:
            self._enter(event)
        else:
            self._buffer.insert_text("\n")

    def _enter(self, event: KeyPressEvent) -> None:
        buffer, asking = self._buffer, self._screen.asking
        continued = buffer.document.char_before_cursor == "\\" and buffer.cursor_position > 0
        if continued or event.data == _SHIFT_ENTER:
            buffer.delete_before_cursor(int(continued))
            return buffer.insert_text("\n")
        if (menu := menu_of(buffer)) and not asking:
            chosen = menu.current_completion or menu.completions[0]
            word = menu.original_document.text_before_cursor.rpartition(" ")[2].rpartition("\n")[2]
            typed_out = any(each.text == word.removeprefix("@") for each in menu.completions)
            if word.startswith("@") and (menu.current_completion or not typed_out):
                return self._tab(event)
            if (
                buffer.text == word
                and word.startswith("/")
                and not typed_out
                and chosen.text.startswith(word)
            ):
                buffer.apply_completion(chosen)
        text = encodable(buffer.text)
        for label, pasted in self._pasted.items():
            text = text.replace(label, pasted)
        if asking and not asking.question.choices:
            self._screen.answer(text.strip())
        elif text.strip():
            buffer.history.append_string(text.strip())
            self._screen.show(blocks.said(text.strip()))
            self._submit(text.strip())
            self._screen.answer(None)
        buffer.reset()

    def _edit(self, _: KeyPressEvent) -> None:
        self._buffer.open_in_editor()

    def _tab(self, _: KeyPressEvent) -> None:
        if menu := menu_of(self._buffer):
            chosen = menu.current_completion or menu.completions[0]
            self._buffer.apply_completion(chosen)
            if chosen.text.endswith("/"):
                self._buffer.start_completion()
            else:
                self._buffer.insert_text(" ")

    def _escape(self, _: KeyPressEvent) -> None:
        if menu_of(self._buffer):
            self._buffer.cancel_completion()
        else:
            self._stop()

    def _control_c(self, event: KeyPressEvent) -> None:
        if self._stop():
            return
        if self._buffer.text:
            self._buffer.reset()
        elif time.monotonic() < self.leave_until:
            event.app.exit()
        else:
            self.leave_until = time.monotonic() + 2

    def _stop(self) -> bool:
        """Whether there was anything to stop. Leaving a question that one asked for spares the run."""
        asking, busy = self._screen.asking, self._chat.working or bool(self._chat.chore)
        if busy and (not asking or asking.question.sudden):
            self._interrupt()
        self._screen.answer(None)
        return busy or bool(asking)

    def _paste(self, event: KeyPressEvent) -> None:
        text = encodable(event.data.replace("\r\n", "\n").replace("\r", "\n"))
        lines = len(text.splitlines())
        if lines > _PASTED_LINES or len(text) > _PASTED_CHARACTERS:
            size = f"{lines:,} lines" if lines > 1 else f"{len(text):,} characters"
            label = f"[paste {len(self._pasted) + 1}: {size}]"
            self._pasted[label], text = text, label
        self._buffer.insert_text(text)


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
