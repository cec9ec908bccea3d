import psutil
import pytest

from harness.service import operations as ops
from tests.support.scripted import code
from tests.support.shell import commit, git, wait_for, write


def raw_call(name, arguments):
    call = {"id": "c1", "type": "function", "function": {"name": name, "arguments": arguments}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def echo(asked):
    return asked.last


def cut_log_after(bench, run, kind):
    """Leave the log as a crash just after the last event of this type would."""
    path = bench.store.path(run)
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(lines[: bench.events(run, kind)[-1].seq]))


def test_variables_last_and_finish_returns_a_json_value(bench, model):
    model.script(code("x = 20"), code("finish({'n': x + 1})"))
    result = bench.run()
    assert (result.status, result.answer, result.usage.cost_usd) == ("done", {"n": 21}, None)
    assert [tool["function"]["name"] for tool in model.requests[0]["tools"]] == ["ipython"]


def test_a_reply_without_code_ends_the_run_and_starts_no_kernel(bench, model):
    model.script("Paris.")
    result = bench.run()
    assert result.answer == "Paris."
    assert not bench.events(result.run, "kernel_started")


def test_several_calls_run_in_order_and_none_after_finish(bench, model):
    model.script(code("x = [1]", "x.append(2)", "finish(x)", "open('late', 'w')"))
    assert bench.run().answer == [1, 2]
    assert not (bench.workspace / "late").exists()


@pytest.mark.parametrize(
    ("reply", "cause"),
    [(raw_call("ipython", '{"code": "1'), "JSON"), (raw_call("bash", "{}"), "bash"), ("", "empty")],
)
def test_the_model_is_told_what_was_wrong_and_repeats_are_bounded(bench, model, reply, cause):
    model.otherwise = lambda asked: reply
    result = bench.run()
    assert result.status == "failed"
    assert "unusable replies" in result.reason
    assert cause in result.reason
    assert "Your" not in result.reason
    assert cause in model.requests[-1].last
    assert not bench.events(result.run, "cell_started")


def test_the_same_failing_cell_is_not_run_for_ever(bench, model):
    model.otherwise = lambda asked: code("1 / 0")
    assert "same code" in bench.run().reason


def test_a_crash_inside_a_cell_is_marked_unknown_and_not_repeated(bench, model):
    model.script(code("x = 1; open('count', 'a').write('x')"), "Done.", echo)
    run = bench.run().run
    cut_log_after(bench, run, "cell_started")
    assert bench.store.summary(bench.store.start(run)).status == "interrupted"
    told = bench.resume(run).answer
    assert "outcome is unknown" in told
    assert "variables are lost" in told
    assert (bench.workspace / "count").read_text() == "x"


def test_an_answer_logged_before_a_crash_needs_no_further_call(bench, model):
    model.script("Paris.")
    run = bench.run().run
    cut_log_after(bench, run, "reply")
    assert bench.resume(run).answer == "Paris."
    assert len(model.requests) == 1


def test_an_interrupt_keeps_the_variables_and_pairs_every_call(bench, model):
    model.script(code("x = 5; open('begun', 'w').close()\nwhile True: pass", "x = 0"), code("finish(x)"))
    run = bench.start()
    wait_for((bench.workspace / "begun").exists)
    bench.client.call(ops.Interrupt(run))
    assert bench.wait(run).status == "interrupted"
    assert bench.resume(run).answer == 5


def test_a_dead_kernel_is_restarted_and_the_cell_is_not_run_again(bench, model):
    model.script(
        code("x = 1; open('n', 'a').write('x'); import os; os._exit(3)"), code("finish('x' in dir())")
    )
    assert bench.run().answer is False
    assert "variables are lost" in model.requests[1].last
    assert (bench.workspace / "n").read_text() == "x"


def test_resume_brings_variables_back_and_names_those_it_could_not(bench, model):
    model.script(code("kept = {'a': 1}; handle = [open('README.md')]"), "Done.", code("finish(kept)"))
    assert bench.resume(bench.run().run, "Again.").answer == {"a": 1}
    assert "except: handle" in model.requests[-1].last
    assert (bench.workspace / "README.md").read_text() == "A project.\n"


@pytest.mark.parametrize("limit", [{"max_turns": 3}, {"max_tokens": 9000}, {"max_cost": 0.01}])
def test_a_limit_ends_the_run_before_it_is_passed_and_a_resume_goes_on(bench, model, limit):
    bench.configure(price={"input": 1, "output": 5})
    model.otherwise = lambda asked: code(f"print({asked.turn})")
    result = bench.run(**limit)
    assert result.status == "limit"
    assert "--" + next(iter(limit)).replace("_", "-") in result.reason
    spent = {
        "max_turns": len(model.requests),
        "max_tokens": result.usage.tokens,
        "max_cost": result.usage.cost_usd,
    }
    assert all(0 < spent[key] <= value for key, value in limit.items())
    model.script("Done.")
    assert bench.resume(result.run).status == "done"


def test_the_time_limit_interrupts_a_cell(bench, model):
    model.script(code("import time; time.sleep(600)"))
    assert bench.run(max_seconds=1).status == "limit"


def test_max_cost_says_that_it_cannot_hold_without_a_price(bench, model):
    model.script("Done.")
    assert "cannot hold" in bench.events(bench.run(max_cost=1).run, "remark")[0].text


def test_a_failed_check_goes_back_to_the_agent(bench, model):
    model.script("Done.", code("open('made', 'w').close()"), "Now done.")
    assert bench.run(until=("ls made",)).answer == "Now done."
    assert "No such file" in model.requests[1].last


def test_an_unchanged_workspace_does_not_rerun_a_failed_check_or_count_as_success(bench, model):
    model.otherwise = "Done."
    result = bench.run(until=("echo x >> runs.txt; false",))
    assert result.status == "failed"
    assert (bench.workspace / "runs.txt").read_text() == "x\n"


def test_the_context_stays_out_of_the_prompt(bench, model, tmp_path):
    write(tmp_path, {"in/a.log": "needle\n" * 1000, "in/b.log": "other"})
    model.script(
        code("finish(context.count('nee' + 'dle'))"), code("finish({k: len(context[k]) for k in context})")
    )
    assert bench.run(context=(str(tmp_path / "in/a.log"),)).answer == 1000
    assert "1,000 lines" in model.requests[0].text
    assert "needle" not in model.requests[0].text
    assert bench.run(context=(str(tmp_path / "in"),)).answer == {"in/a.log": 7000, "in/b.log": 5}


def test_an_image_from_a_cell_reaches_a_model_that_can_see(bench, model):
    bench.configure(vision=True)
    png = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
    model.script(
        code(f"import base64, IPython.display as d; d.display(d.Image(base64.b64decode('{png}')))"), "Red."
    )
    bench.run()
    assert f"data:image/png;base64,{png}" in str(model.requests[1]["messages"])


def test_a_persons_save_reaches_the_next_turn_without_rewriting_the_prompt(bench, model):
    skill = {"skills/twice/SKILL.md": "---\nname: twice\ndescription: Doubles\n---\n"}
    skill |= {"skills/twice/skill.py": "def of(n): return 2 * n\n", "memories/tabs.md": "Indent with tabs.\n"}
    model.script(
        code("1"), lambda _: write(bench.folder, skill) or code("2"), code("finish(skills.twice.of(4))")
    )
    assert bench.run().answer == 8
    assert "Indent with tabs." in model.requests[2].last
    assert model.requests[2]["messages"][:4] == model.requests[1]["messages"]


def test_a_run_keeps_its_tree_when_the_person_switches_branches(bench, model):
    git(bench.folder, "switch", "-qc", "other")
    commit(bench.folder, {"memories/other.md": "Only on the other branch.\n"})
    git(bench.folder, "switch", "-q", "main")
    model.script(lambda _: git(bench.folder, "switch", "-q", "other") or code("1"), echo)
    told = bench.run().answer
    assert "switched to other" in told
    assert "Only on the other" not in told


def test_an_unreadable_entry_is_a_warning_and_the_rest_load(bench, model):
    bench.configure(files={"memories/open.md": "---\nname: open\n", "memories/fine.md": "Tabs.\n"})
    model.script("Done.")
    assert "memories/open.md, line 1" in bench.events(bench.run().run, "remark")[0].text
    assert "Tabs." in model.requests[0].system


def test_a_later_message_brings_its_own_memories(bench, model):
    filler = {f"memories/a{n}.md": f"Parser note {n}. " + "lorem ipsum " * 60 for n in range(60)}
    bench.configure(files={**filler, "memories/zebra.md": "Deploy zebras on Tuesdays.\n"})
    model.script("Done.", echo)
    first = bench.run("Mend the parser.")
    assert "Tuesdays" not in model.requests[0].text
    assert "Tuesdays" in bench.resume(first.run, "When do we deploy zebras?").answer


def test_history_finds_earlier_runs_in_this_workspace(bench, model):
    model.script("The port is 8443.", "Other.", code("finish(await history.runs('port'))"))
    first, _ = bench.run("Find it."), bench.run("Something else.")
    assert [(row["run"], row["answer"]) for row in bench.run().answer] == [(first.run, "The port is 8443.")]


def test_a_fork_from_the_end_has_the_variables_and_one_from_earlier_says_it_has_not(bench, model):
    model.script(code("x = 1"), code("x = 2"), "Done.", code("finish(x)"), echo)
    run = bench.run().run
    before = bench.store.path(run).read_bytes()
    whole = bench.client.call(ops.Fork(str(bench.folder), run))
    early = bench.client.call(ops.Fork(str(bench.folder), run, at=bench.events(run, "cell_finished")[0].seq))
    assert bench.resume(whole, "Go on.").answer == 2
    assert "Only the history was copied" in bench.resume(early, "Go on.").answer
    assert model.requests[-1].turn == 1
    assert bench.store.path(run).read_bytes() == before


def test_a_run_that_needs_no_kernel_ends_without_waiting_for_one(bench, model, tmp_path):
    never = f"echo $$ > {tmp_path}/starting; exec sleep 600"
    bench.configure(f"sandbox: {{wrapper: [sh, -c, '{never}']}}")
    started = tmp_path / "starting"
    model.script(lambda _: wait_for(lambda: started.exists() and started.read_text()) and "Done.")
    assert bench.run().status == "done"
    assert not psutil.pid_exists(int(started.read_text()))
