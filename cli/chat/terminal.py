"""The chat's screen on a terminal: output goes to the scrollback, above a prompt that stays live."""

import asyncio
import contextlib
import os
import queue
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from prompt_toolkit.application import Application, run_in_terminal
from rich.console import RenderableType

from harness.cli.chat.paint import lines_of
from harness.cli.chat.screen import Question

_GRACE = 0.5  # seconds for which a key cannot answer a sudden question
_WIDEST = 120  # columns: longer lines are hard to read


@dataclass(frozen=True)
class Asking:
    question: Question
    armed_at: float
    answer: "queue.SimpleQueue[str | None]" = field(default_factory=queue.SimpleQueue)

    @property
    def armed(self) -> bool:
        return time.monotonic() >= self.armed_at


class TerminalScreen:
    """Any thread may use it."""

    attended = live = True

    def __init__(self) -> None:
        self.app: Application[None] | None = None
        self.asking: Asking | None = None
        self.closed = False
        self._styled = not os.environ.get("NO_COLOR")
        self._unwritten: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._lent = False

    @property
    def width(self) -> int:
        try:
            return os.get_terminal_size().columns or 80
        except OSError:
            return 80

    def lines(self, block: RenderableType) -> list[str]:
        return lines_of(block, min(self.width, _WIDEST), self._styled)

    def show(self, block: RenderableType, *, aside: bool = False, close: bool = False) -> None:
        self._unwritten.put("".join(f"{line}\n" for line in [""] * (not close) + self.lines(block)))
        if self.app and (loop := self.app.loop):
            with contextlib.suppress(RuntimeError):  # The loop has just ended; `flush` is called after it.
                loop.call_soon_threadsafe(self.flush)

    def flush(self) -> None:
        """Not through `run_in_terminal`, which would echo a key that is pressed meanwhile."""
        if self._lent or self._unwritten.empty() or not self.app:
            return
        if self.app.is_running:
            self.app.renderer.erase()
        while not self._unwritten.empty():
            self.app.output.write_raw(self._unwritten.get())
        self.app.output.flush()
        self.app.invalidate()

    def ask(self, question: Question, holds: Callable[[], bool] = lambda: True) -> str | None:
        self.asking = asking = Asking(question, time.monotonic() + _GRACE * question.sudden)
        try:
            while not self.closed and holds():
                self.redraw()
                with contextlib.suppress(queue.Empty):
                    return asking.answer.get(timeout=0.1)
            return None
        finally:
            self.asking = None
            self.redraw()

    def answer(self, answer: str | None) -> None:
        if asking := self.asking:
            self.asking = None
            asking.answer.put(answer)

    def hand_over(self, work: Callable[[], object]) -> None:
        async def lend() -> None:
            self.flush()
            self._lent = True
            try:
                await run_in_terminal(work, in_executor=True)
            finally:
                self._lent = False
                self.flush()

        assert self.app and self.app.loop
        asyncio.run_coroutine_threadsafe(lend(), self.app.loop).result()

    def redraw(self) -> None:
        if self.app:
            self.app.invalidate()
