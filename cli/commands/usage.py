import time
from typing import TYPE_CHECKING

import click

from harness.cli.options import Place, located
from harness.cli.output import print_json, table
from harness.cli.values import Duration, money

if TYPE_CHECKING:
    from harness.trajectory.usage import Grouping


@click.command()
@click.argument("run", required=False)
@click.option("--by", type=click.Choice(["run", "child", "model", "day"]), help="How to group the calls.")
@click.option("--since", type=Duration(), help="Only calls in the last 24h, 7d and so on.")
@located
def command(place: Place, as_json: bool, run: str | None, by: "Grouping | None", since: float | None) -> None:
    """Show tokens, cost and latency: of one run by child, or of all by run.

    \b
    Example:
      harness usage --by model --since 7d
    """
    from harness.text import one_line
    from harness.trajectory.store import Store
    from harness.trajectory.usage import usage_by

    repository, run = place.run(run) if run else (place.repository(), None)
    store, by = Store(repository.runs), by or ("child" if run else "run")
    runs = store.family(run) if run else store.ids()
    rows, total = usage_by(store, runs, by, time.time() - since if since else 0.0)
    if as_json:
        print_json({"by": by, "rows": rows, "total": total})
        return
    table(
        (by.upper(), "CALLS", "INPUT", "CACHED", "OUTPUT", "COST", "MEDIAN", ""),
        [
            (
                row.key,
                *(
                    f"{number:,}"
                    for number in (row.calls, row.input_tokens, row.cached_tokens, row.output_tokens)
                ),
                money(row.cost_usd),
                f"{row.median_seconds:.2f}s",
                one_line(row.label, 40),
            )
            for row in (*rows, total)
        ],
    )
