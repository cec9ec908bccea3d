"""The command that makes cases from a project's history."""

from typing import TYPE_CHECKING, Any

import click

from harness.cli.agents import with_agent
from harness.cli.options import Place, located, with_model, with_trust
from harness.cli.output import note, print_json, say, table, warn
from harness.cli.values import Count, money

if TYPE_CHECKING:
    from harness.features.mining.mine import Mined, Tried


@click.command()
@click.option("--since", metavar="REV", help="Only the commits after this one.")
@click.option("--limit", type=Count(), default=20, show_default=True, help="Stop at this many new cases.")
@click.option("--command", metavar="CMD", help="What runs the tests. {tests} stands for the changed files.")
@click.option("--setup", metavar="CMD", multiple=True, help="What installs the project's packages.")
@with_agent(attempts=False)
@with_model
@with_trust
@located
def mine_command(place: Place, as_json: bool, trust: bool, **choices: Any) -> None:
    """Make cases from commits and merges whose tests fail before them and pass after.

    The cases are committed under evals/mined/. Run it again to go on from where it stopped.

    \b
    Example:
      harness mine --since v2.0 --limit 10
    """
    from harness.base.text import one_line
    from harness.cli import asking, suites
    from harness.features.mining.mine import Options, mine

    if not all(text.strip() for text in (choices["command"], *choices["setup"]) if text is not None):
        raise click.UsageError("--command and --setup cannot be empty.")
    repository, options = place.under_test(always=True), Options(place.workspace, **choices)

    def watch(step: "Tried") -> None:
        line = f"[{step.made} of {step.tried}] {step.commit[:10]} {one_line(step.title, 50)}: {step.outcome}"
        note(line, dim=step.outcome != "case")

    note("Trying the commits that change code and tests, newest first. Ctrl-C loses no work.", dim=True)
    with suites.interruptible(), suites.hosting(repository, trust) as (client, local):
        mined = asking.trusting(repository, lambda: client.run(mine(local, options, watch)))
    for warning in mined.warnings:
        warn(warning)
    if as_json:
        print_json(mined)
    else:
        _show(mined)


def _show(mined: "Mined") -> None:
    from harness.base.text import count

    if not mined.tried:
        say(f"No new case: of {count(mined.read, 'commit')}, none is left that changes both code and tests.")
        return
    if mined.cases:
        table(("CASE", "SPLIT"), [(case.name, case.split) for case in mined.cases])
    say(
        f"{count(len(mined.cases), 'case')} from {count(mined.tried, 'candidate')} in "
        f"{count(mined.read, 'commit')}: a yield of {len(mined.cases) / mined.tried:.0%}.",
        bold=True,
    )
    if mined.dropped:
        say(f"Dropped: {', '.join(f'{cause} ({number})' for cause, number in mined.dropped.items())}.")
    if "no test to run" in mined.dropped and not mined.cases:
        note("It knows pytest and Node's test runners. For any other, give --command.", dim=True)
    if mined.usage.tokens:
        say(f"Wording took {mined.usage.tokens:,} tokens, at {money(mined.usage.cost_usd)}.")
    if mined.commit:
        say(f"Committed as {mined.commit[:12]}. To run them: `harness eval mined/`.")
