"""The command that makes a harness leaner."""

from typing import TYPE_CHECKING, Any

import click

from harness.cli.agents import with_agent
from harness.cli.options import Place, located, with_model, with_trust
from harness.cli.output import note, print_json, say, table
from harness.cli.values import Count, Dollars, Duration, money

if TYPE_CHECKING:
    from harness.features.prune.pruning import Pruned

_SHOWN = 50


@click.command()
@click.option("--dry-run", is_flag=True, help="List what would be proposed, and commit nothing.")
@click.option(
    "--limit", type=Count(), default=20, show_default=True, help="Edits to propose; entries to ablate."
)
@click.option("--since", type=Duration(), default="90d", show_default=True, help="Judge use by these runs.")
@click.option(
    "--min-age", type=Duration(), default="30d", show_default=True, help="No younger entry is unused."
)
@click.option("--min-runs", type=Count(), default=20, show_default=True, help="Nor one with fewer chances.")
@click.option("--ablate", is_flag=True, help="Measure the train cases without each entry.")
@click.option("--repeats", type=Count(), default=1, show_default=True, help="Attempts at each case.")
@click.option("-j", "--jobs", type=Count(), default=4, show_default=True, help="Attempts at a time.")
@click.option("--max-cost", type=Dollars(), help="Limit for the judge and all attempts [limits.cost].")
@with_agent()
@with_model
@with_trust
@located
def prune_command(
    place: Place, as_json: bool, trust: bool, since: float, min_age: float, min_runs: int, **flags: Any
) -> None:
    """Propose to delete entries that are expired, unused, duplicated or contradicted.

    Each deletion is a commit that waits for review. Locked and added entries are left alone.

    \b
    Example:
      harness prune --dry-run --ablate --repeats 3
    """
    from harness.cli import asking, suites
    from harness.cli import edits as view
    from harness.features.prune.findings import Thresholds
    from harness.features.prune.pruning import Options, prune

    repository = place.under_test() if flags["ablate"] else place.repository()
    options = Options(thresholds=Thresholds(since, min_age, min_runs), workspace=place.workspace, **flags)
    with (
        suites.interruptible(),
        suites.hosting(repository, trust) as (client, local),
        suites.progress() as watch,
    ):
        shown = watch if options.ablate else lambda *_: None
        pruned = asking.trusting(repository, lambda: client.run(prune(local, options, shown)))
    if as_json:
        print_json({**vars(pruned), "edits": [view.as_row(edit) for edit in pruned.edits]})
    else:
        _show_findings(pruned)
    for line in pruned.notes:
        note(line, dim=True)
    if pruned.cost_usd != 0:
        note(f"Cost: {money(pruned.cost_usd)}.", dim=True)
    view.advise(list(pruned.edits))


def _show_findings(pruned: "Pruned") -> None:
    made = {edit.header.entry: edit.id for edit in pruned.edits}
    for finding in pruned.findings[:_SHOWN]:
        outcome = "not proposed" if finding.held else made.get(finding.entry, "would be proposed")
        say(
            f"{finding.entry}  {finding.cause}  ({outcome})",
            "yellow" if finding.held else "magenta",
            bold=True,
        )
        say(f"  {finding.reason} {finding.held}".rstrip())
    if len(pruned.findings) > _SHOWN:
        say(f"And {len(pruned.findings) - _SHOWN:,} more, which --json lists.")
    if not pruned.findings:
        say("Nothing to prune.")
    if pruned.ablations:
        say()
        table(
            ("WITHOUT", "THE TRAIN CASES ARE"),
            [(key, str(result)) for key, result in pruned.ablations.items()],
        )
