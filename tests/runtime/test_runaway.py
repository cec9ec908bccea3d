"""A run that would never end is ended. The model is scripted, and has no price."""

import pytest

from harness.runtime import ledger
from harness.runtime.policies import repairs
from tests.support.scripted import code


def endless(asked):
    return code(f"print({asked.turn})") if asked.turn < 30 else "Done."


@pytest.fixture
def low_limit(monkeypatch):
    monkeypatch.setattr(ledger, "UNPRICED_TOKENS", 12_000, raising=False)


@pytest.mark.parametrize("price", [None, {"input": 0, "output": 0}])
def test_a_token_limit_binds_where_cost_cannot(bench, model, low_limit, price):
    bench.configure(price=price)
    model.otherwise = endless
    result = bench.run()
    assert result.status == "limit"
    assert result.usage.tokens <= 12_000
    assert bench.resume(result.run).usage.tokens > result.usage.tokens


@pytest.mark.parametrize(
    ("settings", "flags"), [({"price": {"input": 1, "output": 1}}, {}), ({}, {"max_tokens": 10**6})]
)
def test_a_price_or_the_persons_own_limit_replaces_it(bench, model, low_limit, settings, flags):
    bench.configure(**settings)
    model.otherwise = endless
    assert bench.run(**flags).status == "done"


@pytest.mark.parametrize("cells", [["print(1)"], ["print(1)", "print(2)"]])
def test_a_loop_of_the_same_cells_is_stopped(bench, model, cells):
    model.otherwise = lambda asked: code(cells[asked.turn % len(cells)])
    assert "same code" in bench.run(max_turns=30).reason


def test_a_loop_is_stopped_though_its_output_varies(bench, model):
    model.otherwise = lambda asked: code("import time; print(time.time())")
    assert bench.run(max_turns=60).reason == "The model ran the same code 50 times."
    assert "write a loop" in model.requests[25].last


def test_a_cell_that_waits_may_be_repeated(bench, model, monkeypatch):
    monkeypatch.setattr(repairs, "_A_WAIT", 0, raising=False)
    model.otherwise = lambda asked: code("print('pending')") if asked.turn < 22 else "Done."
    assert bench.run().status == "done"
