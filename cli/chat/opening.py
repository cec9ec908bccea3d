"""Opening a chat on whatever stdin and stdout are, and closing it."""

import asyncio
import contextlib
import os
import queue
import signal
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from harness.base.errors import HarnessError, UsageError
from harness.cli import asking
from harness.cli.chat import blocks, prompt, transcript, welcome
from harness.cli.chat.conversation import Chat
from harness.cli.chat.link import Link
from harness.cli.chat.prompt import Keyboard
from harness.cli.chat.screen import Screen
from harness.cli.chat.slash.runs import resume
from harness.cli.chat.terminal import TerminalScreen
from harness.cli.main import unexpected
from harness.cli.options import Place
from harness.cli.output import note
from harness.entries import trust

_WORKING_PACE, _IDLE_PACE = 0.06, 0.3  # seconds between looks at the run


def converse(place: Place, reference: str | None, as_json: bool, daemon: bool, flags: dict[str, Any]) -> int:
    """`reference` is the run to continue, or "" for the last in this folder. Returns the exit code."""
    if as_json or not (asking.attended() and sys.stdout.isatty()) or os.environ.get("TERM") == "dumb":
        from harness.cli.chat import piped

        pipe = piped.PipedScreen(as_json)
        chat, run = _open(place, reference, pipe, daemon, flags)
        with contextlib.closing(chat.link):
            if run:
                resume(chat, run)
            return piped.converse(chat, pipe)

    from harness.cli.chat.terminal import TerminalScreen

    screen = TerminalScreen()
    chat, run = _open(place, reference, screen, daemon, flags)

    def begin() -> None:
        chat.link.connect()  # The daemon starts while the person types.
        if run:
            resume(chat, run)

    with contextlib.closing(chat.link):
        LiveChat(chat, screen).run(begin)
        if parting := welcome.farewell(chat):
            with contextlib.suppress(OSError):  # The terminal has been closed.
                note(f"\n{parting}", dim=True)
    return 0


def _open(
    place: Place, reference: str | None, screen: Screen, daemon: bool, flags: dict[str, Any]
) -> tuple[Chat, str | None]:
    link = Link(place.repository(), place.workspace, screen, flags, daemon)
    run = link.store.resolve(reference, place.workspace) if reference else None
    if reference == "" and not (run := transcript.last_here(link.store, str(place.workspace))):
        raise UsageError(f"There is no run in {place.workspace} to continue. `harness` starts one.")
    chat = Chat(link, screen)
    if screen.attended and not flags.get("trust"):
        asking.trusting(link.repository, lambda: trust.require(link.repository, chat.compiled))
    if screen.attended:
        asking.allow_no_sandbox(link.repository, flags.get("sandbox"))
    welcome.greet(chat, resuming=bool(run))
    return chat, run


class LiveChat:
    def __init__(self, chat: Chat, screen: TerminalScreen) -> None:
        self._chat, self._screen = chat, screen
        self._lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._complaint = ""
        buffer = prompt.input_buffer(chat)
        keyboard = Keyboard(chat, screen, buffer, self._lines.put, self._interrupt)
        self._app = screen.app = prompt.application(chat, screen, buffer, keyboard)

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
