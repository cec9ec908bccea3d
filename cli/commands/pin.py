from typing import Any

import click

from harness.cli.options import Place, located, with_trust
from harness.cli.output import note, print_json, say, warn


@click.command()
@click.argument("run", default="last")
@click.option("--name", help="The case's name. By default, the first words of the task.")
@click.option("--split", type=click.Choice(["train", "holdout"]), default="train", show_default=True)
@click.option("--contains", metavar="TEXT", help="Check that the answer contains this.")
@click.option("--command", "commands", metavar="CMD", multiple=True, help="Check that this passes.")
@click.option("--commit/--no-commit", default=True, help="Commit the new files, or only write them.")
@with_trust
@located
def command(place: Place, as_json: bool, run: str, **choices: Any) -> None:
    """Turn a run, with its children, into a case and a redacted recording under evals/.

    By default the case's check is the run's --until commands, or else its answer.

    \b
    Example:
      harness pin last --name sum-orders --contains 12498064
    """
    from harness.cli.asking import trusting
    from harness.improve.pin import pin
    from harness.text import count, one_line

    repository, run = place.run(run)
    made = trusting(repository, lambda: pin(repository, run, **choices))
    for warning in made.warnings:
        warn(warning)
    if as_json:
        print_json(made)
        return
    say(
        f"Pinned {run} as {made.name}, {f'in commit {made.commit[:12]}' if made.commit else 'not committed'}:"
    )
    for path in made.paths:
        say(f"  {path}")
    for kind, text in made.check.items():
        say(f"Check: {kind} {one_line(text)}")
    if made.unstable:
        say(f"Replay will ignore the unstable output of {count(len(made.unstable), 'cell')}.")
    note(
        f"Read the files before you push them. To replay: `harness replay recordings/{made.name}`.", dim=True
    )
