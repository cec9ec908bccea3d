import pytest

from benchmarks.gate_power import WAYS, simulate
from harness.proof.sequential import settled


def test_nothing_is_given_up_before_every_case_has_been_tried():
    same, untried = ([1, 1, 1], [1]), ([1, 1, 1], [])
    assert not settled([same] * 39 + [untried], 3)
    assert settled([same] * 40, 3)


def test_luck_on_easy_cases_is_not_taken_for_a_difference():
    assert not settled([([1, 1, 0], [1])] * 6 + [([1, 1, 1], [])] * 4, 3)


@pytest.mark.parametrize(("shift", "least", "most"), [(0.0, 0, 12), (-0.2, 132, 150)])
def test_with_the_base_reused_a_third_of_the_attempts_finds_as_much(shift, least, most):
    verdicts, attempts = simulate(shift, cases=40, repeats=3, trials=150, seed=0)[WAYS[1]]
    assert least <= verdicts["worse"] <= most
    assert attempts <= 240 / 3
