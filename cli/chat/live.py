"""The chat on a terminal. The main thread reads keys, and another does all that can take time."""

import asyncio
import contextlib
import queue
import signal
import threading
from collections.abc import Callable
from functools import partial

from harness.cli.chat import blocks, prompt
from harness.cli.chat.conversation import Chat
from harness.cli.chat.keys import Keyboard
from harness.cli.chat.terminal import TerminalScreen
from harness.cli.main import unexpected
from harness.errors import HarnessError

_WORKING_PACE, _IDLE_PACE = 0.06, 0.3  # seconds between looks at the run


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
