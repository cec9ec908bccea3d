import sys
from typing import Any

import click

from harness.cli.options import Place, located, with_model, with_trust
from harness.cli.output import note, print_json


@click.command()
@click.argument("references", metavar="[ID]...", nargs=-1)
@click.option("--together", is_flag=True, help="One request for them all.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask before sending.")
@click.option("--dry-run", is_flag=True, help="Gate and show each request, and send nothing.")
@click.option("--level", type=click.Choice(["static", "replay", "live"]), help="Gate up to this level.")
@with_model
@with_trust
@located
def command(place: Place, references: tuple[str, ...], **flags: Any) -> None:
    """Open a pull request for each edit, or for every edit that the team does not have.

    Its branch is the remote's default branch and the edit, with none of your other commits. It is gated
    first. Running this again updates the same request. Exits 1 if one was not sent.

    \b
    Example:
      harness propose e-7f3a --dry-run
    """
    from harness.cli.proposing import Choices, propose
    from harness.runtime.marker import require_person

    require_person("propose an edit")
    choices = Choices(**flags)
    results = propose(place, references, choices)
    if choices.as_json:
        print_json([result.as_row() for result in results])
    elif not results:
        note("There is no edit to propose. `harness refine` makes some.")
    sys.exit(1 if any(result.failed for result in results) else 0)
