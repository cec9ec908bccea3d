"""One pass over a harness: find, measure if asked to, and propose."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.base.errors import HarnessError, UsageError
from harness.base.text import count
from harness.edits.edit import Draft, Edit, cite_tool
from harness.edits.judge import Judge
from harness.edits.making import make_edit
from harness.edits.preparing import Author
from harness.edits.usage import Use, uses_in
from harness.entries import trees, trust
from harness.entries.cases import Case, load_cases
from harness.entries.names import root_of
from harness.entries.repository import Repository
from harness.features.prune import findings as stale
from harness.features.prune.findings import FOLLOW, Inventory, Removal, inventory_of
from harness.features.prune.overlaps import Overlaps
from harness.models import others
from harness.models.interface import ModelChoice, ModelError
from harness.models.providers import KEY_VARIABLES
from harness.proof.attempt import Local
from harness.proof.jobs import Arm
from harness.proof.statistics import Comparison, compare
from harness.proof.suite import Plan, Watcher, run_suite
from harness.trajectory.store import Store


@dataclass(frozen=True)
class Ablation:
    findings: list[Removal]
    measured: dict[str, Comparison]
    note: str
    cost_usd: float | None


def train_cases(repository: Repository) -> list[Case]:
    if not (cases := load_cases(repository).whole().select(split="train")):
        raise UsageError("--ablate needs train cases in evals/. Write some, or use `harness pin RUN`.")
    return cases


async def ablate(
    local: Local, inventory: Inventory, findings: Sequence[Removal], plan: Plan, most: int, watch: Watcher
) -> Ablation:
    """`plan` has one arm, the whole harness. Of the entries that it met, those in `findings` go first."""
    [whole], store = plan.arms, Store(inventory.repository.runs)
    base = await run_suite(local, plan, None, watch)
    if base.capped or not any(attempt.counts for attempt in base.attempts):
        why = "--max-cost ran out" if base.capped else base.attempts[0].reason.rstrip(".")
        raise HarnessError(f"The whole harness could not be measured, so nothing is proposed: {why}.")
    runs = [(store, store.start(run)) for each in base.attempts if each.run for run in store.family(each.run)]
    uses, due = await asyncio.to_thread(uses_in, runs), {f.entry for f in findings if not f.held}
    if any(start.model.name.startswith(others.PREFIX) for _, start in runs):
        uses = {key: Use() for key in inventory.entries}  # It is given all, and its log does not name them.
    met = [key for key in uses if key in inventory.entries and key not in inventory.protected]
    met.sort(key=lambda key: (key not in due, -_weight(uses[key]), key))
    arms = await asyncio.to_thread(lambda: [_without(inventory, whole, key) for key in met[:most]])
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
        Removal(key, "harmful", f"Without it the train cases do {result}", ablation=result)
        for key, result in measured.items()
        if result.verdict == "better" and key not in due
    ]
    note = f"Measured {len(measured)} of the {count(len(met), 'entry', 'entries')} that the cases met."
    return Ablation(judged, measured, note, cost)


def _weight(use: Use) -> int:
    return len(use.shown) + len(use.read) + len(use.called)


def _without(inventory: Inventory, whole: Arm, key: str) -> Arm:
    tree = trees.overlay(inventory.repository, whole.tree, {root_of(inventory.entries[key].path): None})
    return replace(whole, label=key, tree=tree, commit=None)


def _weighed(finding: Removal, result: Comparison | None, met: bool) -> Removal:
    """Any loss holds a deletion back, significant or not: a few cases can never give a verdict."""
    if finding.held:
        return finding
    if not met:
        return replace(finding, reason=f"{finding.reason} No train case met it.")
    if result is None:
        return replace(finding, held="It could not be measured, for an error, --limit or --max-cost.")
    held = "The train cases did worse without it." if (result.difference or 0) < 0 else ""
    return replace(finding, reason=f"{finding.reason} Without it, {result}", held=held, ablation=result)


@dataclass(frozen=True)
class Options:
    dry_run: bool = False
    limit: int = 20  # edits to propose, and entries to measure
    thresholds: stale.Thresholds = field(default_factory=stale.Thresholds)
    ablate: bool = False
    repeats: int = 1
    jobs: int = 4
    max_cost: float | None = None  # by default `limits.cost`
    model: str | None = None
    base_url: str | None = None
    workspace: Path | None = None


@dataclass(frozen=True)
class Pruned:
    findings: tuple[Removal, ...]
    edits: tuple[Edit, ...]
    ablations: dict[str, Comparison]
    notes: tuple[str, ...]  # what the findings rest on, and what was not looked at
    cost_usd: float | None


async def prune(local: Local, options: Options, watch: Watcher = lambda *_: None) -> Pruned:
    inventory = await asyncio.to_thread(inventory_of, local.repository)
    author = Author(local.repository, inventory.compiled, local.environ)
    cases = await asyncio.to_thread(train_cases, local.repository) if options.ablate else []
    cap = inventory.compiled.config.limits.cost if options.max_cost is None else options.max_cost
    judge, no_judge = await _judge(local, inventory, options, cap)

    findings = stale.expired(inventory)
    overlaps = Overlaps(inventory, {each.entry for each in findings}, author.redactor)
    overlaps.find_identical()
    unread = await overlaps.find_similar(judge)
    findings += overlaps.findings
    idle, basis = await asyncio.to_thread(stale.unused, inventory, options.thresholds)
    # An entry that another is deleted in favour of may only have seemed unused beside it.
    settled = {key for each in findings for key in (each.entry, each.other)}
    findings += [each for each in idle if each.entry not in settled]
    notes, cost, measured = [basis, no_judge, unread], judge.usage.cost_usd if judge else 0.0, {}

    if options.ablate:
        whole = Arm("whole", inventory.compiled.tree, options.model, options.base_url)
        left = None if cap is None else cap - (cost or 0)
        plan = Plan(cases, [whole], options.repeats, options.jobs, left, False, options.workspace, False)
        ablation = await ablate(local, inventory, findings, plan, options.limit, watch)
        findings, measured = ablation.findings, ablation.measured
        cost = None if cost is None or ablation.cost_usd is None else cost + ablation.cost_usd
        notes.append(ablation.note)
    findings, edits = await asyncio.to_thread(_propose, author, inventory, findings, options)
    return Pruned(tuple(findings), tuple(edits), measured, tuple(filter(None, notes)), cost)


async def _judge(
    local: Local, inventory: Inventory, options: Options, cap: float | None
) -> tuple[Judge | None, str]:
    """Or why there is none. No model is downloaded for this unless it is named."""
    config = inventory.compiled.config
    named = options.model or (None if options.base_url else config.roles.get("judge")) or config.model
    if not (named or options.base_url or any(local.environ.get(name) for name in KEY_VARIABLES)):
        return None, ""
    if not local.trusted:
        await asyncio.to_thread(trust.require, local.repository, inventory.compiled)
    try:
        choice = ModelChoice(named, local.environ, options.base_url, known=config.models)
        return Judge(await local.host.models.open(choice), cap), ""
    except ModelError as error:
        if options.model:
            raise
        return None, f"The judge could not be opened. {error}"


def _propose(
    author: Author, inventory: Inventory, findings: list[Removal], options: Options
) -> tuple[list[Removal], list[Edit]]:
    settled, edits, proposed = [], [], 0
    for finding in findings:
        held = finding.held or ("It is past --limit." if proposed >= options.limit else "")
        if not held and not options.dry_run:
            entry = inventory.entries[finding.entry]
            expect = FOLLOW + finding.other if finding.other else "No task goes worse."
            draft = Draft(
                "delete", entry.kind, entry.name, reason=finding.reason, expect=expect, read=entry.oid
            )
            try:
                edits.append(make_edit(author, draft, replace(cite_tool("prune"), model=finding.model)))
            except HarnessError as error:
                held = str(error)
        proposed += not held
        settled.append(replace(finding, held=held))
    return settled, edits
