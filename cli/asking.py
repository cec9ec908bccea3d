"""Questions for the person at the terminal."""

import os
import select
import sys
import termios
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import click

from harness.base.errors import HarnessError, UsageError
from harness.cli.output import note

if TYPE_CHECKING:
    from harness.entries.repository import Repository
    from harness.service.client import Client
    from harness.trajectory.events import ApprovalAsked

Result = TypeVar("Result")


def attended() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


def confirmer() -> Callable[[str], bool] | None:
    """For a question that has a safe answer when nobody is there."""
    return (lambda question: click.confirm(question, default=True, err=True)) if attended() else None


def trusting(
    repository: "Repository",
    attempt: Callable[[], Result],
    tell: Callable[[str], None] = note,
    confirm: Callable[[str], bool] | None = None,
) -> Result:
    """If the harness is not trusted and a person is there, show what it would allow, ask, and try again."""
    try:
        return attempt()
    except HarnessError as error:
        if not getattr(error, "powers", None) or not attended():
            raise
    from harness.entries import layers, trust

    for layer, compiled in layers.parts_of(repository, layers.on_disk(repository).trees).items():
        if powers := trust.missing(layer, compiled):
            listed = "".join(f"\n  - {power}" for power in powers)
            tell(f"The harness at {layer.folder} would be allowed to:{listed}")
            if not (confirm("Trust it?") if confirm else click.confirm("Trust it?", err=True)):
                raise UsageError(f"The harness is not trusted. `{trust.command_for(layer)}` asks again.")
            trust.grant(layer, compiled)
    return attempt()


def allow_no_sandbox(repository: "Repository", profile: str | None = None) -> None:
    """Where nothing can confine cells, ask whether this command may do without. If not, the host refuses."""
    if not attended() or profile == "off":
        return
    from harness.kernel import sandbox

    if os.environ.get(sandbox.CHOICE) == "off" or not (fault := sandbox.availability()):
        return
    from harness.entries.layers import on_disk

    settings = on_disk(repository).config.sandbox
    if not (settings.required or settings.wrapper or (profile or settings.profile) == "off"):
        note(f"Nothing here can confine cells. {fault}", "yellow")
        if click.confirm("Let the agent's code do all that you can?", err=True):
            os.environ[sandbox.CHOICE] = "off"


def ask_approval(client: "Client", run: str, asked: "ApprovalAsked", settled: Callable[[], bool]) -> None:
    """Its subject is on the screen already. The question is dropped once it is `settled` elsewhere."""
    from harness.service import operations as ops

    choices = ["y", "n", "always"] if asked.lasting else ["y", "n"]
    answer = ""
    while answer not in choices:
        click.echo(f"Allow it? ({', '.join(choices)}) [n]: ", nl=False, err=True)
        while not select.select([sys.stdin], [], [], 0.25)[0]:
            if settled():
                termios.tcflush(sys.stdin, termios.TCIFLUSH)  # or half an answer goes to the next one
                click.echo(err=True)
                return
        answer = sys.stdin.readline().strip().lower() or "n"
        answer = {"yes": "y", "no": "n"}.get(answer, answer)
    try:
        client.call(ops.Decide(run, asked.id, granted=answer != "n", always=answer == "always"))
    except HarnessError as error:  # It was answered elsewhere in the meantime.
        note(str(error))
