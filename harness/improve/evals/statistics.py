"""Intervals and the paired sign-flip test. The unit is the case, since its repeats are not independent."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from statistics import fmean, stdev, variance
from typing import Literal

Verdict = Literal["better", "worse", "inconclusive"]

ALPHA = 0.05  # in each direction
FEWEST_CASES = 5  # with four, even a clean sweep comes by chance once in 16 times
_GRID = 720_720 * 10**6  # whole numbers keep ties exact; this divides by any repeat count up to 16
_MOST_SUMS = 50_000
_DRAWS = 20_000
_Z_95, _Z_ALPHA, _Z_POWER = 1.96, 1.645, 0.842


def rate_interval(rates: Sequence[float], attempts: int) -> tuple[float, float]:
    """Wilson's 95% interval for the mean of the cases' pass rates.

    Its sample size lies between the number of cases and of attempts, by how far repeats disagree.
    """
    mean, cases = fmean(rates), len(rates)
    spread = variance(rates) / cases if cases > 1 else 0.0
    size = (
        min(max(mean * (1 - mean) / spread, cases), attempts) if spread else cases if cases > 1 else attempts
    )
    pull = _Z_95**2 / size
    middle, half = mean + pull / 2, _Z_95 * math.sqrt(mean * (1 - mean) / size + pull / (4 * size))
    return max((middle - half) / (1 + pull), 0.0), min((middle + half) / (1 + pull), 1.0)


def sign_flip(differences: Sequence[float], seed: int = 0) -> tuple[Verdict, float]:
    """The verdict, and the one-sided p-value in the direction of the change."""
    subsets = _subsets(differences, seed, sized=False)
    total = subsets.total()
    # Flipping a subset gives a sum at least as high as the one seen just when the subset's is at most 0.
    up = sum(ways for (_, amount), ways in subsets.items() if amount <= 0) / total
    down = sum(ways for (_, amount), ways in subsets.items() if amount >= 0) / total
    return "better" if up <= ALPHA else "worse" if down <= ALPHA else "inconclusive", min(up, down)


def difference_interval(differences: Sequence[float], seed: int = 0) -> tuple[float, float] | None:
    """The 90% interval of shifts that the test would not reject, or None if it could reject none."""
    subsets = _subsets(differences, seed, sized=True)
    allowed = subsets.total() // round(1 / ALPHA) - subsets.pop((0, 0), 0)
    if allowed < 0:
        return None
    means = sorted((amount / size / _GRID, ways) for (size, amount), ways in subsets.items())

    def edge(ordered: list[tuple[float, int]]) -> float:
        passed = 0
        return next(mean for mean, ways in ordered if (passed := passed + ways) > allowed)

    return edge(means), edge(means[::-1])


def cases_needed(differences: Sequence[float], least_effect: float, usual_spread: float) -> int | None:
    """About how many cases would show the difference seen (or `least_effect`, if more) four times in five.

    None if there are that many already.
    """
    count = len(differences)
    spread = stdev(differences) if count > 1 else 0.0
    if count < FEWEST_CASES:
        spread = max(spread, usual_spread)
    effect = max(abs(fmean(differences)) if count else 0.0, least_effect)
    needed = max(math.ceil(((_Z_ALPHA + _Z_POWER) * spread / effect) ** 2), FEWEST_CASES)
    if (changed := sum(map(bool, differences))) and abs(fmean(differences)) >= least_effect:
        needed = max(needed, math.ceil(count * FEWEST_CASES / changed))
    return needed if needed > count else None


def _subsets(differences: Sequence[float], seed: int, sized: bool) -> Counter[tuple[int, int]]:
    """How many subsets have each size and sum: all of them where the sums are few, else a seeded sample."""
    steps = [round(difference * _GRID) for difference in differences]
    found = Counter({(0, 0): 1})
    for step in steps:
        found.update({(size + sized, amount + step): ways for (size, amount), ways in found.items()})
        if len(found) > _MOST_SUMS:
            break
    else:
        return found
    chance, found = random.Random(seed), Counter({(0, 0): 1})
    for _ in range(_DRAWS):
        chosen = [step for step in steps if chance.getrandbits(1)]
        found[len(chosen) * sized, sum(chosen)] += 1
    return found
