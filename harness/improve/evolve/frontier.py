"""Choosing among candidates, by their results on the train cases and nothing else."""

import itertools
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean

from harness.improve.evolve.state import Candidate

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


def winner(candidates: Sequence[Candidate]) -> Candidate:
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
