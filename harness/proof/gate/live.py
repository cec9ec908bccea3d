"""The live level: the rules, then base and head on the base's cases."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from harness.base.text import count, one_line
from harness.edits.edit import NO_VERDICT
from harness.edits.judge import Judge, against_rules
from harness.edits.patches import patch_of
from harness.entries import trees
from harness.entries.cases import Case
from harness.entries.entry import root_of
from harness.entries.repository import CONFIG, MCP_FILE
from harness.git.objects import listed
from harness.models.interface import ModelChoice, ModelError
from harness.models.providers import PROVIDERS
from harness.proof import suite
from harness.proof.attempt import Local
from harness.proof.gate.change import Change, trusted
from harness.proof.gate.report import CaseResult, Finding, Live, status_of
from harness.proof.jobs import Arm
from harness.proof.statistics import compare
from harness.runtime.host import Host
from harness.runtime.request import RunRequest

_CAP = "`gate.cost`"


async def live_level(host: Host, change: Change, request: RunRequest, watch: suite.Watcher) -> Live:
    if reason := await asyncio.to_thread(_obstacle, change, request):
        return Live("not run", reason)
    policy, judge = change.policy, None
    findings: list[Finding] = []
    budget = policy.limits.cost if policy.gate.cost is None else policy.gate.cost
    choice = ModelChoice(
        request.model or policy.model, request.environ, request.base_url, known=policy.models
    )
    try:
        model = await host.models.open(choice)
        if policy.rules:
            role = policy.roles.get("judge")
            reader = await host.models.open(replace(choice, name=role, base_url=None)) if role else model
            judge = Judge(reader, budget, _CAP)
            for entry in await asyncio.to_thread(lambda: list(_changed_entries(change))):
                findings.append(await _held_to_rules(judge, policy.rules, *entry))
    except ModelError as error:
        if status_of(findings) != "failed":  # A rule that is already found broken still counts.
            return Live("not run", one_line(str(error), 400))
    spent = judge.usage.cost_usd if judge else 0.0
    if status_of(findings) == "failed":
        return Live(
            "failed", "It did not pass the rules, so no case was run.", tuple(findings), spent_usd=spent
        )
    left = None if budget is None else max(budget - (spent or 0), 0)
    live = await _measure(host, change, request, left, watch)
    total = None if spent is None or live.spent_usd is None else spent + live.spent_usd
    return replace(live, findings=(*findings, *live.findings), model=model.info.name, spent_usd=total)


async def _held_to_rules(
    judge: Judge, rules: Sequence[str], path: str, patch: str, afterwards: dict[str, bytes]
) -> Finding:
    if objection := await against_rules(judge, rules, patch, afterwards):
        return Finding("judge" if objection.by == NO_VERDICT else "rule", path, objection.reason)
    return Finding("rule", path, f"{judge.name} found no rule broken.", "note")


def _changed_entries(change: Change) -> Iterator[tuple[str, str, dict[str, bytes]]]:
    """Each with its path, its patch and its files, from the files themselves, whatever evidence says."""
    git, prefix = change.repository.git, change.repository.prefix
    patches: dict[str, str] = {}
    for path, each in change.files.items():
        if change.kind_at(path):
            old, new = change.content(each.before), change.content(each.after)
            root, mode = root_of(change.inside(path)), (each.after or each.before or ("",))[0]
            patches[root] = patches.get(root, "") + patch_of(change.inside(path), mode, old, new)
    for root, patch in patches.items():
        existed = change.base.fork and git.resolve(f"{change.base.fork}:{prefix}{root}")
        files = listed(git, change.head, [prefix + root]) if existed else {}
        contents = (data or b"" for data in git.blobs(oid for _, oid in files.values()))
        yield prefix + root, patch, dict(zip(map(change.inside, files), contents, strict=True))


def _obstacle(change: Change, request: RunRequest) -> str | None:
    if change.founding:
        return "There is no harness in the base to compare with."
    keys = (key for provider in PROVIDERS.values() if provider.default for key in provider.keys)
    named = request.model or request.base_url or change.policy.model
    if not named and not any(request.environ.get(key, "").strip() for key in keys):
        return "No provider's key is set, and no model is named. Set a key, or give --model."
    if not all(trusted(change, request, side) for side in (change.before, change.after)):
        return "It uses the base's models and sandbox, which needs `harness trust` or --trust."
    return None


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


async def _measure(
    host: Host, change: Change, request: RunRequest, budget: float | None, watch: suite.Watcher
) -> Live:
    arms = await asyncio.to_thread(_arms, change, request)
    if arms[0].tree == arms[1].tree:
        summary = "inconclusive: no entry changed, and both sides run under the base's settings."
        return Live("passed", summary, verdict="inconclusive", spent_usd=0.0)
    local = Local(host, change.repository, request.environ, trusted=True)  # `_obstacle` has checked both.

    async def run(cases: Sequence[Case], cap: float | None, whole: bool) -> suite.SuiteResult:
        repeats, workspace = max(change.policy.gate.repeats, 1), Path(request.workspace)
        plan = suite.Plan(
            cases, arms, repeats, max_cost=cap, workspace=workspace, keep_summaries=whole, cap_name=_CAP
        )
        return await suite.run_suite(local, plan, watch=watch)

    cases = change.cases.select()
    report = await run(cases, budget, True)
    found = compare(report.of("base"), report.of("head"))
    findings = _caveats(report)
    if cases and not found.cases:
        cause = findings[0].message if findings else ""
        return Live("not run", f"No case has a result on both sides. {cause}", spent_usd=report.spent_usd)
    if found.verdict == "worse":
        findings.insert(0, Finding("verdict", "", f"The change is {found}"))
    # A new case that names a repository would have this machine fetch what the change chose.
    new = [case for case in change.added_cases.select() if not case.checkout and not report.capped]
    left = None if budget is None else max(budget - (report.spent_usd or 0), 0)
    apart = await run(new, left, False) if new else None
    spent = [report.spent_usd, apart.spent_usd if apart else 0.0]
    none = (
        f"inconclusive: the base has no cases. That is too few to tell; about {found.cases_needed} would do."
    )
    return Live(
        status_of(findings),
        str(found) if cases else none,
        tuple(findings),
        verdict=found.verdict,
        metric=found.metric,
        difference=found.difference,
        interval=found.interval,
        p_value=found.p_value,
        tokens_change=found.tokens_change,
        cost_change=found.cost_change,
        cases_needed=found.cases_needed,
        spent_usd=None if None in spent else sum(each or 0 for each in spent),
        cases=_results(report),
        added_cases=_results(apart) if apart else (),
    )


def _caveats(report: suite.SuiteResult) -> list[Finding]:
    notes = []
    if errors := [attempt.reason for attempt in report.attempts if attempt.outcome == "error"]:
        notes.append(f"{count(len(errors), 'attempt')} met an error: {one_line(errors[0], 300)}")
    if report.capped:
        notes.append(f"{_CAP} ended the suite after {len(report.attempts)} of {report.planned} attempts.")
    notes += report.warnings
    return [Finding("suite", "", note, "warning") for note in notes]


def _results(report: suite.SuiteResult) -> tuple[CaseResult, ...]:
    def rate(case: str, arm: str) -> float | None:
        passed = [each.outcome == "passed" for each in report.of(arm) if each.case == case and each.counts]
        return fmean(passed) if passed else None

    names = sorted({attempt.case for attempt in report.attempts})
    return tuple(CaseResult(name, rate(name, "base"), rate(name, "head")) for name in names)
