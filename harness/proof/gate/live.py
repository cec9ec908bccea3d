"""The live level: base and head on the base's cases, for as long as the verdict is open."""

import asyncio
import datetime
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from harness.base.text import count, one_line
from harness.entries import trees
from harness.entries.cases import Case
from harness.entries.project import Project
from harness.entries.prompt import render_prompt
from harness.entries.repository import CONFIG, MCP_FILE
from harness.models.interface import ModelError
from harness.proof import suite
from harness.proof.attempt import Local
from harness.proof.gate.change import Change, trusted
from harness.proof.gate.report import CaseResult, Finding, Live, status_of
from harness.proof.gate.rules import CAP, budget_of, model_of, no_model
from harness.proof.jobs import Arm, Attempt, Job
from harness.proof.sequential import settled
from harness.proof.statistics import compare, paired
from harness.runtime.host import Host
from harness.runtime.request import RunRequest

_REUSED_FOR = datetime.timedelta(days=7)  # A provider can change what a model's name means.


@dataclass(frozen=True)
class Trial:
    """How the person wants the live level run and shown."""

    fresh: bool = False  # none of the base's earlier results are reused
    watch: suite.Watcher = lambda *_: None
    tell: Callable[[str], None] = lambda _: None  # gets the cost, before any is spent


async def live_level(host: Host, change: Change, request: RunRequest, spent: float, trial: Trial) -> Live:
    """`spent` is what earlier levels took of the cap."""
    if reason := await asyncio.to_thread(no_model, change, request):
        return Live("not run", reason)
    if not await asyncio.to_thread(trusted, change, request, change.after):
        return Live(
            "not run", "It runs the change in the base's sandbox, which needs `harness trust` or --trust."
        )
    try:
        model = await host.models.open(model_of(change, request))
    except ModelError as error:
        return Live("not run", one_line(str(error), 400))
    left = None if (budget := budget_of(change)) is None else max(budget - spent, 0)
    return replace(await _measure(host, change, request, left, trial), model=model.info.name)


def _arms(change: Change, request: RunRequest) -> list[Arm]:
    """Both under the base's settings, so that a change cannot choose a model, a URL or a sandbox."""
    repository = change.repository
    present = trees.files(repository, change.base_now.tree)
    settings = {name: present.get(name) for name in (CONFIG, MCP_FILE)}
    sides = (("base", change.before, change.base.fork), ("head", change.after, change.head))
    return [
        Arm(label, trees.overlay(repository, side.tree, settings), request.model, request.base_url, commit)
        for label, side, commit in sides
    ]


def _in_order(change: Change, workspace: Path) -> list[Case]:
    """First those whose prompt shows a changed entry. Shuffled, so that a first batch is not one folder."""
    cases, project = change.cases.select(), Project.at(workspace)
    cases = random.Random(change.after.tree).sample(cases, len(cases))
    changed = {f"{kind}/{name}" for kind, name in change.entries}

    def shows(case: Case) -> bool:
        for side in (change.after, change.before):
            agent = side.find("agent", case.agent) if case.agent else None
            prompt = render_prompt(
                change.repository, side, project, workspace=workspace, agent=agent, task=case.task
            )
            if changed & {*prompt.shown, f"agent/{case.agent}"}:
                return True
        return False

    return sorted(cases, key=lambda case: not shows(case))


def _reusable(base: Arm) -> Callable[[Attempt], bool]:
    """From a gate or a plain `eval`. As a candidate, the same harness may have been adopted for its luck."""
    since = (datetime.datetime.now(datetime.UTC) - _REUSED_FOR).isoformat()
    return lambda each: each.tree == base.tree and each.time > since and each.arm in ("base", "current")


def _forecast(change: Change, due: Sequence[Job], reused: int, cap: float | None) -> str:
    """From what the same model has cost on each case, or else on any."""
    costs: dict[str, list[float]] = {}
    for attempt in suite.read(change.repository, Attempt):
        cost = (attempt.usage + attempt.judge_usage).cost_usd
        if attempt.counts and attempt.model == due[0].model and cost is not None:
            costs.setdefault(attempt.case, []).append(cost)
    said = f"Live: up to {count(len(due), 'attempt')} on {due[0].model}"
    said += f", with {reused:,} of the base's reused. " if reused else ". "
    if costs:
        usual = [fmean(map(fmean, costs.values()))]
        said += f"They would cost about ${sum(fmean(costs.get(job.case.name, usual)) for job in due):,.2f}. "
    else:
        said += "No earlier attempt shows what one costs. "
    return said + ("No cap is set." if cap is None else f"{CAP} stops them at ${cap:,.2f}.")


async def _measure(
    host: Host, change: Change, request: RunRequest, budget: float | None, trial: Trial
) -> Live:
    arms = await asyncio.to_thread(_arms, change, request)
    if arms[0].tree == arms[1].tree:
        return Live("not run", "No entry changed, and both sides would run under the base's settings.")
    local = Local(host, change.repository, request.environ, trusted=True)  # `live_level` has checked both.
    repeats, workspace = max(change.policy.gate.repeats, 1), Path(request.workspace)
    cases = await asyncio.to_thread(_in_order, change, workspace)

    def enough(attempts: Sequence[Attempt]) -> bool:
        base, head = ([each for each in attempts if each.arm == arm.label] for arm in arms)
        _, results = paired(base, head)
        return settled([results.get(case.name, ((), ())) for case in cases], repeats)

    async def run(cases: Sequence[Case], cap: float | None, proof: bool) -> suite.SuiteResult:
        plan = suite.Plan(
            cases,
            arms,
            repeats,
            max_cost=cap,
            workspace=workspace,
            keep_summaries=proof,
            cap_name=CAP,
            reusable=None if trial.fresh else _reusable(arms[0]),
            enough=enough if proof else None,
            announce=lambda due, reused: trial.tell(_forecast(change, due, reused, cap)),
        )
        return await suite.run_suite(local, plan, watch=trial.watch)

    report = await run(cases, budget, True)
    found = compare(report.of("base"), report.of("head"))
    findings = _caveats(report)
    if cases and not found.cases:
        cause = findings[0].message if findings else ""
        return Live("not run", f"No case has a result on both sides. {cause}", spent_usd=report.spent_usd)
    if found.verdict == "worse":
        findings.insert(0, Finding("verdict", "", f"The change is {found}"))
    # A new case that names another repository would have this machine fetch what the change chose.
    new = [case for case in change.added_cases.select() if not case.checkout or case.checkout.repo == "."]
    left = None if budget is None else max(budget - (report.spent_usd or 0), 0)
    apart = await run(new, left, False) if new and not report.capped else None
    spent = [report.spent_usd, apart.spent_usd if apart else 0.0]
    total = None if None in spent else sum(each or 0 for each in spent)
    added = _results(apart) if apart else ()
    if not cases:
        none = f"The base has no cases. About {found.cases_needed} would do, and `harness mine` makes some."
        return Live("not run", none, spent_usd=total, added_cases=added)
    early = len(report.attempts) < report.planned and not report.capped
    return Live(
        status_of(findings),
        f"{found} It stopped early, as more attempts were unlikely to change that." if early else str(found),
        tuple(findings),
        verdict=found.verdict,
        metric=found.metric,
        difference=found.difference,
        interval=found.interval,
        p_value=found.p_value,
        tokens_change=found.tokens_change,
        cost_change=found.cost_change,
        cases_needed=found.cases_needed,
        spent_usd=total,
        attempts=len(report.attempts) - report.resumed,
        reused=report.resumed,
        planned=report.planned,
        cases=_results(report),
        added_cases=added,
    )


def _caveats(report: suite.SuiteResult) -> list[Finding]:
    notes = []
    if errors := [attempt.reason for attempt in report.attempts if attempt.outcome == "error"]:
        notes.append(f"{count(len(errors), 'attempt')} met an error: {one_line(errors[0], 300)}")
    if report.capped:
        notes.append(f"{CAP} ended the suite after {len(report.attempts)} of {report.planned} attempts.")
    notes += report.warnings
    return [Finding("suite", "", note, "warning") for note in notes]


def _results(report: suite.SuiteResult) -> tuple[CaseResult, ...]:
    def rate(case: str, arm: str) -> float | None:
        passed = [each.outcome == "passed" for each in report.of(arm) if each.case == case and each.counts]
        return fmean(passed) if passed else None

    names = sorted({attempt.case for attempt in report.attempts})
    return tuple(CaseResult(name, rate(name, "base"), rate(name, "head")) for name in names)
