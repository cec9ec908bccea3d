"""Opening a chat on whatever stdin and stdout are, and closing it."""

import contextlib
import os
import sys
from typing import Any

from harness.cli import asking
from harness.cli.chat import past, welcome
from harness.cli.chat.conversation import Chat
from harness.cli.chat.link import Link
from harness.cli.chat.screen import Screen
from harness.cli.chat.slash.runs import resume
from harness.cli.options import Place
from harness.cli.output import note
from harness.errors import UsageError
from harness.repo import trust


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

    from harness.cli.chat.live import LiveChat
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
    if reference == "" and not (run := past.last_here(link.store, str(place.workspace))):
        raise UsageError(f"There is no run in {place.workspace} to continue. `harness` starts one.")
    chat = Chat(link, screen)
    if screen.attended and not flags.get("trust"):
        asking.trusting(link.repository, lambda: trust.require(link.repository, chat.compiled))
    if screen.attended:
        asking.allow_no_sandbox(link.repository, flags.get("sandbox"))
    welcome.greet(chat, resuming=bool(run))
    return chat, run
