"""Running cases on one or more arms. This is what `eval`, `gate`, `bisect` and `evolve` call."""

import asyncio
import contextlib
import datetime
import json
import os
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import TypeVar

import msgspec

from harness.base.errors import HarnessError, UsageError
from harness.entries import trees, trust
from harness.entries.cases import Case
from harness.entries.compile import compile_tree
from harness.entries.project import Project, normalise
from harness.entries.repository import CONFIG, Repository
from harness.git.worktree import uncommitted
from harness.kernel import sandbox
from harness.kernel.interface import TemplateSpec
from harness.models import others
from harness.models.interface import ModelChoice, ModelError
from harness.proof.attempt import Local
from harness.proof.jobs import Arm, Attempt, Executor, Job, Lost
from harness.proof.sequential import BATCH
from harness.proof.statistics import Summary, summarise

FORMAT = 1
Record = TypeVar("Record", Attempt, Summary)
_FILES = {Attempt: "attempts.jsonl", Summary: "summaries.jsonl"}
_TRIES = 3  # for a job whose machine is lost


def path_of(repository: Repository, kind: type[Attempt | Summary]) -> Path:
    return repository.runs / "evals" / _FILES[kind]


def append(repository: Repository, record: Attempt | Summary) -> None:
    path = path_of(repository, type(record))
    line = json.dumps({"format": FORMAT, **msgspec.to_builtins(record)}).encode() + b"\n"
    try:
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            (path.parent / ".gitignore").write_text("*\n")
        with path.open("a+b") as file:
            torn = (size := file.tell()) and os.pread(file.fileno(), 1, size - 1) != b"\n"
            file.write(b"\n" + line if torn else line)
    except OSError as error:
        raise HarnessError(f"Cannot write {path}: {error.strerror}. Mend that, then use --resume.") from error


def read(repository: Repository, kind: type[Record]) -> list[Record]:
    """Oldest first."""
    path, found = path_of(repository, kind), []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        try:
            value = json.loads(line)
            if isinstance(value, dict) and value.get("format") == FORMAT:
                found.append(msgspec.convert(value, kind))
        except (ValueError, msgspec.ValidationError):
            continue  # A torn line costs one attempt, which is made again.
    return found


class Dispatch:
    """Each running job holds a share of the cap that it cannot pass, so together they cannot pass the cap.

    A job that outgrows its share is made again alone, with all that is left. If that is too little, the
    work ends there.
    """

    def __init__(self, executor: Executor, width: int, cap: float | None) -> None:
        self._executor, self._width, self._cap = executor, width, cap
        # Each with whether it was given all that was left.
        self._running: dict[asyncio.Task[Attempt], tuple[Job, bool]] = {}
        self._waiting: deque[Job] = deque()
        self._losses: Counter[tuple[str, str, int]] = Counter()
        self._written_off = 0.0  # the shares of lost jobs, which may have been spent
        self.spent = 0.0  # as far as it is known
        self.capped = False

    async def run(self, jobs: Iterable[Job], done: Callable[[Attempt], None]) -> None:
        self._waiting.extend(jobs)
        try:
            while self._launch():
                finished, _ = await asyncio.wait(self._running, return_when=asyncio.FIRST_COMPLETED)
                for task in finished:
                    if attempt := self._collect(task, *self._running.pop(task)):
                        done(attempt)
        finally:
            for task in self._running:
                task.cancel()
            await asyncio.gather(*self._running, return_exceptions=True)

    def _launch(self) -> bool:
        while self._waiting and len(self._running) < self._width and not self.capped:
            sharers = min(self._width - len(self._running), len(self._waiting))
            job = self._waiting.popleft()
            if self._cap is not None:
                held = sum(other.allowance or 0.0 for other, _ in self._running.values())
                job = replace(
                    job, allowance=max(self._cap - self.spent - self._written_off - held, 0) / sharers
                )
            alone = sharers == 1 and not self._running
            self._running[asyncio.create_task(self._executor.attempt(job))] = job, alone
        return bool(self._running)

    def _collect(self, task: asyncio.Task[Attempt], job: Job, alone: bool) -> Attempt | None:
        try:
            attempt = task.result()
        except Lost as error:
            self._written_off += job.allowance or 0.0
            self._losses[key := (job.arm.label, job.case.name, job.repeat)] += 1
            if self._losses[key] >= _TRIES:
                return replace(Attempt.of(job), reason=str(error))
        else:
            self.spent += (attempt.usage.cost_usd or 0.0) + (attempt.judge_usage.cost_usd or 0.0)
            if attempt.outcome != "cut":
                return attempt
            self._width, self.capped = 1, alone
        self._waiting.appendleft(job)
        return None


@dataclass(frozen=True)
class Plan:
    cases: Sequence[Case]
    arms: Sequence[Arm]  # the first one's settings judge them all, so the base goes first
    repeats: int = 1
    jobs: int = 4
    max_cost: float | None = None  # for this call; what a resumed suite spent before does not count
    resume: bool = False  # use earlier results for the same tree, model, case and repeat
    workspace: Path | None = None  # its project is that of cases that name none; else the harness's is
    keep_summaries: bool = True  # for `results_by_commit`
    cap_name: str = "--max-cost"  # where the person set `max_cost`
    reusable: Callable[[Attempt], bool] | None = None  # without `resume`, the earlier results to use
    enough: Callable[[Sequence[Attempt]], bool] | None = None  # asked after each batch, and ends the suite
    announce: Callable[[Sequence[Job], int], None] | None = None  # gets what is due, and how many are not


@dataclass(frozen=True)
class SuiteResult:
    arms: tuple[Summary, ...]
    attempts: tuple[Attempt, ...]
    planned: int
    resumed: int
    capped: bool  # the cost cap ended it before every attempt was made
    spent_usd: float | None  # by this call, with judges, errors and attempts that were cut short
    warnings: tuple[str, ...] = ()

    def of(self, label: str) -> list[Attempt]:
        return [attempt for attempt in self.attempts if attempt.arm == label]

    @property
    def passed(self) -> bool:
        return not self.capped and all(attempt.outcome == "passed" for attempt in self.attempts)


Watcher = Callable[[int, int, Attempt | None], None]  # done, planned, and the attempt that just ended


async def run_suite(
    local: Local, plan: Plan, executor: Executor | None = None, watch: Watcher = lambda *_: None
) -> SuiteResult:
    """Arms take turns on each case, so that a provider's slow hour falls on all alike."""
    repository = local.repository
    if len({arm.label for arm in plan.arms}) < len(plan.arms):
        raise UsageError("A model cannot be compared with itself. Name each --model once.")
    models, warnings = await _models(local, plan)
    if executor is None or executor is local:
        await asyncio.to_thread(_require_sandbox, local, plan)
    jobs = await asyncio.to_thread(_jobs, repository, plan, models)
    attempts, due = await asyncio.to_thread(_resumed, repository, plan, jobs)
    resumed = len(attempts)
    if plan.announce and due:
        await asyncio.to_thread(plan.announce, due, resumed)

    def done(attempt: Attempt) -> None:
        attempt = replace(attempt, time=_now())
        append(repository, attempt)
        attempts.append(attempt)
        watch(len(attempts), len(jobs), attempt)

    watch(resumed, len(jobs), None)
    dispatch = Dispatch(executor or local, plan.jobs, plan.max_cost)
    for batch in _batches(plan, due):
        await dispatch.run(batch, done)
        if dispatch.capped or (plan.enough and await asyncio.to_thread(plan.enough, attempts)):
            break
    unpriced = any((each.usage + each.judge_usage).cost_usd is None for each in attempts[resumed:])
    attempts.sort(key=lambda attempt: (attempt.case, attempt.arm, attempt.repeat))
    now = _now()
    summaries = tuple(
        summarise(arm, models[arm], [each for each in attempts if each.arm == arm.label], now)
        for arm in plan.arms
    )
    for summary in summaries:
        if plan.keep_summaries and summary.pass_rate is not None:
            append(repository, summary)
    spent = None if unpriced else dispatch.spent
    return SuiteResult(summaries, tuple(attempts), len(jobs), resumed, dispatch.capped, spent, warnings)


def _now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")


def _batches(plan: Plan, due: list[Job]) -> list[list[Job]]:
    """Each ends before the next begins, or a look would see only the attempts that end soonest."""
    if plan.enough is None:
        return [due]
    place = {case.name: number // BATCH for number, case in enumerate(plan.cases)}
    return [list(jobs) for _, jobs in groupby(due, lambda job: (job.repeat, place[job.case.name]))]


async def _models(local: Local, plan: Plan) -> tuple[dict[Arm, str], tuple[str, ...]]:
    """Each arm's model by name. An untrusted or unreadable tree is refused here, before anything runs."""
    names, warnings = {}, []
    for arm in plan.arms:
        compiled = await asyncio.to_thread(compile_tree, local.repository, arm.tree)
        if not local.trusted:
            await asyncio.to_thread(trust.require, local.repository, compiled)
        name = arm.model or compiled.config.model
        # Where the model cannot be opened, each attempt says why, and a worker may yet have the key.
        with contextlib.suppress(ModelError):
            choice = ModelChoice(name, local.environ, arm.base_url, known=compiled.config.models)
            info = (await local.host.models.open(choice)).info
            name = name or info.name
            if plan.max_cost is not None and info.price is None:
                warnings.append(f"{plan.cap_name} cannot hold: {name} has no known price. Set its `price`.")
        names[arm] = " at ".join(filter(None, (name or "default", _shown(arm.base_url))))
    return names, tuple(dict.fromkeys(warnings))


def _require_sandbox(local: Local, plan: Plan) -> None:
    """Refused once, as bad usage, where every attempt would otherwise end as the same error."""
    for arm in plan.arms:
        settings = compile_tree(local.repository, arm.tree).config.sandbox
        sandbox.choose(TemplateSpec(local.repository.folder, local.environ, settings))


def _shown(url: str | None) -> str | None:
    """Without a password or a query, either of which may be a key."""
    return url and url.partition("://")[2].partition("?")[0].rpartition("@")[2]


def _jobs(repository: Repository, plan: Plan, models: dict[Arm, str]) -> list[Job]:
    here = Project.at(plan.workspace or repository.folder)
    cases = [_settled(repository, case, here) for case in plan.cases]
    jobs = []
    for repeat in range(plan.repeats):
        for number, case in enumerate(cases):
            first = (repeat + number) % len(plan.arms)
            order = (*plan.arms[first:], *plan.arms[:first])
            jobs += [Job(case, arm, plan.arms[0], models[arm], repeat) for arm in order]
    return jobs


def _settled(repository: Repository, case: Case, here: Project) -> Case:
    """With what depends on where the command runs filled in."""
    if (checkout := case.checkout) is None:
        return replace(case, project=_named(case, here))
    if checkout.repo == "." and not repository.git.resolve(f"{checkout.commit}^{{commit}}"):
        checkout = replace(checkout, repo=str(here.root))  # The harness is a repository of its own.
    local = repository.top / Path(checkout.repo).expanduser()
    project = _named(case, Project.at(local)) if local.is_dir() else case.project or normalise(checkout.repo)
    return replace(case, checkout=checkout, project=project)


def _named(case: Case, project: Project) -> str:
    name = case.project or project.name
    return project.lend_ids(name) if project.matches([name]) else name


def _resumed(repository: Repository, plan: Plan, jobs: list[Job]) -> tuple[list[Attempt], list[Job]]:
    """Each earlier result stands for one job at most, even where two arms are the same."""
    earlier = defaultdict(list)
    for attempt in read(repository, Attempt) if plan.resume or plan.reusable else ():
        if attempt.counts and (plan.reusable is None or plan.reusable(attempt)):
            earlier[attempt.key].append(attempt)
    kept, due = [], []
    for job in jobs:
        if found := earlier[Attempt.of(job).key]:
            kept.append(replace(found.pop(), arm=job.arm.label))
        else:
            due.append(job)
    return kept, due


def arms_at(
    repository: Repository,
    revision: str | None,
    models: Sequence[str | None] = (),
    base_url: str | None = None,
) -> list[Arm]:
    """An arm for each model, on the harness of a commit or, with no `revision`, the one on disk."""
    tree = trees.snapshot(repository) if revision is None else trees.tree_at(repository, revision)
    if not repository.unmade and CONFIG not in trees.files(repository, tree):
        raise UsageError(f"{revision} has no {repository.prefix}{CONFIG}. Name a later commit.")
    commit = repository.git.resolve(f"{repository.git.resolve(revision or 'HEAD')}^{{commit}}")
    other_cases = revision is None and uncommitted(repository.git, [f"{repository.prefix}evals"])
    if commit and (other_cases or trees.tree_at(repository, commit) != tree):
        commit = None
    theirs = [bool(model and model.startswith(others.PREFIX)) for model in models]

    def arm(model: str | None) -> Arm:
        """Where ours is compared with another agent, the address is for our model."""
        other = bool(model and model.startswith(others.PREFIX))
        unnamed = others.OURS if any(theirs) else revision or "current"
        url = None if other and not all(theirs) else base_url
        return Arm((model or unnamed).removeprefix(others.PREFIX), tree, model, url, commit)

    return [arm(model) for model in models or (None,)]
