"""The search: measure the base, refine and merge while the budget lasts, then try the holdout."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from harness.errors import HarnessError, UsageError
from harness.git.commits import NO_HOOKS
from harness.ids import new_id
from harness.improve.edits.edit import Refused
from harness.improve.evals.case import Case
from harness.improve.evals.cases import load_cases
from harness.improve.evals.comparison import compare
from harness.improve.evolve import frontier
from harness.improve.evolve.commits import merge
from harness.improve.evolve.state import Budget, Candidate, Setup, State, bare, save, unfinished
from harness.improve.evolve.trials import Exhausted, Means, Stalled, Trials
from harness.repo import trees
from harness.repo.compile import compile_tree
from harness.repo.repository import Repository
from harness.repo.trust import Untrusted
from harness.text import count
from harness.trajectory.event import now


def begin(repository: Repository, setup: Setup, budget: Budget) -> State:
    """A search from HEAD. Nothing is saved until its first step."""
    if (head := repository.head()) is None:
        raise UsageError(f"{repository.top} has no commit to start from. Commit the harness first.")
    train, holdout = cases_at(repository, head)
    least = (2 * len(train) + 2 * len(holdout)) * setup.repeats
    if budget.max_attempts is not None and budget.max_attempts < least:
        raise UsageError(
            f"The base and one candidate take {least} attempts at these cases. Raise --max-attempts."
        )
    if budget.max_cost is None:
        budget = replace(
            budget, max_cost=compile_tree(repository, trees.tree_at(repository, head)).config.limits.cost
        )
    return State(
        id=new_id("v"), time=now(), setup=setup, budget=budget, candidates=[Candidate(0, commit=head)]
    )


def resumed(repository: Repository, setup: Mapping[str, Any], budget: Mapping[str, Any]) -> State:
    """The interrupted search, with the fields given again. Only its budget and refiner may change."""
    state = unfinished(repository)
    now_set = replace(state.setup, **setup)
    if (
        replace(now_set, base_url=bare(now_set.base_url), refine_model=state.setup.refine_model)
        != state.setup
    ):
        raise UsageError(
            f"The search {state.id} began with another model, server or --repeats, and its results would not "
            "compare. Leave those out, or start a new search."
        )
    if "…" in (now_set.base_url or ""):
        raise UsageError("The search's --base-url may hold a key, so it was not saved. Give it again.")
    state.setup, state.budget = now_set, replace(state.budget, **budget)
    return state


def cases_at(repository: Repository, commit: str) -> tuple[list[Case], list[Case]]:
    """The train and the holdout cases. They are the base's, so no candidate chooses its own."""
    found = load_cases(repository, commit)
    if errors := [str(problem) for problem in found.problems if problem.severity == "error"]:
        raise UsageError("\n".join(errors))
    if not (train := found.select(split="train")):
        raise UsageError("No train case is committed in evals/. Write one, or use `harness pin RUN`.")
    return train, found.select(split="holdout")


async def evolve(means: Means, state: State, resumed: bool = False) -> None:
    """Carry `state` as far as its branch and the holdout. Hold `state.alone` meanwhile."""
    train, holdout = await asyncio.to_thread(cases_at, means.local.repository, state.base)
    search = _Search(means, state, train, Trials(means, state, len(holdout), resumed))
    try:
        if not state.stopped:
            state.stopped = await search.explore()
            state.winner = frontier.winner(state.candidates).number
            save(means.local.repository, state)
        if state.winner:
            await search.conclude(state.candidates[state.winner], holdout)
    except Stalled as error:
        raise HarnessError(f"{str(error).rstrip('.')}. Mend that, then add --resume.") from error
    except Exhausted as error:
        part = "the holdout was tried" if state.stopped else "the base was measured"
        raise Exhausted(f"Before {part}, {error}. Raise it, and add --resume.") from error


class _Search:
    def __init__(self, means: Means, state: State, train: Sequence[Case], trials: Trials) -> None:
        self._means, self._state, self._train, self._trials = means, state, train, trials
        self._repository = means.local.repository

    async def explore(self) -> str:
        """Why it ended."""
        state, candidates = self._state, self._state.candidates
        if not (base := candidates[0]).kept:
            self._means.say(f"Measuring the base on {count(len(self._train), 'train case')}.")
            await self._trials.measure(base, self._train)
            self._decide(base, "")
        try:
            while True:
                if undecided := next((each for each in candidates if each.kept is None), None):
                    self._decide(undecided, await self._objection(undecided))
                elif merged := frontier.next_merge(candidates):
                    candidates.append(merged)
                elif not (planned := frontier.next_refinements(candidates, state.rounds)):
                    return "every train case passes"
                elif state.rounds >= state.budget.rounds:
                    return f"it has had its {count(state.rounds, 'round')}"
                else:
                    state.rounds += 1
                    candidates.extend(planned)
        except Exhausted as error:
            for each in (each for each in candidates if each.kept is None):
                self._decide(each, "the budget ran out")
            return str(error)

    async def conclude(self, winner: Candidate, holdout: Sequence[Case]) -> None:
        state, git = self._state, self._repository.git
        if not git.resolve(branch := f"refs/heads/{state.branch}"):
            git(*NO_HOOKS, "update-ref", branch, winner.commit or "", "")
        if holdout and state.holdout is None:
            self._means.say(
                f"Trying candidate {winner.number} and the base on {count(len(holdout), 'holdout case')}."
            )
            self._trials.reserved = 0
            report = await self._trials.attempt(
                [state.candidates[0], winner], holdout, self._trials.afford(0)
            )
            state.holdout = compare(report.of(report.arms[0].label), report.of(report.arms[1].label))
            save(self._repository, state)

    async def _objection(self, candidate: Candidate) -> str:
        """Why it is dropped, if it is. An error stops the search once, in case it is only an outage."""
        try:
            return await self._try(candidate)
        except Refused as error:
            return str(error)
        except Untrusted as error:
            return f"it is not trusted to {error.powers[0]}; --trust allows that"
        except Stalled as error:
            if candidate.stalled:
                return str(error)
            candidate.stalled = True
            save(self._repository, self._state)
            raise

    async def _try(self, candidate: Candidate) -> str:
        state, trials = self._state, self._trials
        parents = [state.candidates[number] for number in candidate.parents]
        if candidate.commit is None:
            await (self._refine(candidate) if candidate.cases else self._merge(candidate, *parents))
            save(self._repository, state)
        if candidate.commit is None:
            return "the refiner made no edit"
        if batch := candidate.cases:  # A lesson that does not help where it was learned is not worth more.
            await trials.measure(candidate, [case for case in self._train if case.name in batch])
            both = [candidate, *parents]
            if frontier.strength(candidate, both, batch) <= frontier.strength(parents[0], both, batch):
                return f"no better than its parent on {', '.join(batch)}"
        await trials.measure(candidate, self._train)
        candidate.kept = True
        useful = candidate in frontier.frontier(state.candidates) or candidate is frontier.winner(
            state.candidates
        )
        return "" if useful else "on no case does it add to the others"

    async def _refine(self, candidate: Candidate) -> None:
        self._means.say(f"Round {self._state.rounds}: refining from {', '.join(candidate.cases)}.")
        if edits := await self._trials.refine(candidate):
            candidate.edits = tuple(f"{e.header.action} {e.header.entry} ({e.header.summary})" for e in edits)
            candidate.commit = edits[-1].commit

    async def _merge(self, candidate: Candidate, one: Candidate, other: Candidate) -> None:
        repository, state = self._repository, self._state

        def make() -> str:
            sign = compile_tree(repository, trees.tree_at(repository, state.base)).config.sign
            message = f"Merge candidates {one.number} and {other.number} of {state.branch}\n"
            commit = merge(repository, one.commit or "", other.commit or "", message, sign)
            repository.git(*NO_HOOKS, "update-ref", state.ref(candidate), commit)
            return commit

        candidate.commit = await asyncio.to_thread(make)

    def _decide(self, candidate: Candidate, why: str) -> None:
        candidate.kept, candidate.why = not why, why
        save(self._repository, self._state)
        if why:
            self._repository.git(*NO_HOOKS, "update-ref", "-d", self._state.ref(candidate))
        if candidate.number:
            self._means.say(f"Candidate {candidate.number} is {f'dropped: {why}' if why else 'kept'}.")
