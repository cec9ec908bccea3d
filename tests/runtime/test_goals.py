import time

import pytest

from harness import HarnessError
from harness.runtime.policies import pace as parking
from harness.service import operations as ops
from tests.support.scripted import code
from tests.support.shell import wait_for


def waiting(bench, run):
    return wait_for(lambda: bench.events(run, "status")[-1].status == "waiting")


def test_a_finish_is_sent_back_until_the_goal_is_complete_and_then_no_turn_is_spent(bench, model):
    model.script(
        "Done, I think.", code("print(await goal.get())"), code("await goal.complete('All {green}.')")
    )
    result = bench.run(goal="Keep {it} green")
    assert result.status == "done"
    assert result.answer == "All {green}."
    assert len(model.requests) == 3
    first, second, third = model.requests
    assert "Your goal: Keep {it} green" in first.task
    assert "goal." not in first.system
    assert "still open" in second.last
    assert "'status': 'open'" in third.last
    model.script("Hello.")
    assert bench.resume(result.run, "Hi").answer == "Hello."


def test_completing_a_goal_still_has_to_pass_the_checks(bench, model):
    model.script(
        code("await goal.complete()"), code("open('ok', 'w').close()\nawait goal.complete()\nfinish(7)")
    )
    result = bench.run(goal="Make ok", until=("test -e ok",))
    assert (result.status, result.answer) == ("done", 7)
    assert [check.passed for check in bench.events(result.run, "check")] == [False, True]


def test_a_claim_in_a_cell_that_then_fails_does_not_count(bench, model):
    model.script(
        code("await goal.complete()\nassert False"), "Done.", code("await goal.blocked('No access.')")
    )
    assert bench.run(goal="Ship").status == "blocked"


def test_a_blocked_goal_is_open_again_on_resume_and_outlives_compaction(bench, model):
    model.script(code("await goal.blocked('I need a password.')"))
    result = bench.run(goal="Rotate the logs")
    assert (result.status, result.reason) == ("blocked", "I need a password.")
    model.script(code("await compact.run()"), "A summary.", code("await goal.complete()"))
    assert bench.resume(result.run, "Here it is.").status == "done"
    assert "Your goal: Rotate the logs" in bench.events(result.run, "compacted")[0].text


@pytest.mark.parametrize(("limits", "turns"), [({"max_turns": 3}, 3), ({}, 8)])
def test_an_open_goal_never_ends_in_success(bench, model, limits, turns):
    model.otherwise = "Done."
    assert bench.run(goal="Ship", **limits).status == "limit"
    assert len(model.requests) == turns


def test_a_wait_calls_no_model_parks_the_kernel_and_ends_at_a_message(bench, model, monkeypatch):
    monkeypatch.setattr(parking, "IDLE_SECONDS", 0)
    model.script(code("x = 41\nawait goal.wait('1h')"), code("await goal.complete(str(x + 1))"))
    run = bench.start(goal="See the build pass")
    wait_for(lambda: bench.events(run, "kernel_parked"))
    assert len(model.requests) == 1
    bench.client.call(ops.Send(run, "It passed.", mode="follow_up"))
    assert bench.wait(run).answer == "42"
    assert "It passed." in model.requests[1].last


def test_a_wait_keeps_its_deadline_in_another_host(bench, model, monkeypatch):
    model.script(code("await goal.wait(3600)"), code("await goal.complete()"))
    run = bench.start(goal="Wait")
    waiting(bench, run)
    bench.client.run(bench.client.host.release(bench.client.host.find(run).family))
    bench.client.call(ops.Resume(run, bench.request()))
    waiting(bench, run)
    bench.client.run(bench.client.host.release(bench.client.host.find(run).family))
    assert len(model.requests) == 1
    later, real = bench.events(run, "wait_asked")[0].until, time.time
    monkeypatch.setattr(time, "time", lambda: max(real(), later))
    assert bench.resume(run).status == "done"
    assert "wait is over" in model.requests[1].last


def test_a_wait_ends_when_a_subagent_does(bench, model):
    def reply(asked):
        if asked.task.startswith("child"):
            waiting(bench, run)
            return "found it"
        return code("await goal.complete()" if asked.turn else "await rlm('child')\nawait goal.wait(3600)")

    model.otherwise = reply
    run = bench.start(goal="Find it")
    assert bench.wait(run).status == "done"
    assert "found it" in model.requests[-1].last


def test_a_person_sets_shows_and_clears_the_goal_of_a_chat(bench, model):
    model.script(code("await goal.wait(3600)"), "All right.")
    run, call = bench.start(None, linger=60, purpose="chat"), bench.client.call
    with pytest.raises(HarnessError, match="1 to 16,000"):
        call(ops.SetGoal(run, " "))
    call(ops.SetGoal(run, "Watch the queue"))
    waiting(bench, run)
    assert call(ops.ShowGoal(run)).status == "open"
    call(ops.ClearGoal(run))
    assert bench.wait(run).answer == "All right."
    assert call(ops.ShowGoal(run)) is None


def test_giving_up_early_is_pushed_back_until_the_tokens_are_spent(bench, model):
    model.otherwise = code("await goal.blocked('Too hard.')")
    result = bench.run(goal="Prove it", min_tokens=4000)
    assert result.status == "blocked"
    assert result.usage.tokens >= 4000
    assert "try a different way" in model.requests[1].last


def test_an_agent_that_only_gives_up_is_pushed_ever_more_slowly(bench, model):
    model.otherwise = "I cannot."
    run = bench.start(min_seconds=3600)
    waiting(bench, run)
    assert 4 <= len(model.requests) < 10


def test_a_verified_success_ends_at_once(bench, model):
    model.script("Done.")
    assert bench.run(until=("true",), min_seconds=3600, min_tokens=10**6).status == "done"


def test_resuming_with_the_same_goal_opens_it_again_with_one_grant_of_its_limits(bench, model):
    model.script(code("await goal.complete('Once.')"), "Done.", code("await goal.complete('Twice.')"))
    run = bench.run(goal="Ship", max_turns=2).run
    assert bench.resume(run, goal="Ship").answer == "Twice."
    assert [event.since.turns for event in bench.events(run, "run_resumed")] == [1]


def test_a_check_that_keeps_failing_is_given_up_only_once_the_tokens_are_spent(bench, model):
    model.otherwise = "Done."
    hasty = bench.run(until=("false",))
    patient = bench.run(until=("false",), min_tokens=3 * hasty.usage.tokens)
    assert hasty.status == "failed"
    assert patient.status == "failed"
    assert patient.usage.tokens >= 3 * hasty.usage.tokens
