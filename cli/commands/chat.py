import sys
from typing import Any

import click

from harness.cli.options import Place, located
from harness.cli.working import with_terms


@click.command()
@click.option("-c", "--continue", "again", is_flag=True, help="Continue the last run in this folder.")
@click.option("-r", "--resume", "reference", metavar="RUN", help="Continue this run.")
@click.option("--agent", metavar="NAME", help="Talk with this agent of the harness.")
@click.option("--no-daemon", is_flag=True, help="Host the run in this process.")
@with_terms
@located
def command(
    place: Place, as_json: bool, again: bool, reference: str | None, no_daemon: bool, **flags: Any
) -> None:
    """Talk with an agent. /help lists the commands and keys.

    In a pipe, each line is a message or a slash command, and is answered in turn.

    \b
    Example:
      harness -c
    """
    from harness.cli.chat.opening import converse

    if again and reference:
        raise click.UsageError("Give either --continue or --resume.")
    sys.exit(converse(place, "" if again else reference or None, as_json, not no_daemon, flags))
