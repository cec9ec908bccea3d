"""The search: measure the base, refine and merge while the budget lasts, then try the holdout."""

import asyncio
import itertools
import random
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from harness.base.errors import HarnessError, UsageError
from harness.base.files import write_whole
from harness.base.ids import new_id
from harness.base.text import count
from harness.edits.edit import Refused
from harness.entries import trees
from harness.entries.cases import Case, load_cases
from harness.entries.compile import compile_tree
from harness.entries.repository import Repository
from harness.entries.trust import Untrusted
from harness.features.evolve.choosing import Choice, choose
from harness.features.evolve.state import (
    Budget,
    Candidate,
    Setup,
    State,
    folder_of,
    save,
    unfinished,
)
from harness.features.evolve.trials import Exhausted, Resources, Stalled, Trials, merge
from harness.git.refs import RefUpdate, update_refs
from harness.models.catalog import checked_url
from harness.proof.gate import GateReport, gate, markdown
from harness.proof.statistics import Comparison, compare
from harness.runtime.request import RunRequest
from harness.trajectory.event import now

_BATCH = 3  # cases that one refiner reads
_SIBLINGS = 2  # refinements of one parent in a round, which can then be merged


def strength(candidate: Candidate, among: Sequence[Candidate], cases: Iterable[str] = ()) -> float:
    """Its mean result, with each case scaled so that large scores do not outweigh the rest."""

    def scale(case: str) -> float:
        sizes = (abs(other.results[case].value) for other in (candidate, *among) if case in other.results)
        return max(sizes) or 1.0

    return round(fmean(candidate.results[case].value / scale(case) for case in cases or candidate.results), 9)


def frontier(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Those that are best on some case, but for any that another equals or beats on every case."""
    kept = [each for each in candidates if each.kept]

    def outdone(one: Candidate, other: Candidate) -> bool:
        gaps = [other.results[case].value - result.value for case, result in one.results.items()]
        return min(gaps) >= 0 and (max(gaps) > 0 or other.number < one.number)

    return [one for one in kept if _wins(one, kept) and not any(outdone(one, other) for other in kept)]


def best_of(candidates: Sequence[Candidate]) -> Candidate:
    """Of equals, the earliest: an edit must earn its place."""
    kept = [each for each in candidates if each.kept]
    return max(kept, key=lambda each: strength(each, kept))


def next_merge(candidates: Sequence[Candidate]) -> Candidate | None:
    tried = {each.parents for each in candidates}
    for one, other in itertools.combinations(frontier(candidates), 2):
        if (one.number, other.number) not in tried and one.number not in _lineage(other, candidates):
            return Candidate(len(candidates), (one.number, other.number))
    return None


def next_refinements(candidates: Sequence[Candidate], seed: int) -> list[Candidate]:
    """A parent is drawn by how many cases it is best on. The cases that were tried least go first."""
    best, chance = frontier(candidates), random.Random(seed)
    if not (able := [each for each in best if any(result.lacking for result in each.results.values())]):
        return []
    [parent] = chance.choices(able, [_wins(each, best) for each in able])
    tried = Counter(case for each in candidates for case in each.cases)
    lacking = sorted(case for case, result in parent.results.items() if result.lacking)
    chance.shuffle(lacking)
    due = sorted(lacking, key=lambda case: tried[case])[: _BATCH * _SIBLINGS]
    batches = [tuple(sorted(due[first::_SIBLINGS])) for first in range(min(_SIBLINGS, len(due)))]
    return [Candidate(len(candidates) + n, (parent.number,), batch) for n, batch in enumerate(batches)]


def _wins(candidate: Candidate, among: Sequence[Candidate]) -> int:
    return sum(
        result.value >= max(other.results[case].value for other in among)
        for case, result in candidate.results.items()
    )


def _lineage(candidate: Candidate, candidates: Sequence[Candidate]) -> set[int]:
    found = {candidate.number}
    for each in reversed(candidates):
        found.update(each.parents if each.number in found else ())
    return found


def begin(repository: Repository, setup: Setup, budget: Budget) -> State:
    """A search from HEAD. Nothing is saved until its first step."""
    if (head := repository.head()) is None:
        raise UsageError(f"{repository.top} has no commit to start from. Commit the harness first.")
    if setup.base_url:
        checked_url(setup.base_url)  # It is saved, so one that holds a key is refused first.
    train, holdout = cases_at(repository, head)
    least = (2 * len(train) + 2 * len(holdout)) * setup.repeats
    least += len(setup.also) * (2 * len(train) + len(holdout)) * setup.repeats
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
    if replace(now_set, refine_model=state.setup.refine_model) != state.setup:
        raise UsageError(
            f"The search {state.id} began with another model, server, --try or --repeats, and its results "
            "would not compare. Leave those out, or start a new search."
        )
    state.setup, state.budget = now_set, replace(state.budget, **budget)
    return state


def cases_at(repository: Repository, commit: str) -> tuple[list[Case], list[Case]]:
    """The train and the holdout cases. They are the base's, so no candidate chooses its own."""
    found = load_cases(repository, commit).whole()
    if not (train := found.select(split="train")):
        raise UsageError("No train case is committed in evals/. Write one, or use `harness pin RUN`.")
    return train, found.select(split="holdout")


async def evolve(resources: Resources, state: State, resumed: bool = False) -> Choice | None:
    """Carry `state` as far as its branch and the holdout. Hold `search_lock` meanwhile."""
    train, holdout = await asyncio.to_thread(cases_at, resources.local.repository, state.base)
    trials = Trials(resources, state, len(holdout), resumed)
    trials.reserved += len(state.setup.also) * (2 * len(train) + len(holdout)) * state.setup.repeats
    search = _Search(resources, state, train, trials)
    try:
        if not state.stopped:
            state.stopped = await search.explore()
            state.winner = best_of(state.candidates).number
            save(resources.local.repository, state)
        if state.winner:
            await search.conclude(state.candidates[state.winner], holdout)
        if state.setup.also:
            resources.say(f"Trying {', '.join(state.setup.also)}.")
            return await choose(resources.local.repository, state, trials, train, holdout)
        return None
    except Stalled as error:
        raise HarnessError(f"{str(error).rstrip('.')}. Mend that, then add --resume.") from error
    except Exhausted as error:
        part = "the holdout was tried" if state.stopped else "the base was measured"
        raise Exhausted(f"Before {part}, {error}. Raise it, and add --resume.") from error


class _Search:
    def __init__(self, resources: Resources, state: State, train: Sequence[Case], trials: Trials) -> None:
        self._resources, self._state, self._train, self._trials = resources, state, train, trials
        self._repository = resources.local.repository

    async def explore(self) -> str:
        """Why it ended."""
        state, candidates = self._state, self._state.candidates
        if not (base := candidates[0]).kept:
            self._resources.say(f"Measuring the base on {count(len(self._train), 'train case')}.")
            await self._trials.measure(base, self._train)
            self._decide(base, "")
        try:
            while True:
                if undecided := next((each for each in candidates if each.kept is None), None):
                    self._decide(undecided, await self._objection(undecided))
                elif merged := next_merge(candidates):
                    candidates.append(merged)
                elif not (planned := next_refinements(candidates, state.rounds)):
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
            update_refs(git, RefUpdate(branch, winner.commit, ""))
        if holdout and state.holdout is None:
            self._resources.say(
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
            if strength(candidate, both, batch) <= strength(parents[0], both, batch):
                return f"no better than its parent on {', '.join(batch)}"
        await trials.measure(candidate, self._train)
        candidate.kept = True
        useful = candidate in frontier(state.candidates) or candidate is best_of(state.candidates)
        return "" if useful else "on no case does it add to the others"

    async def _refine(self, candidate: Candidate) -> None:
        self._resources.say(f"Round {self._state.rounds}: refining from {', '.join(candidate.cases)}.")
        if edits := await self._trials.refine(candidate):
            candidate.edits = tuple(f"{e.header.action} {e.header.entry} ({e.header.summary})" for e in edits)
            candidate.commit = edits[-1].commit

    async def _merge(self, candidate: Candidate, one: Candidate, other: Candidate) -> None:
        repository, state = self._repository, self._state

        def make() -> str:
            sign = compile_tree(repository, trees.tree_at(repository, state.base)).config.sign
            message = f"Merge candidates {one.number} and {other.number} of {state.branch}\n"
            commit = merge(repository, one.commit or "", other.commit or "", message, sign)
            update_refs(repository.git, RefUpdate(state.ref(candidate), commit))
            return commit

        candidate.commit = await asyncio.to_thread(make)

    def _decide(self, candidate: Candidate, why: str) -> None:
        candidate.kept, candidate.why = not why, why
        save(self._repository, self._state)
        if why:
            update_refs(self._repository.git, RefUpdate(self._state.ref(candidate), None))
        if candidate.number:
            self._resources.say(f"Candidate {candidate.number} is {f'dropped: {why}' if why else 'kept'}.")


@dataclass(frozen=True)
class Evolution:
    id: str
    base: str
    stopped: str
    rounds: int
    attempts: int
    cost_usd: float | None
    candidates: tuple[Candidate, ...]
    winner: int | None = None  # this and the rest are None if no candidate beat the base
    branch: str | None = None
    commit: str | None = None
    holdout: Comparison | None = None
    gate: GateReport | None = None
    report: str | None = None  # the path of a Markdown file
    models: Choice | None = None  # if the person listed any

    @property
    def sound(self) -> bool:
        """A live level that `gate.require` demands is left to whoever gates the branch."""
        errors = [error for error in self.gate.errors if error.check != "require"] if self.gate else []
        return not errors and not (self.holdout and self.holdout.verdict == "worse")


def mean_of(candidate: Candidate) -> float:
    return fmean(result.value for result in candidate.results.values())


def holdout_line(holdout: Comparison | None) -> str:
    if holdout is None:
        return "There is no holdout case, so nothing shows that it does better on unseen cases."
    return f"On the holdout, which was tried once, it is {holdout}"


async def evolve_and_gate(resources: Resources, state: State, resumed: bool = False) -> Evolution:
    """Search, then gate. Hold `search_lock` meanwhile."""
    local, repository = resources.local, resources.local.repository
    choice = await evolve(resources, state, resumed)
    cost = None if state.unpriced else state.cost_usd
    facts = (state.id, state.base, state.stopped, state.rounds, state.attempts, cost, tuple(state.candidates))
    outcome = Evolution(*facts)
    if state.winner:
        winner, path = state.candidates[state.winner], folder_of(repository) / f"{state.id}.md"
        request = RunRequest(
            str(repository.folder), state.setup.workspace, dict(local.environ), trust=local.trusted
        )
        # Not live: that would try the holdout again, and count the train cases as proof.
        report = await gate(local.host, request, base=state.base, head=winner.commit, level="replay")
        await asyncio.to_thread(
            write_whole, path, f"{_summary(state, winner)}\n\n{markdown(report)}".encode()
        )
        outcome = Evolution(
            *facts, state.winner, state.branch, winner.commit, state.holdout, report, str(path)
        )
    state.finished = True
    save(repository, state)
    return replace(outcome, models=choice)


def _summary(state: State, winner: Candidate) -> str:
    base = state.candidates[0]
    return (
        f"## {state.branch}\n\nThe best of {count(len(state.candidates) - 1, 'candidate')}, after "
        f"{count(state.attempts, 'attempt')}. On {count(len(base.results), 'train case')} the mean went "
        f"from {mean_of(base):.3g} to {mean_of(winner):.3g}. It was chosen for that, so that is no proof.\n\n"
        f"{holdout_line(state.holdout)}"
    )
