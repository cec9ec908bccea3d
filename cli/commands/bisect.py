from typing import Any

import click

from harness.cli.options import Place, located, with_model, with_trust
from harness.cli.output import note, print_json, say
from harness.cli.values import Count, Dollars


@click.command()
@click.argument("name", metavar="CASE")
@click.option("--good", metavar="REV", help="A commit where it passes. By default, the one that added it.")
@click.option("--bad", metavar="REV", default="HEAD", show_default=True, help="A commit where it fails.")
@click.option("--repeats", type=Count(), default=3, show_default=True, help="Attempts at each commit tried.")
@click.option("-j", "--jobs", type=Count(), default=4, show_default=True, help="Attempts at a time.")
@click.option("--max-cost", type=Dollars(), help="Limit for the whole search.")
@with_model
@with_trust
@located
def command(
    place: Place,
    as_json: bool,
    name: str,
    good: str | None,
    bad: str,
    model: str | None,
    base_url: str | None,
    trust: bool,
    **flags: Any,
) -> None:
    """Find the commit that broke a case. Your files, index and HEAD are not touched.

    \b
    Example:
      harness bisect sum-orders --good v1.2
    """
    from harness.cli import asking, suites
    from harness.improve.bisect import Tally, bisect
    from harness.improve.evals.cases import load_cases
    from harness.improve.evals.suite import Plan, arms_at
    from harness.text import count

    def tell(tally: Tally) -> None:
        note(f"{tally.commit[:10]}: passed {tally.passed} of {tally.attempts}", dim=True)

    repository = place.repository()
    if len(cases := load_cases(repository).select([name])) > 1:
        raise click.UsageError(f"{name!r} fits {len(cases)} cases. Name one, such as {cases[0].name}.")
    plan = Plan(
        cases,
        arms_at(repository, bad, [model] if model else [], base_url),
        workspace=place.workspace,
        **flags,
    )
    with suites.interruptible(), suites.hosting(repository, trust) as (client, local):
        found = asking.trusting(repository, lambda: client.run(bisect(local, plan, good, bad, tell)))
    if as_json:
        return print_json(found)
    before, after = found.last_good, found.first_bad
    say(f"{found.commit} {found.subject}", bold=True)
    say(
        f"{found.case} passed {before.passed} of {before.attempts} before it and {after.passed} of "
        f"{after.attempts} at it. Found in {count(found.steps, 'step')}."
    )
    if found.skipped:
        say(
            f"These come just before it and cannot be run: {', '.join(c[:10] for c in found.skipped)}.",
            "yellow",
        )
