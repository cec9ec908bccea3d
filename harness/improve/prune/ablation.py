"""Measuring what the train cases lose without an entry. The holdout is never used to choose."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace

from harness.errors import HarnessError, UsageError
from harness.improve.evals.case import Case
from harness.improve.evals.cases import load_cases
from harness.improve.evals.comparison import Comparison, compare
from harness.improve.evals.jobs import Arm
from harness.improve.evals.local import Local
from harness.improve.evals.suite import Plan, Watcher, run_suite
from harness.improve.prune.findings import Finding, Stock, root_of
from harness.improve.uses import Use, uses_in
from harness.repo import trees
from harness.repo.repository import Repository
from harness.text import count
from harness.trajectory.store import Store


@dataclass(frozen=True)
class Ablation:
    findings: list[Finding]
    measured: dict[str, Comparison]
    note: str
    cost_usd: float | None


def train_cases(repository: Repository) -> list[Case]:
    found = load_cases(repository)
    if errors := [str(problem) for problem in found.problems if problem.severity == "error"]:
        raise UsageError("\n".join(errors))
    if not (cases := found.select(split="train")):
        raise UsageError("--ablate needs train cases in evals/. Write some, or use `harness pin RUN`.")
    return cases


async def ablate(
    local: Local, stock: Stock, findings: Sequence[Finding], plan: Plan, most: int, watch: Watcher
) -> Ablation:
    """`plan` has one arm, the whole harness. Of the entries that it met, those in `findings` go first."""
    [whole], store = plan.arms, Store(stock.repository.runs)
    base = await run_suite(local, plan, None, watch)
    if base.capped or not any(attempt.counts for attempt in base.attempts):
        why = "--max-cost ran out" if base.capped else base.attempts[0].reason.rstrip(".")
        raise HarnessError(f"The whole harness could not be measured, so nothing is proposed: {why}.")
    starts = [store.start(run) for each in base.attempts if each.run for run in store.family(each.run)]
    uses, due = await asyncio.to_thread(uses_in, store, starts), {f.entry for f in findings if not f.held}
    met = [key for key in uses if key in stock.entries and key not in stock.protected]
    met.sort(key=lambda key: (key not in due, -_weight(uses[key]), key))
    arms = await asyncio.to_thread(lambda: [_without(stock, whole, key) for key in met[:most]])
    cost, measured = base.spent_usd, {}
    for arm in arms:
        left = None if plan.max_cost is None else plan.max_cost - (cost or 0)
        report = await run_suite(local, replace(plan, arms=[arm], max_cost=left), None, watch)
        cost = None if cost is None or report.spent_usd is None else cost + report.spent_usd
        if report.capped:
            break
        if all(attempt.counts for attempt in report.attempts):
            measured[arm.label] = compare(base.attempts, report.attempts)
    judged = [_weighed(each, measured.get(each.entry), each.entry in met) for each in findings]
    judged += [
        Finding(key, "harmful", f"Without it the train cases do {result}", ablation=result)
        for key, result in measured.items()
        if result.verdict == "better" and key not in due
    ]
    note = f"Measured {len(measured)} of the {count(len(met), 'entry', 'entries')} that the cases met."
    return Ablation(judged, measured, note, cost)


def _weight(use: Use) -> int:
    return len(use.shown) + len(use.read) + len(use.called)


def _without(stock: Stock, whole: Arm, key: str) -> Arm:
    tree = trees.overlay(stock.repository, whole.tree, {root_of(stock.entries[key]): None})
    return replace(whole, label=key, tree=tree, commit=None)


def _weighed(finding: Finding, result: Comparison | None, met: bool) -> Finding:
    """Any loss holds a deletion back, significant or not: a few cases can never give a verdict."""
    if finding.held:
        return finding
    if not met:
        return replace(finding, reason=f"{finding.reason} No train case met it.")
    if result is None:
        return replace(finding, held="It could not be measured, for an error, --limit or --max-cost.")
    held = "The train cases did worse without it." if (result.difference or 0) < 0 else ""
    return replace(finding, reason=f"{finding.reason} Without it, {result}", held=held, ablation=result)
