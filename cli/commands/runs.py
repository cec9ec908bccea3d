import itertools

import click

from harness.cli.options import Place, located
from harness.cli.output import note, print_json


@click.command()
@click.option("--all", "everything", is_flag=True, help="Include attempts at cases, and have no limit.")
@click.option("--limit", type=click.IntRange(min=1), default=20, show_default=True, help="Root runs to list.")
@located
def command(place: Place, as_json: bool, everything: bool, limit: int) -> None:
    """List runs, the latest first. With --json or --all, subagents are listed too.

    \b
    Example:
      harness runs --limit 5
    """
    from harness.cli.listing import list_runs
    from harness.trajectory.store import Store

    store = Store(place.repository().runs)
    roots = (
        start for start in store.starts() if not start.parent and (everything or start.purpose != "eval")
    )
    starts = list(itertools.islice(roots, None if everything else limit))
    if as_json or everything:
        starts = [start for root in starts for start in store.family_starts(root)]
    summaries = [store.summary(start) for start in starts]
    if as_json:
        print_json(summaries)
    elif summaries:
        list_runs(summaries)
    else:
        note('No runs yet. Start one with `harness run "TASK"`.')
