"""When two arms have been compared enough: the verdict is already plain, or is now too unlikely to come.

The last look is the test of `statistics.sign_flip`. The bounds before it were chosen, with
`benchmarks/gate_power.py`, so that stopping early keeps that test's error rates and its power.
"""

import math
from collections.abc import Sequence
from statistics import fmean

from harness.proof.statistics import sign_flip

Results = tuple[Sequence[float], Sequence[float]]  # of one case: the base's and the head's
BATCH = 10  # cases between two looks
_PLAIN = 2.1  # standard errors at the end, and more before it, as in O'Brien and Fleming's test
_PLAIN_BY = 0.25  # the power of the share of information by which that bound is divided
_HOPELESS = 1.45  # the same, for the bound under which a difference is given up
_HOPELESS_BY = 2.5


def settled(cases: Sequence[Results], repeats: int) -> bool:
    """`cases` has every planned case, also those with no result yet. Each side would get `repeats`."""
    paired = [(base, head) for base, head in cases if base and head]
    differences = [fmean(head) - fmean(base) for base, head in paired]
    if not paired:
        return False
    # The share of the whole plan's information that is in hand.
    share = len(paired) ** 2 / sum(1 / len(b) + 1 / len(h) for b, h in paired) / (len(cases) * repeats / 2)
    # The larger of two spreads: between cases, and between attempts. Where the sides have unequal numbers
    # of attempts, the first alone would take a run of luck on easy cases for a difference.
    spread = max(sum(each**2 for each in differences), sum(_chance_variance(*pair) for pair in paired))
    distance = abs(sum(differences)) / math.sqrt(spread) if spread else 0.0
    if distance >= _PLAIN / share**_PLAIN_BY:
        return sign_flip(differences)[0] != "inconclusive"
    # No difference is given up before every case has been tried, and half of the information is in.
    return len(paired) == len(cases) and share > 0.49 and distance < _HOPELESS * share**_HOPELESS_BY


def _chance_variance(base: Sequence[float], head: Sequence[float]) -> float:
    """Of the difference between the sides' means, were the same results dealt to them at random."""
    values = [*base, *head]
    mean = fmean(values)
    return sum((value - mean) ** 2 for value in values) / (len(values) - 1) * (1 / len(base) + 1 / len(head))
