"""`--plan`: nothing is changed until a person approves."""

import pytest

from harness.service import operations as ops
from harness.trajectory.events import ApprovalAsked, ApprovalDecided
from harness.trajectory.log import Log
from harness.trajectory.store import pending_approvals
from tests.kernel.rig import needs_sandbox
from tests.support.scripted import code
from tests.support.shell import wait_for

pytestmark = needs_sandbox
WRITE = "open('made', 'w').close()"


def asked_about(bench, plan):
    return wait_for(lambda: [each for each in pending_approvals(bench.store) if each.subject == plan])[0]


def test_a_plan_is_revised_until_it_is_approved_and_only_then_checked(bench, model):
    model.script(code("kept = 1", WRITE), "Plan A.", "Plan B.", "Plan C.", code(f"{WRITE}; finish(kept)"))
    run = bench.start(plan=True, approvals="wait", until=("test -e made",))
    bench.client.call(ops.Decide(run, asked_about(bench, "Plan A.").id, granted=False, note="Smaller."))
    asked_about(bench, "Plan B.")
    bench.client.call(ops.Send(run, "Smaller still."))
    last = asked_about(bench, "Plan C.")
    assert not (bench.workspace / "made").exists()
    bench.client.call(ops.Decide(run, last.id, granted=True))
    assert bench.wait(run).answer == 1
    assert "Smaller." in model.requests[2].last
    assert [check.passed for check in bench.events(run, "check")] == [True]


def test_with_nobody_to_ask_the_plan_is_the_answer_and_a_resume_keeps_planning(bench, model):
    model.script(code("await request_sandbox('workspace', 'To write.')"), "The plan.")
    planned = bench.run(plan=True)
    assert (planned.status, planned.answer) == ("done", "The plan.")
    assert "until the plan is approved" in bench.outputs(planned.run)[0]
    model.script(code(WRITE), "The plan again.", code(WRITE), "Done.")
    bench.resume(planned.run, "Go on.", sandbox="workspace")
    assert not (bench.workspace / "made").exists()
    bench.resume(planned.run, "Go on.", plan=False)
    assert (bench.workspace / "made").exists()


def test_an_unapproved_plan_does_not_pass_for_a_check(bench, model):
    model.script("The plan.")
    assert bench.run(plan=True, until=("true",)).status == "blocked"


def test_a_subagent_from_before_cannot_write_for_a_run_that_plans(bench, model):
    again = (
        "await agent_message.send('Write.', receiver_role='child', receiver_name='aide'); await h.result()"
    )
    model.script(code("h = await rlm('Wait.', name='aide'); await h.result()"), "Here.", "Ready.")
    run = bench.run().run
    model.script(code(again), code(WRITE), "Tried.", "The plan.")
    assert bench.resume(run, "Plan it.", plan=True).answer == "The plan."
    assert not (bench.workspace / "made").exists()


@pytest.mark.parametrize("granted", [True, False])
def test_a_decision_that_comes_after_its_host_has_gone_counts(bench, model, granted):
    model.script("The plan.", code(WRITE), "Over.")
    run = bench.run(plan=True).run
    log = Log(bench.store.path(run))
    list(log.load())
    log.append(ApprovalAsked(id="a-1", kind="plan", subject="The plan.", reason=""))
    log.append(ApprovalDecided(id="a-1", granted=granted, late=True))
    log.close()
    assert bench.resume(run).answer == "Over."
    assert (bench.workspace / "made").exists() == granted
