"""Spending a search's budget: on attempts, and on candidates' commits, which leave the checkout alone."""

import asyncio
import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import msgspec

from harness.base.conversation import Usage
from harness.base.errors import HarnessError
from harness.edits.adoption import FOR_A_PERSON, Decision
from harness.edits.edit import BRANCHES, Citation, Draft, Edit, Objection, Refused
from harness.edits.judge import objection_to
from harness.edits.live import Scope, event_of
from harness.edits.making import commit_edit
from harness.edits.preparing import Author, Prepared, prepare_edit
from harness.edits.refiner import Assignment, RefinerEdits, start_refiner
from harness.edits.small_refiner import MOST
from harness.edits.subject import Subject
from harness.entries import trees
from harness.entries.cases import Case
from harness.entries.names import root_of
from harness.entries.project import Project
from harness.entries.repository import Repository
from harness.features.evolve.state import Candidate, Result, State, save
from harness.git.commits import whole, write_commit
from harness.git.history import log
from harness.git.objects import merged_tree
from harness.git.refs import RefUpdate, update_refs
from harness.proof.attempt import Local
from harness.proof.contrast import with_passing_attempts
from harness.proof.jobs import Arm, Attempt, Executor
from harness.proof.statistics import by_case, scores
from harness.proof.suite import Plan, SuiteResult, run_suite
from harness.runtime.request import RunRequest
from harness.runtime.run import Run
from harness.trajectory.events import Remarked
from harness.trajectory.store import Store

_MARGIN = 1.5  # on what the holdout is expected to cost
_TRIED = 20  # dropped candidates that a refiner is told of


@dataclasses.dataclass(frozen=True)
class _AtCommit(Repository):
    """The repository as it would be with this commit checked out."""

    commit: str = ""

    def head(self) -> str:
        return self.commit


class CandidateEdits(RefinerEdits):
    """Edits stacked on `tip`, under `ref`. They are not pending, so no `adopt` policy sees them."""

    def __init__(self, scope: Scope, assignment: Assignment, ref: str, tip: str, made: list[Edit]) -> None:
        super().__init__(scope, assignment)
        self._ref, self._tip, self._edits = ref, tip, made

    async def restore(self, runs: Iterable[str], made: Iterable[str]) -> None:
        """A candidate holds no edit that waits for review."""

    async def catch_up(self) -> None:
        """Nobody decides on these edits while they are made."""

    async def carry_out(self, run: Run, draft: Draft, citation: Citation) -> Decision:
        setup, compiled = self._family.setup, self._family.view.compiled
        if len(self._edits) >= MOST:
            raise Refused(f"A refinement makes at most {MOST} edits. Finish now.")
        at_tip = _AtCommit(**vars(setup.repository), commit=self._tip)
        author = Author(at_tip, compiled, setup.environ, self.project, (), setup.config, setup.redactor)
        prepared = await asyncio.to_thread(prepare_edit, author, draft)
        if prepared.needs_person not in (None, "code"):
            raise Refused(f"A candidate runs before review, and {FOR_A_PERSON[prepared.needs_person or '']}.")
        objection = await objection_to(run, prepared)
        # Not in a thread: an interrupt must not fall between the commit and the move of its ref.
        edit = self._stack(author, prepared, citation, objection)
        if objection:
            run.remark(f"{edit.id} was rejected. {edit.verdict}", warning=True)
            raise Refused(f"The edit was rejected, and is not in use. {objection.reason}")
        run.record(msgspec.structs.replace(event_of(edit), branch=self._ref, state="candidate"))
        await self.use([edit])
        return Decision(edit, "It will be measured on the cases.")

    def _stack(
        self, author: Author, prepared: Prepared, cited: Citation, objection: Objection | None
    ) -> Edit:
        edit = commit_edit(author, prepared, cited, objection)
        if objection is None:
            moves = RefUpdate(self._ref, edit.commit), RefUpdate(BRANCHES + edit.id, None)
            update_refs(author.repository.git, *moves)
            self._tip = edit.commit
            self._edits.append(edit)
        return edit


def merge(repository: Repository, one: str, other: str, message: str, sign: bool) -> str:
    """Raises `Refused` if both changed one entry: the result would be a text that no judge has read."""
    git = repository.git
    if both := _changed(repository, one, other) & _changed(repository, other, one):
        raise Refused(f"both changed {min(both)}")
    if (tree := merged_tree(git, one, other)) is None:
        raise Refused("their files conflict")
    return write_commit(git, one, whole(tree), message, sign=sign, merged=other)


def _changed(repository: Repository, tip: str, other: str) -> set[str]:
    """The entries that commits of `tip` changed, and that `other` lacks those commits of."""
    commits = log(repository.git, [f"{other}..{tip}"], files=True, merges=False)
    paths = {repository.inner(name) for commit in commits for name in commit.files}
    return {root_of(path) for path in paths}


class Exhausted(HarnessError):
    """The budget does not cover the next step."""


class Stalled(HarnessError):
    """An error, from which nothing was learned about the candidate."""


@dataclass(frozen=True)
class Resources:
    """What one command brings to a search."""

    local: Local
    executor: Executor
    jobs: int = 4
    say: Callable[[str], None] = lambda _: None
    warn: Callable[[str], None] = lambda _: None


class Trials:
    def __init__(self, resources: Resources, state: State, holdout: int, resumed: bool) -> None:
        self._resources, self._state, self._resumed = resources, state, resumed
        self._repository, self._warn = resources.local.repository, functools.cache(resources.warn)
        self.reserved = 2 * holdout * state.setup.repeats  # attempts kept back for the holdout

    def afford(self, cases: int) -> float | None:
        """The dollars that are free, if this many more cases can be tried."""
        state, budget = self._state, self._state.budget
        wanted = state.attempts + cases * state.setup.repeats + self.reserved
        if budget.max_attempts is not None and wanted > budget.max_attempts:
            raise Exhausted(f"the next step would pass --max-attempts {budget.max_attempts}")
        if budget.max_cost is None:
            return None
        held = _MARGIN * self.reserved * state.cost_usd / max(state.attempts, 1)
        if (free := budget.max_cost - state.cost_usd - held) <= 0:
            raise Exhausted(f"the next step would pass --max-cost {budget.max_cost:g}")
        return free

    async def attempt(
        self, candidates: Sequence[Candidate], cases: Sequence[Case], free: float | None
    ) -> SuiteResult:
        arms = [await asyncio.to_thread(self._arm, candidate) for candidate in candidates]
        return await self._run(arms, cases, free, self._resumed)

    async def attempt_on(self, model: str | None, candidate: Candidate, cases: Sequence[Case]) -> SuiteResult:
        """On another model, or for None the search's own. What this search has measured is used again."""
        arm = await asyncio.to_thread(self._arm, candidate)
        if model:
            arm = replace(arm, label=f"{arm.label} on {model}", model=model, base_url=None)
        return await self._run(
            [arm],
            cases,
            self.afford(0 if arm.model == self._state.setup.model else len(cases)),
            False,
            self._is_own,
        )

    def _is_own(self, attempt: Attempt) -> bool:
        return attempt.time[:19] >= self._state.time[:19]  # Both are in UTC, to the second.

    async def _run(
        self,
        arms: Sequence[Arm],
        cases: Sequence[Case],
        free: float | None,
        resume: bool,
        reusable: Callable[[Attempt], bool] | None = None,
    ) -> SuiteResult:
        resources, state, counted = self._resources, self._state, Usage()

        def watch(done: int, planned: int, attempt: Attempt | None) -> None:
            nonlocal counted
            if attempt:
                state.attempts += attempt.counts
                counted += (usage := attempt.usage + attempt.judge_usage)
                self._charge(usage.cost_usd)

        setup = state.setup
        plan = Plan(cases, arms, setup.repeats, resources.jobs, free, resume, Path(setup.workspace), False)
        report = await run_suite(resources.local, replace(plan, reusable=reusable), resources.executor, watch)
        cut_short = max((report.spent_usd or 0) - (counted.cost_usd or 0), 0)  # `watch` never sees those
        self._charge(cut_short)
        for warning in report.warnings:
            self._warn(warning)
        if report.capped:
            raise Exhausted(f"the next step would pass --max-cost {state.budget.max_cost:g}")
        if failed := next((each for each in report.attempts if not each.counts), None):
            raise Stalled(f"The case {failed.case} met an error: {failed.reason}")
        return report

    async def measure(self, candidate: Candidate, cases: Sequence[Case]) -> None:
        if due := [case for case in cases if case.name not in candidate.results]:
            report = await self.attempt([candidate], due, self.afford(len(due)))
            candidate.results |= {name: _result(group) for name, group in by_case(report.attempts).items()}
            save(self._repository, self._state)

    async def refine(self, candidate: Candidate) -> list[Edit]:
        """The edits that a refiner stacked on the candidate's parent."""
        local, state = self._resources.local, self._state
        parent, store = state.candidates[candidate.parents[0]], Store(self._repository.runs)
        free = self.afford(len(parent.results))
        if (subject := await asyncio.to_thread(self._subject, store, parent, candidate.cases)) is None:
            return []
        request = RunRequest(
            str(self._repository.folder),
            state.setup.workspace,
            dict(local.environ),
            trust=local.trusted,
            model=state.setup.refine_model,
            max_cost=free,
            tree=self._arm(parent).tree,
        )
        made: list[Edit] = []
        editing = functools.partial(
            CandidateEdits, ref=state.ref(candidate), tip=parent.commit or "", made=made
        )
        run = await start_refiner(local.host, request, subject, editing=editing)
        try:
            self._pass_on_warnings(store, run.id)  # Before its first request: one is about where that goes.
            await run.idle()
        finally:
            self._charge(run.account.usage.cost_usd)
            await local.host.release(run.family)
        self._pass_on_warnings(store, run.id)
        if not made and (result := run.result()).status not in ("done", "limit"):
            raise Stalled(f"The refiner, {run.id}, ended as {result.status}: {result.reason}")
        return made

    def _subject(self, store: Store, parent: Candidate, cases: Sequence[str]) -> Subject | None:
        results = {case: parent.results[case] for case in cases}
        runs = [r.run for r in results.values() if r.run and store.path(r.run).exists()]
        if not runs:
            return None
        subject = with_passing_attempts(self._repository, *runs)
        here = Project.at(Path(self._state.setup.workspace))
        # An attempt's folder is gone, and only bore the project's name.
        records = (
            replace(r, project=here) if r.project and here.matches([r.project.name]) else r
            for r in subject.records
        )
        dropped = [each for each in self._state.candidates if each.kept is False and each.edits]
        notes = {
            **subject.notes,
            "The attempts": [
                f"{r.run}: the case {case}, with the result {r.value:g}" for case, r in results.items()
            ],
            "Edits that were tried": [f"{'; '.join(c.edits)}: {c.why}" for c in dropped[::-1][:_TRIED]],
        }
        return replace(subject, records=tuple(records), notes=notes)

    def _arm(self, candidate: Candidate) -> Arm:
        label = f"candidate {candidate.number}" if candidate.number else "base"
        commit = candidate.commit or ""
        tree = trees.tree_at(self._repository, commit)
        return Arm(label, tree, self._state.setup.model, self._state.setup.base_url, commit)

    def _charge(self, cost: float | None) -> None:
        self._state.cost_usd += cost or 0.0
        self._state.unpriced |= cost is None
        save(self._repository, self._state)

    def _pass_on_warnings(self, store: Store, run: str) -> None:
        for event in store.events(run):
            # A run's advice on a model with no price names a flag that a search does not have.
            if isinstance(event, Remarked) and event.warning:
                self._warn(event.text.replace("--max-tokens", "--rounds"))


def _result(attempts: list[Attempt]) -> Result:
    values = scores(attempts) or [float(attempt.outcome == "passed") for attempt in attempts]
    worst = attempts[values.index(min(values))]
    return Result(fmean(values), worst.scored or worst.outcome == "failed", worst.run)
