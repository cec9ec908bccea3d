"""One attempt on this machine: set up, run the agent, then check what it did."""

import asyncio
import contextlib
import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol, cast

from harness.base.errors import HarnessError
from harness.base.settings import Config
from harness.base.text import as_text, clip, encodable, instructions, one_line
from harness.edits.judge import Judge, NoVerdict, Question, Unaffordable
from harness.entries import trust
from harness.entries.cases import Check
from harness.entries.compile import compile_tree
from harness.entries.repository import Repository
from harness.models import locality, others
from harness.models.interface import ModelChoice
from harness.proof import workspaces
from harness.proof.jobs import Attempt, Finding, Job
from harness.proof.site import Site, site_for
from harness.runtime import terms
from harness.runtime.host import Host
from harness.runtime.request import RunRequest, RunResult
from harness.trajectory import events as ev
from harness.trajectory.events import ApprovalDecided
from harness.trajectory.log import Log
from harness.trajectory.store import Store

_MATCH_SECONDS = 5
_PROVIDER_FAULTS = ("model", "outage", "missing-key")


def of_answer(check: Check, answer: str) -> Finding:
    """`equals`, `contains` or `matches`."""
    import regex

    if check.kind == "matches":
        try:
            passed = bool(regex.search(check.value, answer.strip(), timeout=_MATCH_SECONDS))
        except TimeoutError:
            return Finding(check.kind, check.value, False, f"No match in {_MATCH_SECONDS} seconds.")
    else:
        passed = check.value in answer if check.kind == "contains" else _equal(check.value, answer)
    return Finding(
        check.kind, check.value, passed, "" if passed else f"The answer was: {one_line(answer, 200)}"
    )


def _equal(expected: str, answer: str) -> bool:
    """As text, or as JSON, in which `42` is `42.0` and the order of keys is nothing."""
    try:
        return expected.strip() == answer.strip() or _parsed(expected) == _parsed(answer)
    except (ValueError, RecursionError):
        return False


def _parsed(text: str) -> object:
    from decimal import Decimal

    def number(digits: str) -> tuple[Decimal]:
        return (Decimal(digits),)  # wrapped, or Python would take `true` for 1

    return json.loads(text, parse_int=number, parse_float=number)


async def of_criterion(judge: Judge, room: int, task: str, criterion: str, answer: str) -> Finding:
    """`judge`. The task and the answer are each cut to `room` characters."""
    material = {"task": clip(task, room), "criterion": criterion, "answer": clip(answer, room)}
    try:
        ruling = await judge.ask(Question(instructions("judge"), material, "passed"))
    except Unaffordable:
        raise
    except NoVerdict as error:
        raise HarnessError(f"The answer was not judged: {error}. Set another in `roles.judge`.") from error
    return Finding("judge", criterion, bool(ruling.verdict), ruling.reason)


class Worker(Protocol):
    """The model of a name in `models.others`: an agent that makes the attempt in place of ours."""

    async def work(self, site: Site, request: RunRequest) -> RunResult: ...


@dataclass(frozen=True)
class Local:
    """The executor that needs nothing but a host. `trusted` is `--trust`."""

    host: Host
    repository: Repository
    environ: Mapping[str, str] = field(repr=False)
    trusted: bool = False

    async def attempt(self, job: Job) -> Attempt:
        trial = _Trial(self, job)
        try:
            await trial.carry_out()
        except Unaffordable:
            trial.note(outcome="cut", reason="The next model call could pass the cost cap.")
        except (HarnessError, OSError) as error:
            trial.note(outcome="error", reason=str(error))
        return trial.attempt


class _Trial:
    """`attempt` holds all that is known so far, so that an error still reports what was spent."""

    def __init__(self, local: Local, job: Job) -> None:
        self.host, self.repository, self.local = local.host, local.repository, local
        self.job, self.case = job, job.case
        self.attempt = Attempt.of(job)

    def note(self, **facts: object) -> None:
        self.attempt = replace(self.attempt, **facts)  # type: ignore[arg-type]

    async def carry_out(self) -> None:
        self.config = await asyncio.to_thread(self._settings)
        async with site_for(self.repository, self.config, self.case, self.local.environ) as site:
            await self._work(site)

    async def _work(self, site: Site) -> None:
        request = await asyncio.to_thread(self._request, site)
        await asyncio.to_thread(
            workspaces.put_in_place, self.repository, self.job.arm.tree, self.case, site.top
        )
        began = time.monotonic()
        result = await self._run(site, request)
        seconds = round(time.monotonic() - began, 3)
        self.note(run=result.run, answer=result.answer, usage=result.usage, seconds=seconds)
        cells, fault, cause = await asyncio.to_thread(self._read_logs, result.run)
        if self.capped and cause == "cost-limit":
            raise Unaffordable("the agent's next call could pass the cost cap")
        if result.status in ("interrupted", "stopped") or (fault and result.status != "done"):
            raise HarnessError(fault or f"The run was {result.status}.")
        findings = await self._check(site, result)
        failed = [f"{f.kind} {one_line(f.expected, 60)!r}: {f.detail}" for f in findings if not f.passed]
        if result.status != "done":
            failed.insert(0, f"{result.status}: {result.reason}")
        if failed and fault:  # A subagent met the outage, so the failure may not be the agent's.
            raise HarnessError(fault)
        self.note(
            outcome="failed" if failed else "passed",
            reason=failed[0] if failed else "",
            findings=tuple(findings),
            score=next((finding.score for finding in findings if finding.kind == "score"), None),
            gave_up=bool(failed) and result.status in ("done", "blocked") and cells <= 1,
        )
        await asyncio.to_thread(self._log, result.run)

    async def _run(self, site: Site, request: RunRequest) -> RunResult:
        if not (request.model or "").startswith(others.PREFIX):
            return await self.host.run(request)
        agent = await self.host.models.open(ModelChoice(request.model, self.local.environ, request.base_url))
        return await cast(Worker, agent).work(site, request)

    def _settings(self) -> Config:
        referee = compile_tree(self.repository, self.job.referee.tree)
        if not self.local.trusted:  # The host checks the arm's, but setup runs under the referee's settings.
            trust.require(self.repository, referee)
        return referee.config

    def _request(self, site: Site) -> RunRequest:
        repository, case, job = self.repository, self.case, self.job
        compiled = compile_tree(repository, job.arm.tree)
        request = RunRequest(
            str(repository.folder),
            str(site.folder),
            dict(site.environ),
            case.task,
            name=f"{case.split}:{case.name}",
            agent=case.agent,
            purpose="eval",
            project=case.project,
            trust=self.local.trusted,
            model=job.arm.model,
            base_url=job.arm.base_url,
            context=workspaces.make_context(repository, case, site.scratch),
            protect=case.protect,
            hide=site.hide,
            approvals="deny",
            max_cost=case.limits.cost,
            max_tokens=case.limits.tokens,
            max_turns=case.limits.turns,
            max_seconds=case.limits.seconds,
            tree=job.arm.tree,
        )
        own = terms.for_root(compiled.config, terms.agent_named(compiled, case.agent), request).limits.cost
        self.capped = job.allowance is not None and (own is None or job.allowance < own)
        return replace(request, max_cost=job.allowance) if self.capped else request

    def _read_logs(self, run: str) -> tuple[int, str | None, ev.Cause | None]:
        """How many cells ran, what a provider did wrong, if anything, and why the root ended."""
        store, cells, denials = Store(self.repository.runs), 0, 0
        fault = cause = None
        for member in store.family(run):
            for event in store.events(member):
                cells += isinstance(event, ev.CellStarted)
                denials += isinstance(event, ApprovalDecided) and not event.granted
                if isinstance(event, ev.StatusChanged):
                    cause = event.cause if member == run else cause
                    fault = fault or (event.reason if event.cause in _PROVIDER_FAULTS else None)
        self.note(denials=denials)
        return cells, fault, cause

    async def _check(self, site: Site, result: RunResult) -> list[Finding]:
        """An agent that did not finish has failed, but what it left may still earn a score."""
        due = [check for check in self.case.checks if result.status == "done" or check.kind == "score"]
        answer = encodable(as_text(result.answer))
        findings = [
            await asyncio.to_thread(of_answer, check, answer)
            for check in due
            if check.kind in ("equals", "contains", "matches")
        ]
        if commands := [check for check in due if check.is_command]:
            findings += await site.check(commands, answer)
        criteria = [check.value for check in due if check.kind == "judge"]
        if criteria and all(finding.passed for finding in findings):
            findings += await self._judge(criteria, answer, result.run)
        return findings

    async def _judge(self, criteria: list[str], answer: str, run: str) -> list[Finding]:
        referee, config, allowance = self.job.referee, self.config, self.job.allowance
        role = config.roles.get("judge")
        name, url = (role, None) if role else (referee.model or config.model, referee.base_url)
        model = await self.host.models.open(ModelChoice(name, self.local.environ, url, known=config.models))
        if not role and locality.would_leave([Store(self.repository.runs).start(run).model], model.info):
            raise locality.refusal("The attempt", model.info, "judge", "`roles.judge`")
        judge = Judge(model, None if allowance is None else allowance - (self.attempt.usage.cost_usd or 0))
        self.judge_name = judge.name
        room = model.info.context_window  # in characters, so each part takes about a quarter of the window
        try:
            return [await of_criterion(judge, room, self.case.task, text, answer) for text in criteria]
        finally:
            self.note(judge_usage=judge.usage)

    def _log(self, run: str) -> None:
        """The trajectory gets the verdict, so that whoever reads it sees what was wrong."""
        with contextlib.closing(Log(Store(self.repository.runs).path(run))) as log:
            for _ in log.load():
                pass
            if (usage := self.attempt.judge_usage).tokens:
                log.append(ev.ModelCalled(role="judge", model=self.judge_name, usage=usage))
            for found in self.attempt.findings:
                command = found.expected if found.kind == "command" else f"{found.kind}: {found.expected}"
                log.append(ev.Checked(command=command, passed=found.passed, output=found.detail))
