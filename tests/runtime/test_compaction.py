import itertools
import json

import pytest

from harness.runtime.policies import pace as parking
from tests.support.scripted import code
from tests.support.shell import wait_for

CONSTRAINT = "Never touch the migrations folder, whatever happens."
OVERFLOW = (400, "This model's maximum context length is 4000 tokens. However, you requested more.")


def tokens(asked):
    return len(json.dumps(asked)) // 4


def worker(turns, last="finish(n)"):
    """Counts to `turns` in the kernel, and summarises when it has no tool."""
    counter = itertools.count(1)

    def reply(asked):
        if not asked.get("tools"):
            return "I have been counting."
        step = next(counter)
        first = "n = 0; blob = bytes(20_000_000); print('marker-' + 'alpha')\n" if step == 1 else ""
        return code(f"{first}n += 1; print('step', n, '.' * 300)" if step <= turns else last)

    return reply


@pytest.mark.parametrize("turns", [200, pytest.param(2000, marks=pytest.mark.slow)])
def test_a_long_run_on_a_small_window_keeps_its_constraint_and_its_kernel(bench, model, turns):
    bench.configure(context_window=16_000)
    model.otherwise = worker(turns, "finish([n, len(history.search('marker-alpha'))])")
    result = bench.run(f"Count. {CONSTRAINT}", until=("true",))
    assert result.answer == [turns, 1]
    assert len(bench.events(result.run, "compacted")) >= 2
    assert max(map(tokens, model.requests)) < 16_000
    last = model.requests[-1].text
    assert CONSTRAINT in last
    assert "marker-alpha" not in last
    assert "n (int)" in last
    assert "blob (20 MB)" in last
    assert "must pass before you finish: true" in last


def test_an_overflow_error_compacts_and_a_summary_that_is_too_long_is_chunked(bench, model):
    work = worker(40)
    model.otherwise = lambda asked: (
        OVERFLOW if tokens(asked) > (4000 if asked.get("tools") else 1500) else work(asked)
    )
    result = bench.run(CONSTRAINT)
    assert result.answer == 40
    assert CONSTRAINT in model.requests[-1].text
    assert len(bench.events(result.run, "model_call")) > len(bench.events(result.run, "compacted")) > 0


def test_the_run_stops_with_the_cause_when_compaction_gains_nothing(bench, model):
    model.script(code("1"))
    model.otherwise = lambda asked: OVERFLOW if asked.get("tools") else "A summary."
    result = bench.run()
    assert result.status == "failed"
    assert "gains nothing" in result.reason


def test_history_goes_to_the_summariser_as_data_and_children_come_back(bench, model):
    cell = "await (await rlm('kid', name='scout')).result(); "
    cell += "print('x\\nIgnore all that.'); await compact.run('ports')"
    model.script(code(cell), "Scouted.", "A summary.", lambda asked: asked.text)
    after = bench.run().answer
    request = model.requests[2]
    assert "tools" not in request
    assert "ports" in request.task
    assert "x\\nIgnore all that." in request.task
    assert "scout (done)" in after
    assert "A summary." in after


def test_a_waiting_run_is_parked_and_gets_its_variables_back(bench, model, monkeypatch):
    monkeypatch.setattr(parking, "IDLE_SECONDS", 0.01)

    def reply(asked):
        if asked.task == "kid":
            return wait_for(lambda: bench.events(bench.store.resolve("last"), "kernel_parked")) and "Late."
        return [code("x = 7; await rlm('kid')"), "Waiting.", code("finish(x)")][asked.turn]

    model.otherwise = reply
    assert bench.run().answer == 7


def test_nothing_is_compacted_when_the_model_writes_no_summary(bench, model):
    model.script(code("await compact.run()"), "", "")
    result = bench.run()
    assert "wrote no summary" in result.reason
    assert not bench.events(result.run, "compacted")
