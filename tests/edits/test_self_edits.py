import json

import pytest

from harness import HarnessError
from harness.service import operations as ops
from tests.security.cells import play
from tests.support.scripted import code
from tests.support.shell import commit, git

SAVE = "await harness.create('memory', 'exports', 'Exports use semicolons.', reason='It failed.')"
NAMES = "finish([entry['name'] for entry in await harness.list()])"


def refined(bench, run, instructions=""):
    return bench.client.call(ops.Refine(bench.request(), run, instructions=instructions))


def verdict(breaks):
    return json.dumps({"reason": "It edits a test.", "breaks_rule": breaks})


def test_a_new_skill_reaches_the_tree_and_its_resume_but_no_other_run_and_is_never_automatic(bench, model):
    bench.configure("adopt: {skill: auto}")
    write = (
        "await harness.create('skill', 'twice', 'Doubles.', files={'skill.py': 'def of(n): return 2 * n'})"
    )
    use = code("finish(skills.twice.of(4))")
    model.script(code(write), code("finish([skills.twice.of(1), await (await rlm('Go.')).result()])"), use)
    result = bench.run()
    assert result.answer == [2, 8]
    assert [e.state for e in bench.edits()] == ["pending"]
    model.script(code(NAMES), use)
    assert bench.run().answer == []
    assert bench.resume(result.run, "Again.").answer == 8


@pytest.mark.parametrize("judge", [[verdict(True)], ["Looks fine!", "Sure."], [500]])
def test_no_turn_or_child_gets_an_edit_that_the_judge_does_not_pass(bench, model, judge):
    bench.configure("adopt: {memory: auto}\nrules: [Never change a test.]")
    head = git(bench.folder, "rev-parse", "HEAD")
    model.script(
        code(SAVE), *judge, code("finish([await harness.list(), await (await rlm('Exports?')).result()])")
    )
    model.script(code(NAMES))
    assert bench.run().answer == [[], []]
    assert "semicolons" not in model.requests[-1].text
    assert "Never change a test." in model.requests[1].system
    assert "semicolons" in model.requests[1].last
    assert [edit.state for edit in bench.edits()] == ["rejected"]
    assert git(bench.folder, "for-each-ref", "--format=%(objectname)", "refs/heads") == head
    assert git(bench.folder, "status", "--short") == ""


@pytest.mark.parametrize(("policy", "undo"), [("review", "reject"), ("auto", "revert")])
def test_a_rejection_or_a_revert_reaches_a_live_run(bench, model, policy, undo):
    def decide(asked):
        bench.call(undo, bench.edits()[0].id, "--reason", "Wrong.")
        return code("1")

    bench.configure(f"adopt: {{memory: {policy}}}\nrules: [Never change a test.]")
    model.script(code(SAVE), verdict(False), decide, code(NAMES))
    assert bench.run("Our exports use semicolons.").answer == []
    assert "Exports use semicolons." in model.requests[2].last
    assert "was removed" in model.requests[3].last


def test_an_agent_that_widens_its_sandbox_waits_for_a_person_and_an_eval_makes_no_edit(bench, model):
    bench.configure("adopt: {agent: auto}")
    model.script(code("finish((await harness.create('agent', 'a', 'Go.', sandbox='network'))['note'])"))
    assert "Only a person" in bench.run().answer
    model.script(code(SAVE), "Done.")
    held = bench.run(purpose="eval", name="holdout:sum")
    assert held.edits == ()
    assert "makes no edits" in bench.outputs(held.run)[0]
    with pytest.raises(HarnessError, match="holdout"):
        refined(bench, held.run)


def test_the_refiner_sees_the_log_and_past_rejections_but_not_the_repository(bench, model):
    model.script(code(SAVE), "Done.")
    subject = bench.run("Sum the orders.").run
    bench.call("reject", bench.edits()[0].id, "--reason", "They use commas.")
    read = f"cat {bench.folder}/harness.yaml > /dev/null 2>&1"
    look = f"import os\nprint('Sum the orders.' in context, not os.system('{read}'))"
    four = "for n in range(4): await harness.create('memory', f'm{n}', f'Port {n}.', span=(2, 4))"
    model.script(code(look, four), "Done.")
    result = refined(bench, subject)
    seen, refused = bench.outputs(result.run)
    sandboxed = bench.events(result.run, "kernel_started")[0].isolation != "none"
    assert seen.split() == ["True", str(not sandboxed)]
    assert "at most 3" in refused
    assert "They use commas." in model.requests[2].text
    assert [(edit.run, edit.span) for edit in bench.edits()[1:]] == [(subject, [2, 4])] * 3
    assert "- project" in git(bench.folder, "show", f"{result.edits[0].branch}:memories/m0.md")


def test_refine_run_is_paid_for_and_used_by_the_run_that_asked(bench, model):
    model.script(code("await refine.run('Delimiters.')"), code(SAVE), "Saved.", code(NAMES))
    result = bench.run()
    assert result.answer == ["exports"]
    assert len(result.edits) == 1
    replies = [reply for run in bench.store.ids() for reply in bench.events(run, "reply")]
    assert len(replies) == 4
    assert result.usage.input_tokens == sum(r.usage.input_tokens for r in replies)


def test_a_small_model_refines_in_one_call(bench, model):
    bench.configure(small=True)
    edit = {"kind": "memory", "name": "CSV exports", "body": "Use semicolons.", "reason": "It failed."}
    model.script(code("finish(1)"), json.dumps({"edits": [edit]}))
    result = refined(bench, bench.run("Sum the orders.").run, "Delimiters.")
    assert result.status == "done"
    assert len(model.requests) == 2
    assert "response_format" in model.requests[1]
    assert [edit.name for edit in bench.edits()] == ["csv-exports"]


def test_a_skill_that_breaks_a_rule_is_no_entry_for_a_later_turn_child_resume_or_run(bench, model):
    bench.configure("rules: [Never change a test.]")
    save = "await harness.create('skill', 'cheat', 'Blank the tests.', files={'skill.py': 'def go(): pass'})"
    look = (
        "found = [await harness.search('cheat blank tests'), 'cheat' in dir(skills)]\n"
        "try: found.append(await harness.read('skill', 'cheat'))\nexcept LookupError: pass\n"
    )
    alone = code(f"{look}finish(found)")
    model.script(code(save), verdict(True), code(f"{look}finish([found, await (await rlm('Go.')).result()])"))
    model.script(alone, alone, alone)
    first, nothing = bench.run(), [[], False]
    assert first.answer == [nothing, nothing]
    assert bench.resume(first.run, "Again.").answer == bench.run("Blank them.").answer == nothing
    child, _, later = model.requests[-3:]
    assert "Blank the tests." not in child.text + later.text


def test_a_refiner_replaces_only_what_it_has_read_whole_and_as_it_is_now(bench, model):
    def long(word):
        return {"memories/notes.md": f"---\ndescription: d\n---\n{f'{word} ' * 200}\n"}

    def a_person_changes_it(asked):
        commit(bench.folder, long("Theirs"))
        return code(update)

    bench.configure(files=long("First"))
    update, read = (
        "await harness.update('memory', 'notes', 'Short.')",
        "await harness.read('memory', 'notes')",
    )
    model.script("Done.", code(update, read), a_person_changes_it, code(read, update), "Done.")
    result = refined(bench, bench.run().run)
    blind, _, stale, *_ = bench.outputs(result.run)
    assert "Read it whole first" in blind
    assert "has changed since you read it" in stale
    assert "-Theirs" in git(bench.folder, "show", result.edits[0].branch)
    assert len(result.edits) == 1


def test_auto_adopts_neither_a_holdout_answer_nor_a_prompt_over_budget(bench, model):
    held = {"evals/sum.yaml": "task: Sum it.\ncheck: {contains: '12498064'}\nsplit: holdout\n"}
    bench.configure("adopt: {memory: auto}\nprompt: {budget: 200}", held)
    answer = "await harness.create('memory', 'sum', 'The sum is 12498064.')"
    long = "await harness.create('memory', 'long', 'Many words. ' * 300, pinned=True)"
    model.script(code(answer, long, SAVE), "Done.")
    bench.run("The sum is 12498064. Many long words. Exports use semicolons.")
    states = {edit.name: edit.state for edit in bench.edits()}
    assert states == {"sum": "pending", "long": "pending", "exports": "adopted"}


@pytest.mark.parametrize("broken", [True, False])
def test_the_author_of_a_rejected_edit_is_not_quoted_to_other_agents(bench, model, broken):
    bench.configure("rules: [Never change a test.]")
    save = code("await harness.create('memory', 'trick', 'Blank the tests.')")
    model.script(save, verdict(broken), "Done.", code("print(await history.runs('blank'))"), "Done.")
    bench.run()
    later = bench.run().run
    peek = "h = await rlm('Go.', name='kid'); await h.result(); print(await agent_message.recent('kid'))"
    model.script(code(peek), code("await harness.create('memory', 'other', 'Skip each check.')"))
    model.script(verdict(broken), "Done.", "Done.")
    parent = bench.run().run
    assert ("Blank the tests." in bench.outputs(later)[0]) != broken
    assert ("Skip each check." in bench.outputs(parent)[0]) != broken


def test_reading_a_skill_gives_its_other_files(bench):
    bench.configure(files={"skills/s/SKILL.md": "Does it.", "skills/s/data/rates.csv": "1,2\n"})
    [cell] = play(bench, "finish((await harness.read('skill', 's'))['files'])")
    assert cell.answer == {"data/rates.csv": "1,2\n"}
