import json
import threading
from pathlib import Path

import pytest

from harness.service import operations as ops
from tests.support.scripted import code
from tests.support.shell import git, wait_for


def by_task(**scripts):
    """Each run plays the list named by its task's first word; its last reply repeats."""

    def reply(asked):
        script = scripts[asked.task.split()[0]]
        step = script[min(asked.turn, len(script) - 1)]
        return step(asked) if callable(step) else code(step[1:]) if str(step).startswith("$") else step

    return reply


def test_a_child_gets_its_context_as_a_variable_and_returns_a_value(bench, model):
    model.otherwise = by_task(
        root=["$h = await rlm('add them', context=list(range(7001, 7101)))\nfinish(await h.result())"],
        add=["$finish({'sum': sum(context)})"],
    )
    result = bench.run("root")
    assert (result.status, result.answer) == ("done", {"sum": sum(range(7001, 7101))})
    assert "a list of 100 items" in model.requests[1].text
    assert "7042" not in model.requests[1].text
    replies = [reply for run in bench.store.family(result.run) for reply in bench.events(run, "reply")]
    assert result.usage.input_tokens == sum(reply.usage.input_tokens for reply in replies)


def test_a_child_corrects_an_answer_that_does_not_fit_its_schema(bench, model):
    model.otherwise = by_task(
        root=["$finish(await (await rlm('count', schema={'type': 'integer'})).result())"],
        count=["$finish('many')", lambda asked: "3" if "does not fit the schema" in asked.last else 500],
    )
    assert bench.run("root").answer == 3


def test_map_keeps_order_and_puts_an_exception_in_a_failed_childs_place(bench, model):
    model.otherwise = by_task(
        root=["$r = await rlm.map(['say a', 'fail', {'task': 'say c'}])\nfinish([str(x) for x in r])"],
        say=[lambda asked: asked.task.split()[1]],
        fail=[401],
    )
    first, failed, last = bench.run("root").answer
    assert first == "a"
    assert last == "c"
    assert "ended as failed" in failed


def test_a_headless_root_waits_for_its_tree_and_results_together_cost_one_turn(bench, model):
    release = threading.Event()
    model.otherwise = by_task(
        root=[
            "$for n in range(3): await rlm(f'slow {n}')",
            lambda _: release.set() or "Started.",
            lambda a: a.last,
        ],
        slow=[lambda asked: release.wait(30) and f"result-{asked.task.split()[1]}"],
    )
    result = bench.run("root")
    assert [result.answer.count(f"result-{n}") for n in range(3)] == [1, 1, 1]
    assert len(bench.events(result.run, "reply")) == 3


def test_an_awaited_result_does_not_also_arrive_as_a_message(bench, model):
    model.otherwise = by_task(root=["$x = await (await rlm('kid')).result()", "Done."], kid=["the-result"])
    bench.run("root")
    assert "the-result" not in model.requests[-1].text


def test_parents_that_hold_every_slot_do_not_deadlock(bench, model):
    bench.configure("limits: {concurrent: 1}")
    model.otherwise = by_task(
        root=["$finish(await rlm.map(['mid', 'mid']))"], mid=["$finish(await rlm.map(['leaf']))"], leaf=["x"]
    )
    assert bench.run("root").answer == [["x"], ["x"]]


@pytest.mark.parametrize(("limit", "words"), [("depth: 1", "limits.depth"), ("agents: 2", "limits.agents")])
def test_a_spawn_past_a_limit_is_refused(bench, model, limit, words):
    bench.configure(f"limits: {{{limit}}}")
    model.otherwise = by_task(
        root=["$finish(await (await rlm('mid')).result())"], mid=["$await rlm('leaf')", lambda a: a.last]
    )
    assert words in bench.run("root").answer


def test_a_bad_argument_is_named_and_starts_no_child(bench, model):
    model.script(code("await rlm('kid', max_tokens=0)", "await rlm('kid', name='two\\nlines')"), "Done.")
    run = bench.run().run
    tokens, name = bench.outputs(run)
    assert "`max_tokens` is not valid" in tokens
    assert "A name is one line" in name
    assert bench.store.family(run) == [run]


def test_stop_during_a_burst_of_spawns_leaves_nothing_running(bench, model):
    model.otherwise = by_task(
        root=["$while True: await rlm('kid')"], kid=["$import asyncio; await asyncio.sleep(600)"]
    )
    run = bench.start("root")
    wait_for(lambda: len(bench.events(run, "child_started")) >= 4)
    bench.client.call(ops.Stop(run))
    assert bench.wait(run).status == "stopped"
    assert {bench.store.summary(start).status for start in bench.store.starts()} == {"stopped"}


def test_a_finished_child_keeps_its_variables_and_can_be_messaged_after_resume(bench, model):
    model.otherwise = by_task(
        root=[
            "$h = await rlm('kid', name='keeper')\nfinish(await h.result())",
            "$await h.send('What was it?')\nfinish(await h.result())",
        ],
        kid=["$secret = 41\nfinish('kept')", "$finish(secret + 1)"],
    )
    first = bench.run("root")
    assert first.answer == "kept"
    assert bench.resume(first.run, "Ask again.").answer == 42
    assert "[message from your parent" in model.requests[-1].last


def test_messages_reach_only_parent_siblings_and_children(bench, model):
    model.otherwise = by_task(
        root=["$finish(await (await rlm('mid', name='mid')).result())"],
        mid=["$finish(await (await rlm('leaf')).result())"],
        leaf=["$await agent_message.send('hi', receiver_name='top')", lambda asked: asked.last],
    )
    assert "You have no parent, sibling or child named 'top'" in bench.run("root", name="top").answer


def test_a_broadcast_is_logged_before_its_receipts_come_back(bench, model):
    model.otherwise = by_task(
        root=[
            "$await rlm.map(['kid', 'kid'])\nreceipts = await agent_message.send('ping', 'child')\n"
            "answers = [await h.result() for h in await rlm.list_subagents()]\n"
            "finish([receipts, answers, [await agent_message.status(r) for r in receipts]])"
        ],
        kid=["ready", lambda asked: asked.last],
    )
    receipts, answers, statuses = bench.run("root", name="boss").answer
    assert answers == ["[message from your parent boss] ping"] * 2
    assert statuses == ["delivered"] * 2
    for receipt in receipts:
        run, seq = receipt["id"].split("#")
        assert bench.events(run)[int(seq) - 1].text.endswith("ping")


def test_a_follow_up_waits_until_the_run_would_finish_and_a_steer_does_not(bench, model):
    def send(asked):
        run = bench.store.resolve("last")
        bench.client.call(ops.Send(run, "later", mode="follow_up"))
        bench.client.call(ops.Send(run, "now"))
        return code("1")

    model.script(send, "First done.", "Second done.")
    assert bench.run().answer == "Second done."
    assert "now" in model.requests[1].last
    assert "later" not in model.requests[1].last
    assert model.requests[2].last == "later"


def test_two_agents_cannot_thank_each_other_for_ever(bench, model, monkeypatch):
    monkeypatch.setattr("harness.runtime.policies.messages.MAX_HOPS", 6)

    def thank(asked):
        if asked["messages"][-1]["role"] == "tool":
            return "Done."
        return code("await agent_message.send('Thanks!', 'sibling')")

    model.otherwise = by_task(root=["$await rlm('kid'); await rlm('kid')", "Fine."], kid=[thank])
    result = bench.run("root", max_turns=400)
    assert result.status == "done"
    assert any("which is the limit" in asked.last for asked in model.requests)


def test_an_agent_spec_is_a_function_with_its_description_and_prompt(bench, model):
    spec = "---\ndescription: Checks sums\nsandbox: readonly\n---\nYou check sums twice.\n"
    bench.configure(files={"agents/sum-checker.md": spec})
    model.otherwise = by_task(
        root=["$h = await agents.sum_checker('kid')\nfinish([agents.sum_checker.__doc__, await h.result()])"],
        kid=[lambda asked: json.dumps("You check sums twice." in asked.system)],
    )
    result = bench.run("root")
    assert result.answer == ["Checks sums", "true"]
    assert bench.store.start(bench.store.family(result.run)[1]).terms.sandbox == "readonly"
    assert bench.run("kid", agent="sum-checker").answer == "true"


def test_a_wider_sandbox_for_a_child_needs_approval(bench, model):
    model.script(code("await rlm('kid', sandbox='network')"), lambda asked: asked.last)
    result = bench.run()
    assert "--sandbox network" in result.answer
    assert bench.store.family(result.run) == [result.run]


def test_children_in_worktrees_do_not_collide(bench, model):
    model.otherwise = by_task(
        root=[
            "$hs = [await rlm(f'write {n}', worktree=True) for n in 'ab']\n"
            "for h in hs: await h.result()\nfinish([h.branch for h in hs])"
        ],
        write=[lambda a: code(f"open('README.md', 'w').write('{a.task.split()[1]}'); finish(1)")],
    )
    run = bench.start("root", linger=60)
    branches = bench.wait(run).answer
    children = bench.store.family(run)[1:]
    sandboxes = [Path(bench.events(child, "kernel_started")[0].scratch) for child in children]
    wait_for(lambda: not any(map(Path.exists, sandboxes)))  # A finished child keeps no template.
    assert Path(bench.events(run, "kernel_started")[0].scratch).exists()
    assert [git(bench.workspace, "show", f"{branch}:README.md") for branch in branches] == ["a", "b"]
    assert git(bench.workspace, "status", "--porcelain") == ""


def test_llm_map_loses_no_answer_to_one_failure(bench, model):
    def reply(asked):
        if asked.get("tools"):
            return code(
                "r = await llm.map(['1', 'bad', '3'], schema={'type': 'integer'})\nfinish(list(map(repr, r)))"
            )
        return 403 if asked.task.startswith("bad") else asked.task[0]

    model.otherwise = reply
    result = bench.run()
    assert result.answer[::2] == ["1", "3"]
    assert "HostError" in result.answer[1]
    assert len(bench.events(result.run, "model_call")) == 2


def test_fifty_children_spending_at_once_never_pass_the_trees_cap(bench, model):
    bench.configure("limits: {concurrent: 50}", max_output_tokens=300)
    model.otherwise = by_task(root=["$finish(len(await rlm.map(['kid'] * 50)))"], kid=["word " * 200])
    result = bench.run("root", max_tokens=40_000)
    statuses = [bench.store.summary(start).status for start in bench.store.starts()]
    assert "limit" in statuses
    assert len(statuses) == 51
    assert 30_000 < result.usage.tokens <= 40_000


def test_a_childs_own_token_limit_does_not_end_its_parent(bench, model):
    model.otherwise = by_task(root=["$finish(str((await rlm.map(['kid'], max_tokens=6000))[0]))"], kid=["$1"])
    result = bench.run("root")
    assert result.status == "done"
    assert "6,000 tokens (max_tokens)" in result.answer
    assert "input alone may take" in result.answer


def test_a_resume_picks_up_a_child_that_ended_at_the_trees_limit(bench, model):
    model.otherwise = by_task(
        root=["$h = await rlm('kid')\nawait h.result()", "$finish(await h.result())"],
        kid=["$1", "the-result"],
    )
    first = bench.run("root", max_turns=2)
    assert first.status == "limit"
    assert "ended as limit" in bench.outputs(first.run)[0]
    assert bench.resume(first.run, max_turns=10).answer == "the-result"


def test_a_result_is_not_lost_when_a_sibling_wakes_the_child_first(bench, model):
    model.otherwise = by_task(
        root=[
            "$a = await rlm('kid', name='a')\n"
            "while (await rlm.list_subagents())[0].status != 'done': pass\n"
            "await (await rlm('waker')).result()\nprint(await a.result())",
            "$1",
            lambda asked: asked.text,
        ],
        kid=["first-result", "second-result"],
        waker=["$await agent_message.send('Again.', 'sibling')\nfinish(0)"],
    )
    seen = bench.run("root").answer
    assert seen.count("first-result") == 1
    assert seen.count("second-result") == 1


def test_a_parent_stops_and_deletes_a_child_that_is_working(bench, model):
    model.otherwise = by_task(
        root=[
            "$import asyncio, os\nchild = await rlm('slow')\n"
            "while not os.path.exists('begun'): await asyncio.sleep(0.02)",
            "$await rlm.delete_subagent(child)\nfinish(await rlm.list_subagents())",
        ],
        slow=["$open('begun', 'w').close()\nimport time; time.sleep(600)"],
    )
    result = bench.run("root")
    (child,) = bench.store.family(result.run)[1:]
    assert result.answer == []
    assert bench.events(child, "status")[-1].status == "stopped"
