"""The chat in a pipe: each line in is answered in turn. Results go to stdout, and progress to stderr."""

import codecs
import io
import json
import sys
from collections.abc import Callable, Iterable, Iterator

import click
import msgspec
from rich.console import RenderableType

from harness.base.errors import HarnessError
from harness.cli import asking
from harness.cli.chat import blocks
from harness.cli.chat.conversation import Chat
from harness.cli.chat.paint import Gutter, Prose, lines_of
from harness.cli.chat.screen import Question
from harness.cli.output import note, say
from harness.runtime.request import EXIT_CODES, RunResult

_UNWRAPPED = 4000  # columns


class PipedScreen:
    live = False

    def __init__(self, as_json: bool = False) -> None:
        self.attended, self.as_json = asking.attended(), as_json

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


def converse(chat: Chat, screen: PipedScreen) -> int:
    """The exit code: that of the last line to fail. A limit ends it, since nobody can allow more."""
    code = _see_through(chat, screen) if chat.working else 0
    for line in _lines():
        try:
            chat.refined, chat.roused = None, False
            chat.submit(line)
            if chat.refined:
                code = _report(screen, chat.refined) or code
            elif chat.roused:
                code = _see_through(chat, screen) or code
            chat.catch_up()
        except HarnessError as error:
            screen.show(blocks.problem(str(error)), aside=True)
            code = error.exit_code
        if chat.leaving or (code == EXIT_CODES["limit"] and not screen.attended):
            break
    return code


def _see_through(chat: Chat, screen: PipedScreen) -> int:
    assert chat.link.run
    while True:
        try:
            result = chat.link.result(chat.link.run, 0.05)
            chat.roused = False
            chat.tick()
        except KeyboardInterrupt:
            chat.interrupt()
            raise
        if result and not chat.roused:
            return _report(screen, result)


def _report(screen: PipedScreen, result: RunResult) -> int:
    if screen.as_json:
        click.echo(json.dumps(msgspec.to_builtins(result)))
    return EXIT_CODES[result.status]


def _lines() -> Iterator[str]:
    if sys.stdin is None:
        return
    stream: Iterable[str] = sys.stdin
    if not sys.stdin.isatty():
        raw = sys.stdin.buffer
        head = raw.peek(2) if isinstance(raw, io.BufferedReader) else b""
        wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        stream = io.TextIOWrapper(raw, "utf-16" if wide else "utf-8-sig", errors="replace")
    yield from filter(None, map(str.strip, stream))
