"""Where a chat is shown: on a terminal, above a prompt that stays live, or in a pipe."""

import asyncio
import contextlib
import os
import queue
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from rich.console import RenderableType

from harness.cli.asking import attended
from harness.cli.chat.blocks import Gutter, Prose, lines_of
from harness.cli.output import note, say

if TYPE_CHECKING:
    from prompt_toolkit.application import Application

_UNWRAPPED = 4000  # columns
_GRACE = 0.5  # seconds for which a key cannot answer a sudden question
_WIDEST = 120  # columns: longer lines are hard to read


@dataclass(frozen=True)
class Question:
    """With `choices`, one key answers it; without, a line."""

    text: str
    choices: tuple[tuple[str, str], ...] = ()  # each a key and its meaning
    sudden: bool = False  # the person may be about to type something else


YES_OR_NO = (("y", "yes"), ("n", "no"))


class Screen(Protocol):
    attended: bool  # a person can answer questions
    live: bool  # there is a prompt, and a place for what is still being written

    def show(self, block: RenderableType, *, aside: bool = False, close: bool = False) -> None:
        """An `aside` is progress, not a result. A `close` block has no blank line above it."""

    def ask(self, question: Question, holds: Callable[[], bool] = lambda: True) -> str | None:
        """None if it goes unanswered, or no longer `holds`."""

    def hand_over(self, work: Callable[[], object]) -> None:
        """Let `work` have the terminal."""


@dataclass(frozen=True)
class OpenQuestion:
    question: Question
    armed_at: float
    answer: "queue.SimpleQueue[str | None]" = field(default_factory=queue.SimpleQueue)

    @property
    def armed(self) -> bool:
        return time.monotonic() >= self.armed_at


class TerminalScreen:
    """Output goes to the scrollback. Any thread may use it."""

    attended = live = True

    def __init__(self) -> None:
        self.app: Application[None] | None = None
        self.asking: OpenQuestion | None = None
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
        self.asking = asking = OpenQuestion(question, time.monotonic() + _GRACE * question.sudden)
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
        from prompt_toolkit.application import run_in_terminal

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


class PipedScreen:
    """Results go to stdout, and progress to stderr."""

    live = False

    def __init__(self, as_json: bool = False) -> None:
        self.attended, self.as_json = attended(), as_json

    def show(self, block: RenderableType, *, aside: bool = False, close: bool = False) -> None:
        if isinstance(block, Gutter) and block.first == "· ":
            block = block.inner
        text = block.text if isinstance(block, Prose) else "\n".join(lines_of(block, _UNWRAPPED, False))
        (note if aside or self.as_json else say)(text)

    def ask(self, question: Question, holds: Callable[[], bool] = lambda: True) -> str | None:
        """A line from a pipe is never an answer: whoever wrote it had not seen the question."""
        if not self.attended:
            return None
        keys = ", ".join(f"{key}: {meaning}" for key, meaning in question.choices)
        note(f"{question.text} ({keys})" if keys else question.text)
        answer = sys.stdin.readline().strip()
        return answer if not keys else answer.lower() if answer.lower() in dict(question.choices) else None

    def hand_over(self, work: Callable[[], object]) -> None:
        work()
