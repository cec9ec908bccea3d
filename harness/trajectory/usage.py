"""What model calls used, added up by run, child, model or day."""

import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from harness.base.conversation import Usage
from harness.trajectory.event import moment
from harness.trajectory.events import ModelCalled, Reply, RunStarted
from harness.trajectory.store import Store

Grouping = Literal["run", "child", "model", "day"]


@dataclass(frozen=True)
class Row:
    key: str
    label: str
    calls: int
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    cost_usd: float | None
    median_seconds: float
    joules: float | None = None


def usage_by(store: Store, runs: Iterable[str], by: Grouping, since: float = 0.0) -> tuple[list[Row], Row]:
    """The rows and their total. `run` adds a family's calls to its root; `child` keeps each agent's apart."""
    groups: dict[str, list[tuple[Usage, float]]] = defaultdict(list)
    labels: dict[str, str] = {}
    for run in runs:
        start = store.start(run)
        labels[run] = _label(start)
        for event in store.events(run):
            if isinstance(event, Reply | ModelCalled) and (at := moment(event.time)) >= since:
                day = f"{datetime.fromtimestamp(at):%Y-%m-%d}"
                key = {"run": start.root, "child": run, "model": event.model, "day": day}[by]
                groups[key].append((event.usage, event.seconds))
    rows = [_row(key, labels.get(key, ""), calls) for key, calls in groups.items()]
    total = _row("total", "", [call for calls in groups.values() for call in calls])
    return sorted(rows, key=lambda row: row.key) if by in ("model", "day") else rows, total


def _label(start: RunStarted) -> str:
    return f"{start.name}: {start.title}" if start.name else start.title


def _row(key: str, label: str, calls: list[tuple[Usage, float]]) -> Row:
    used = sum((usage for usage, _ in calls), Usage())
    latency = statistics.median(seconds for _, seconds in calls) if calls else 0.0
    return Row(
        key,
        label,
        len(calls),
        used.input_tokens,
        used.cached_tokens,
        used.output_tokens,
        used.cost_usd,
        latency,
        used.joules,
    )
