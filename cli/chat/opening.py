"""A chat from start to end, on whatever stdin and stdout are: its first lines, its loop and its last line."""

import contextlib
import io
import json
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click
import msgspec
from rich.console import Group
from rich.text import Text

from harness import __version__
from harness.base.errors import HarnessError, UsageError
from harness.base.text import count
from harness.cli import asking
from harness.cli.chat.blocks import Gutter, grid, plain
from harness.cli.chat.commands import resume
from harness.cli.chat.conversation import Chat
from harness.cli.chat.link import Link
from harness.cli.chat.screen import PipedScreen, Screen, TerminalScreen
from harness.cli.options import Place
from harness.cli.output import note
from harness.entries import trust
from harness.runtime.request import EXIT_CODES, RunResult

_CHOICES = [
    ("A provider", "set its key, such as ANTHROPIC_API_KEY, and start again"),
    ("Your own server", "/model NAME URL (Ollama and the like are detected)"),
    ("Neither", "just type: a small model runs here, after a download"),
]


def converse(place: Place, reference: str | None, as_json: bool, daemon: bool, flags: dict[str, Any]) -> int:
    """`reference` is the run to continue, or "" for the last in this folder. Returns the exit code."""
    if as_json or not (asking.attended() and sys.stdout.isatty()) or os.environ.get("TERM") == "dumb":
        pipe = PipedScreen(as_json)
        chat, run = _open(place, reference, pipe, daemon, flags)
        with contextlib.closing(chat.link):
            if run:
                resume(chat, run)
            return _in_a_pipe(chat, pipe)

    from harness.cli.chat.prompt import LiveChat  # A pipe is spared prompt_toolkit.

    screen = TerminalScreen()
    chat, run = _open(place, reference, screen, daemon, flags)

    def begin() -> None:
        chat.link.connect()  # The daemon starts while the person types.
        if run:
            resume(chat, run)

    with contextlib.closing(chat.link):
        LiveChat(chat, screen).run(begin)
        if parting := _farewell(chat):
            with contextlib.suppress(OSError):  # The terminal has been closed.
                note(f"\n{parting}", dim=True)
    return 0


def _open(
    place: Place, reference: str | None, screen: Screen, daemon: bool, flags: dict[str, Any]
) -> tuple[Chat, str | None]:
    link = Link(place.repository(), place.workspace, screen, flags, daemon)
    run = link.store.resolve(reference, place.workspace) if reference else None
    if reference == "" and not (run := link.store.last_in(place.workspace)):
        raise UsageError(f"There is no run in {place.workspace} to continue. `harness` starts one.")
    chat = Chat(link, screen)
    if screen.attended and not flags.get("trust"):
        asking.trusting(link.repository, lambda: trust.require(link.repository, chat.compiled))
    if screen.attended:
        asking.allow_no_sandbox(link.repository, flags.get("sandbox"))
    _greet(chat, resuming=bool(run))
    return chat, run


def _greet(chat: Chat, resuming: bool) -> None:
    link, show = chat.link, chat.screen.show
    if chat.screen.live:
        title = Text.assemble(("Git Harness", "bold"), (f" {__version__}", "dim"))
        where = (
            f"Folder   {_short(link.workspace)}\nHarness  {_short(link.repository.folder, link.workspace)}"
        )
        show(Group(title, plain(where, "dim")))
    if not resuming and not chat.model_name:
        choices = Group(plain("No model is chosen yet.", "bold"), Gutter(grid(_CHOICES, "cyan", ""), "  "))
        show(choices, aside=True)
    chat.recount()
    if chat.pending:
        chat.advise(f"{count(len(chat.pending), 'edit')} pending: /review", "magenta")


def _farewell(chat: Chat) -> str | None:
    if not (run := chat.link.run):
        return None
    if not chat.working:
        return f"`harness -c` continues this conversation ({run})."
    if chat.link.outlives_us:
        return f"Detached. {run} goes on: `harness -c` attaches again."
    return f"With no daemon, {run} is interrupted. `harness -c` continues it."


def _short(path: Path, workspace: Path | None = None) -> str:
    if workspace and path != workspace and path.is_relative_to(workspace):
        return str(path.relative_to(workspace))
    return str("~" / path.relative_to(Path.home()) if path.is_relative_to(Path.home()) else path)


def _in_a_pipe(chat: Chat, screen: PipedScreen) -> int:
    """Answers each line in turn.

    The exit code is that of the last line to fail. A limit ends it, since nobody can allow more.
    """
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
            chat.complain(str(error))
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
        head = raw.peek(4) if isinstance(raw, io.BufferedReader) else b""
        stream = io.TextIOWrapper(raw, json.detect_encoding(head), errors="replace")
    yield from filter(None, map(str.strip, stream))
