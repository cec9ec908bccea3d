"""One pass over a harness: find, measure if asked to, and propose."""

import asyncio
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.errors import HarnessError
from harness.improve.edits.citation import cite_tool
from harness.improve.edits.edit import Draft, Edit
from harness.improve.edits.making import make_edit
from harness.improve.edits.preparing import Author
from harness.improve.evals.comparison import Comparison
from harness.improve.evals.jobs import Arm
from harness.improve.evals.local import Local
from harness.improve.evals.suite import Plan, Watcher
from harness.improve.prune import stale
from harness.improve.prune.ablation import ablate, train_cases
from harness.improve.prune.findings import FOLLOW, Finding, Stock, take_stock
from harness.improve.prune.overlaps import Overlaps
from harness.models.interface import Model, ModelChoice, ModelError
from harness.models.keys import KEY_VARIABLES
from harness.repo import trust


@dataclass(frozen=True)
class Options:
    dry_run: bool = False
    limit: int = 20  # edits to propose, and entries to measure
    patience: stale.Patience = field(default_factory=stale.Patience)
    ablate: bool = False
    repeats: int = 1
    jobs: int = 4
    max_cost: float | None = None  # by default `limits.cost`
    model: str | None = None
    base_url: str | None = None
    workspace: Path | None = None


@dataclass(frozen=True)
class Pruned:
    findings: tuple[Finding, ...]
    edits: tuple[Edit, ...]
    ablations: dict[str, Comparison]
    notes: tuple[str, ...]  # what the findings rest on, and what was not looked at
    cost_usd: float | None


async def prune(local: Local, options: Options, watch: Watcher = lambda *_: None) -> Pruned:
    stock = await asyncio.to_thread(take_stock, local.repository)
    author = Author(local.repository, stock.compiled, local.environ)
    cases = await asyncio.to_thread(train_cases, local.repository) if options.ablate else []
    cap = stock.compiled.config.limits.cost if options.max_cost is None else options.max_cost
    judge, no_judge = await _judge(local, stock, options)

    findings = stale.expired(stock)
    overlaps = Overlaps(stock, {each.entry for each in findings}, author.redactor)
    overlaps.find_identical()
    unread = await overlaps.find_similar(judge, cap)
    findings += overlaps.findings
    idle, basis = await asyncio.to_thread(stale.unused, stock, options.patience)
    # An entry that another is deleted in favour of may only have seemed unused beside it.
    settled = {key for each in findings for key in (each.entry, each.other)}
    findings += [each for each in idle if each.entry not in settled]
    notes, cost, measured = [basis, no_judge, unread], overlaps.usage.cost_usd, {}

    if options.ablate:
        whole = Arm("whole", stock.compiled.tree, options.model, options.base_url)
        left = None if cap is None else cap - (cost or 0)
        plan = Plan(cases, [whole], options.repeats, options.jobs, left, False, options.workspace, False)
        ablation = await ablate(local, stock, findings, plan, options.limit, watch)
        findings, measured = ablation.findings, ablation.measured
        cost = None if cost is None or ablation.cost_usd is None else cost + ablation.cost_usd
        notes.append(ablation.note)
    findings, edits = await asyncio.to_thread(_propose, author, stock, findings, options)
    return Pruned(tuple(findings), tuple(edits), measured, tuple(filter(None, notes)), cost)


async def _judge(local: Local, stock: Stock, options: Options) -> tuple[Model | None, str]:
    """Or why there is none. No model is downloaded for this unless it is named."""
    config = stock.compiled.config
    named = options.model or (None if options.base_url else config.roles.get("judge")) or config.model
    if not (named or options.base_url or any(local.environ.get(name) for name in KEY_VARIABLES)):
        return None, ""
    if not local.trusted:
        await asyncio.to_thread(trust.require, local.repository, stock.compiled)
    try:
        choice = ModelChoice(named, local.environ, options.base_url, known=config.models)
        return await local.host.models.open(choice), ""
    except ModelError as error:
        if options.model:
            raise
        return None, f"The judge could not be opened. {error}"


def _propose(
    author: Author, stock: Stock, findings: list[Finding], options: Options
) -> tuple[list[Finding], list[Edit]]:
    settled, edits, proposed = [], [], 0
    for finding in findings:
        held = finding.held or ("It is past --limit." if proposed >= options.limit else "")
        if not held and not options.dry_run:
            entry = stock.entries[finding.entry]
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
