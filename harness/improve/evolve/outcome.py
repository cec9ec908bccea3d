"""The end of a search: the gate's reading of its branch, and a report for whoever reviews it."""

import asyncio
from dataclasses import dataclass
from statistics import fmean

from harness.improve.evals.comparison import Comparison
from harness.improve.evolve.search import evolve
from harness.improve.evolve.state import Candidate, State, folder_of, save
from harness.improve.evolve.trials import Means
from harness.improve.gate import Report, gate, markdown
from harness.repo.storage import write_whole
from harness.runtime.request import RunRequest
from harness.text import count


@dataclass(frozen=True)
class Outcome:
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
    gate: Report | None = None
    report: str | None = None  # the path of a Markdown file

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


async def see_through(means: Means, state: State, resumed: bool = False) -> Outcome:
    """Search, then gate. Hold `state.alone` meanwhile."""
    local, repository = means.local, means.local.repository
    await evolve(means, state, resumed)
    cost = None if state.unpriced else state.cost_usd
    facts = (state.id, state.base, state.stopped, state.rounds, state.attempts, cost, tuple(state.candidates))
    outcome = Outcome(*facts)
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
        outcome = Outcome(*facts, state.winner, state.branch, winner.commit, state.holdout, report, str(path))
    state.finished = True
    save(repository, state)
    return outcome


def _summary(state: State, winner: Candidate) -> str:
    base = state.candidates[0]
    return (
        f"## {state.branch}\n\nThe best of {count(len(state.candidates) - 1, 'candidate')}, after "
        f"{count(state.attempts, 'attempt')}. On {count(len(base.results), 'train case')} the mean went "
        f"from {mean_of(base):.3g} to {mean_of(winner):.3g}. It was chosen for that, so that is no proof.\n\n"
        f"{holdout_line(state.holdout)}"
    )
