import itertools
import random
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.base.conversation import Usage
from harness.proof.jobs import Arm, Attempt, Finding
from harness.proof.statistics import compare, difference_interval, rate_interval, sign_flip, summarise


def attempts(outcomes, **fields):
    return [
        Attempt(f"c{n}", "d", "train", "a", "t", "m", 0, each, **fields) for n, each in enumerate(outcomes)
    ]


@given(st.lists(st.integers(-3, 3), max_size=9))
def test_the_test_agrees_with_flipping_every_sign_and_with_its_interval(steps):
    sums = [sum(flipped) for flipped in itertools.product(*((step, -step) for step in steps))]
    tails = sum(s >= sum(steps) for s in sums), sum(s <= sum(steps) for s in sums)
    differences = [step / 3 for step in steps]
    verdict, p_value = sign_flip(differences)
    assert p_value == min(tails) / len(sums)
    low, high = difference_interval(differences) or (-1, 1)
    assert verdict == ("better" if low > 0 else "worse" if high < 0 else "inconclusive")


def test_many_distinct_scores_are_sampled_from_the_seed():
    chance = random.Random(1)
    differences = [chance.gauss(0.1, 1) for _ in range(40)]
    assert sign_flip(differences) == sign_flip(differences) != sign_flip(differences, seed=1)
    assert sign_flip([difference + 1 for difference in differences])[0] == "better"


def test_five_cases_can_tell_and_four_cannot():
    base, head = (
        attempts(["failed"] * 5, usage=Usage(10, 0, 0, 1.0)),
        attempts(["passed"] * 5, usage=Usage(4)),
    )
    found = compare(base, head)
    assert (found.verdict, found.interval, found.tokens_change, found.cost_change) == (
        "better",
        (1, 1),
        -6,
        -1,
    )
    assert compare(head, base).verdict == "worse"
    few = compare(base, [*head[:4], replace(head[4], outcome="error")])
    assert (few.verdict, few.cases, few.interval, few.cases_needed) == ("inconclusive", 4, None, 5)
    assert compare([], head).difference is None


def test_scores_are_compared_where_every_case_has_one_and_a_crash_never_helps():
    base = attempts(["passed"] * 6, scored=True, score=-5.0)
    assert compare(base, attempts(["passed"] * 6, scored=True, score=-3.0)).difference == 2
    assert compare(base, attempts(["failed"] * 6, scored=True)).difference == 0
    wrong = attempts(["failed"] * 6, scored=True, score=9.0, findings=(Finding("equals", "4", False),))
    assert compare(base, wrong).difference == 0
    repeats = [replace(base[0], score=score) for score in (2.0, None, 7.0)]
    summary = summarise(Arm("a", "t"), "m", repeats, "")
    assert (summary.mean_score, summary.best_score) == (3, 7)


def test_repeats_that_only_agree_do_not_narrow_the_interval():
    rates = [1.0] * 8 + [0.0] * 2
    assert rate_interval(rates, 100) == rate_interval(rates, 10) == pytest.approx((0.490, 0.943), abs=1e-3)
