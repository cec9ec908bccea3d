import json

from harness.edits.states import all_edits
from harness.service import operations as ops
from tests.support.scripted import code


def test_a_small_refiner_is_pointed_at_the_correction_and_not_the_task(bench, model):
    bench.configure(small=True)
    model.script(code("finish(1)"), code("finish(2)"), '{"edits": []}')
    run = bench.run("Sum the rates.").run
    bench.resume(run, "No. Rates are per hour.")
    bench.client.call(ops.Refine(bench.request(), run, instructions=""))
    asked = model.requests[-1].last
    assert "Task: Sum the rates." in asked and "Take the fact from this:\nNo. Rates are per hour." in asked


def test_a_small_model_is_shown_only_the_memories_that_match(bench, model):
    memories = {f"memories/{name}.md": f"{name} are odd here.\n" for name in ("Rates", "Doors")}
    bench.configure(files=memories, small=True)
    model.script(code("finish(1)"))
    bench.run("Sum the rates.")
    assert "Rates are odd" in model.requests[0].system and "Doors" not in model.requests[0].system


def test_a_small_refiner_reads_a_repeated_failure_once_and_gives_it_as_the_reason(bench, model):
    bench.configure(small=True)
    lesson = json.dumps({"edits": [{"body": "Rates are in the module tariff.", "name": "rates"}]})
    model.script(code("print(rates)"), code("print(rates)"), code("finish(1)"), lesson)
    bench.client.call(ops.Refine(bench.request(), bench.run("Sum the rates.").run, instructions=""))
    assert model.requests[-1].text.count("Code: print(rates)") == 1
    (edit,) = all_edits(bench.repository)
    assert edit.header.entry == "memory/rates" and "NameError" in edit.header.reason


def test_a_small_refiners_lesson_leaves_a_memory_of_the_same_name_alone(bench, model):
    bench.configure(small=True, files={"memories/deploy.md": "---\nrepos: [other]\n---\nDeploy by hand.\n"})
    lessons = [{"body": f"Deploy to {to} with make.", "name": "deploy"} for to in ("staging", "production")]
    model.script(code("finish(1)"), json.dumps({"edits": lessons}))
    bench.client.call(ops.Refine(bench.request(), bench.run().run, instructions=""))
    made = [(edit.header.action, edit.header.name) for edit in all_edits(bench.repository)]
    assert sorted(made) == [("create", "deploy-2"), ("create", "deploy-3")]
