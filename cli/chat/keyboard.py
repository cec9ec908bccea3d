"""What the keys do at the chat's prompt, and how commands and paths are completed."""

import itertools
import os
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from prompt_toolkit.buffer import Buffer, CompletionState
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, ThreadedCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, has_focus
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys

from harness.base import home
from harness.base.text import encodable, printable
from harness.cli.chat import blocks, commands
from harness.cli.chat.conversation import Chat
from harness.cli.chat.screen import TerminalScreen
from harness.git.command import Git
from harness.git.worktree import project_files

_MOST, _FRESH_SECONDS = 50, 10
# What the same keys give while a Korean input method is on.
_LATIN = dict(zip("ㅛㅜㅁㅅㄱㅔㄷㅣ", "ynatrpel", strict=True))
_PASTED_LINES, _PASTED_CHARACTERS = 8, 1000
_SHIFT_ENTER = "\x1b[27;2;13~"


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
            known = commands.summaries(self._chat)
            for name in sorted(known, key=lambda name: not name.startswith(before[1:])):
                if before[1:] in name:
                    yield Completion(f"/{name}", -len(before), display_meta=printable(known[name]))
        elif typed := re.fullmatch(r"/(\w+(?: rollback)?) +(\S*)", before):
            for word in self._arguments(typed[1]):
                if word.startswith(typed[2]) and (typed[2] or complete_event.completion_requested):
                    yield Completion(word, -len(typed[2]))

    def _arguments(self, command: str) -> list[str]:
        from harness.edits.states import every_edit

        if command == "refine rollback":
            edits = every_edit(self._chat.link.repository)
            return [edit.id for edit in reversed(edits) if edit.state in ("pending", "adopted")]
        if command in ("review", "accept", "reject"):
            return self._chat.pending
        if command == "model":
            return list(self._chat.compiled.config.models)
        return list(commands.COMMANDS[command].words) if command in commands.COMMANDS else []

    def _paths(self, typed: str) -> Iterator[str]:
        """What is in the folder typed so far, then any of the project's files with that in its path."""
        folder, slash, start = typed.rpartition("/")
        try:
            with os.scandir(self._chat.link.workspace / os.path.expanduser(folder + slash)) as entries:  # noqa: PTH111
                near = sorted(
                    folder + slash + entry.name + "/" * entry.is_dir()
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
            self._files = (time.monotonic(), project_files(Git(Path(self._chat.link.workspace))) or [])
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
        keys.add("c-o")(lambda _: commands.more(self._chat))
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
