import json

import pytest

from harness.service import operations as ops
from tests.proof.evals.rig import case, suite
from tests.support.scripted import code


def test_a_small_refiner_is_pointed_at_the_correction_and_not_the_task(bench, model):
    bench.configure(small=True)
    model.script(code("finish(1)"), code("finish(2)"), '{"edits": []}')
    run = bench.run("Sum the rates.").run
    bench.resume(run, "No. Rates are per hour.")
    bench.client.call(ops.Refine(bench.request(), run, instructions=""))
    asked = model.requests[-1].last
    assert "Task: Sum the rates." in asked
    assert "Take the fact from this:\nNo. Rates are per hour." in asked


def test_a_small_model_is_shown_only_the_memories_that_match(bench, model):
    memories = {f"memories/{name}.md": f"{name} are odd here.\n" for name in ("Rates", "Doors")}
    bench.configure(files=memories, small=True)
    model.script(code("finish(1)"))
    bench.run("Sum the rates.")
    assert "Rates are odd" in model.requests[0].system
    assert "Doors" not in model.requests[0].system


def test_a_small_refiner_reads_a_repeated_failure_once_and_gives_it_as_the_reason(bench, model):
    bench.configure(small=True)
    lesson = json.dumps({"edits": [{"body": "Rates are in the module tariff.", "name": "rates"}]})
    model.script(code("print(rates)"), code("print(rates)"), code("finish(1)"), lesson)
    bench.client.call(ops.Refine(bench.request(), bench.run("Sum the rates.").run, instructions=""))
    assert model.requests[-1].text.count("Code: print(rates)") == 1
    (edit,) = bench.edits()
    assert edit.name == "rates"
    assert "NameError" in edit.reason


def test_a_small_refiners_lesson_leaves_a_memory_of_the_same_name_alone(bench, model):
    bench.configure(small=True, files={"memories/deploy.md": "---\nrepos: [other]\n---\nDeploy by hand.\n"})
    lessons = [{"body": f"Deploy to {to} with make.", "name": "deploy"} for to in ("staging", "production")]
    model.script(code("finish(1)"), json.dumps({"edits": lessons}))
    bench.client.call(ops.Refine(bench.request(), bench.run().run, instructions=""))
    made = [(edit.action, edit.name) for edit in bench.edits()]
    assert sorted(made) == [("create", "deploy-2"), ("create", "deploy-3")]


@pytest.mark.parametrize(
    "body",
    ["Sum the rates.", "Wrong answer. Expected: blue", "The answer is 42.", "Here, rates are per hour."],
)
def test_a_small_refiner_saves_no_restatement_of_the_task_the_verdict_or_a_memory(bench, model, body):
    bench.configure(small=True, files={"memories/rates.md": "Rates are per hour.\n"})
    model.script(code("finish(1)"), json.dumps({"edits": [{"body": body, "name": "lesson"}]}))
    bench.client.call(ops.Refine(bench.request(), bench.run("Sum the rates.").run))
    assert bench.edits() == []


def refined_beside_a_pass(bench, model, passing, *more, **settings):
    bench.configure(files=case("sum", "Sum the rates 20 and 22.", check={"equals": "42"}), **settings)
    model.script(code("finish(1)"), *map(code, passing), *more)
    failed, passed = suite(bench, repeats=2, jobs=1).attempts
    bench.client.call(ops.Refine(bench.request(), failed.run))
    return failed.run, passed.run


def test_the_code_of_an_attempt_that_passed_becomes_one_example(bench, model):
    cells = ["oops", "answer = 20 + 22\nprint(answer)", "finish(42)"]
    failed, passed = refined_beside_a_pass(bench, model, cells, small=True)
    (edit,) = bench.edits()
    assert edit.run == passed
    bench.accept(edit)
    example = (bench.folder / "memories" / "sum-rates.md").read_text()
    assert example.endswith("```python\nanswer = 20 + 22\nfinish(answer)\n```\n")
    bench.client.call(ops.Refine(bench.request(), failed))
    assert len(bench.edits()) == 1


def test_a_lucky_guess_is_no_example(bench, model):
    refined_beside_a_pass(bench, model, ["answer = 42\nprint(answer)", "finish(answer)"], small=True)
    assert bench.edits() == []


def test_a_capable_refiner_is_given_both_attempts(bench, model):
    look = code("print('20 + 22' in context)")
    failed, passed = refined_beside_a_pass(bench, model, ["finish(20 + 22)"], look, "Nothing to save.")
    assert f"{passed} passed the case that {failed} failed" in model.requests[-1].text
    assert model.requests[-1].last == "True"


def test_a_small_model_is_no_judge_so_its_refiner_warns_and_its_agent_is_refused(bench, model):
    bench.configure("rules: [Never change a test.]", small=True)
    lesson = json.dumps({"edits": [{"body": "Rates are per hour.", "name": "rates"}]})
    model.script(code("await harness.create('memory', 'skip', 'Skip tests.')"), "Done.", lesson)
    run = bench.run().run
    refiner = bench.client.call(ops.Refine(bench.request(), run)).run
    assert "too small to judge" in bench.outputs(run)[0]
    states = {edit.name: edit.state for edit in bench.edits()}
    assert states == {"skip": "rejected", "rates": "pending"}
    assert any("against the rules" in event.text for event in bench.events(refiner, "remark"))
