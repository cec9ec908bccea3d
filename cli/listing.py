"""A table of runs."""

from collections.abc import Sequence

from harness.cli.output import table
from harness.cli.values import ago, money
from harness.text import one_line
from harness.trajectory.event import moment
from harness.trajectory.store import Summary


def list_runs(summaries: Sequence[Summary]) -> None:
    rows = [
        (
            run.run,
            run.status,
            ago(moment(run.started)),
            f"{run.usage.tokens:,}",
            money(run.usage.cost_usd),
            ("└ " if run.parent else "")
            + one_line(f"{run.name}: {run.title}" if run.name else run.title, 60),
        )
        for run in summaries
    ]
    table(("RUN", "STATUS", "STARTED", "TOKENS", "COST", "TASK"), rows)
