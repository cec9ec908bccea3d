"""What the chat needs of a terminal or a pipe."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from rich.console import RenderableType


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
