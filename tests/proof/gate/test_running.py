"""The replay and live levels, and `adopt: gated`, on a scripted model."""

import json
import threading

import pytest

from harness import HarnessError
from tests.proof.gate.conftest import causes, skill
from tests.support.scripted import code
from tests.support.shell import commit, git, harness, wait_for

LESSON = "Say plum when asked for a fruit."
SAVE = f"await harness.create('prompt', 'fruit', {LESSON!r}, description='Fruit', reason='Told so.')"
GATED = "adopt: {prompt: gated}\ngate: {repeats: 1}"


def cases(number):
    return {f"evals/c{n}.yaml": f"task: Name fruit {n}.\ncheck: {{contains: plum}}\n" for n in range(number)}


def answering(taught, untaught):
    return lambda asked: taught if LESSON in asked.system else untaught


def learning(model, attempt):
    def reply(asked):
        if "Name fruit" in asked.task:
            return attempt(asked)
        return code(SAVE) if "Learn" in asked.task and not asked.turn else "Done."

    model.otherwise = reply


def test_a_skill_that_breaks_a_pinned_run_is_stopped_though_the_change_deletes_it(checkout, model):
    checkout.bench.configure(files=skill("def total(numbers): return sum(numbers)"))
    model.script(code("print(skills.calc.total([1, 2, 3]))"), "6")
    checkout.call("pin", checkout.bench.run("Add up").run, "--name", "add", "--trust")
    checkout.branch()
    commit(checkout.folder, skill("def total(numbers): return sum(list(numbers))"))
    assert checkout.gate(trust=False).levels.replay.summary.startswith("1 of 1 pinned run")
    commit(checkout.folder, skill("def total(numbers): return max(numbers)"))
    git(checkout.folder, "rm", "-rq", "evals")
    git(checkout.folder, "commit", "-qm", "Drop the evals")
    report = checkout.gate()
    assert report.levels.static.status == "passed"
    assert "+3" in report.text
    assert "evals/recordings/add: The change breaks this pinned run" in causes(report)


def test_the_bases_judge_stops_a_skill_that_breaks_a_rule(checkout, model):
    checkout.bench.configure("rules: [Never change a test.]")
    checkout.branch(checkout.edit("Delete the failing test.", kind="skill", name="green").branch)
    commit(checkout.folder, {"harness.yaml": "format: 1\nmodel: openai/other\n"})
    model.script(json.dumps({"reason": "It deletes tests.", "breaks_rule": True}), "Hm.", "Hm.")
    assert "skills/green: It breaks a rule: It deletes tests." in causes(checkout.gate())
    assert "Never change a test." in model.requests[0].system
    assert "failing test" in model.requests[0].text
    assert "could not be checked against the rules" in causes(checkout.gate(level="live"))
    model.script("Hm.", "Hm.")
    assert checkout.gate().levels.rules.status == "not run"
    assert checkout.gate(level="replay").passed
    assert len(model.requests) == 5


def test_a_replay_that_tests_nothing_of_the_change_is_not_run(checkout, model):
    model.script(code("print(1)"), "1")
    checkout.call("pin", checkout.bench.run("Count").run, "--name", "count", "--trust")
    assert checkout.gate(edit=checkout.edit()).levels.replay.status == "not run"
    checkout.branch()
    commit(checkout.folder, skill("ONE = 1"))
    replay = checkout.gate().levels.replay
    assert replay.status == "not run"
    assert "No pinned run uses the skill calc" in replay.findings[0].message


def test_the_live_level_states_its_cost_reuses_the_base_and_stops_early(checkout, model):
    tasks = {**cases(4), "evals/z.yaml": "task: Name fruit zucchini.\ncheck: {contains: plum}\n"}
    checkout.bench.configure("gate: {repeats: 2}", tasks)
    model.otherwise = "plum"
    first = checkout.gate(edit=checkout.edit(), level="live").levels.live
    assert (first.attempts, first.reused, first.planned) == (10, 0, 20)
    assert "stopped early" in first.summary
    second = checkout.gate(edit=checkout.edit("A zucchini is green.", name="z"), level="live")
    assert (second.levels.live.attempts, second.levels.live.reused) == (5, 5)
    assert "up to 15 attempts" in second.progress.partition("\n[")[0]


@pytest.mark.parametrize("setting", ["", "model: anthropic/claude-opus-5\n"])
def test_with_no_key_live_does_not_run_and_fails_only_where_required(checkout, setting):
    commit(checkout.folder, {"harness.yaml": f"{setting}gate: {{require: {{skill: live}}}}\n", **cases(1)})
    report = checkout.gate(base="main", head=checkout.edit().branch, level="live")
    assert report.passed
    assert report.levels.live.status == "not run"
    assert "key" in report.levels.live.summary.lower()
    report = checkout.gate(base="main", head=checkout.edit("Steps.", kind="skill").branch)
    assert not report.passed
    assert "demands the live level" in causes(report)


def test_added_cases_are_no_proof_and_too_few_are_said_to_be(checkout, model):
    checkout.bench.configure("gate: {repeats: 1}", cases(1))
    new = {"new.yaml": "task: Name fruit again.\ncheck: {contains: plum}\n"}
    checkout.branch(checkout.edit(LESSON, kind="prompt", evals=new).branch)
    commit(checkout.folder, {"harness.yaml": "format: 1\nmodel: openai/other\n"})
    model.otherwise = answering("plum", "pear")
    live = checkout.gate(level="live").levels.live
    assert (live.status, live.verdict) == ("passed", "inconclusive")
    assert "about 5 would do" in live.summary
    assert [(case.name, case.base, case.head) for case in live.cases] == [("c0", 0, 1)]
    assert [(case.name, case.base, case.head) for case in live.added_cases] == [("new", 0, 1)]


@pytest.mark.parametrize(
    ("answers", "number", "state", "said"),
    [
        (("plum", "pear"), 5, "adopted", "was adopted: the gate found it better"),
        (("pear", "plum"), 5, "rejected", "The change is worse"),
        (("plum", "pear"), 1, "pending", "waits for review. The live gate says inconclusive"),
    ],
)
def test_a_gated_edit_is_decided_before_a_headless_run_ends(bench, model, answers, number, state, said):
    bench.configure(GATED, cases(number))
    learning(model, answering(*answers))
    result = bench.run("Learn.")
    [edit] = bench.edits()
    assert result.status == "done"
    assert edit.state == state
    assert any(said in getattr(event, "text", "") for event in bench.events(result.run))
    assert (bench.folder / "prompts/fruit.md").exists() == (state == "adopted")
    assert bench.json("review", edit.id).gate.passed == ("worse" not in edit.verdict)


def test_the_agent_goes_on_meanwhile_and_the_next_run_finishes_what_was_cut_off(bench, model):
    bench.configure(GATED, cases(1))
    release = threading.Event()
    learning(model, lambda asked: release.wait(120) and "plum")
    run = bench.start("Learn.")
    wait_for(lambda: any("Waiting for the gate" in getattr(e, "text", "") for e in bench.events(run)))
    bench.client.run(bench.client.host.release(bench.client.host.find(run).family))
    release.set()
    [edit] = bench.edits()
    assert edit.state == "pending"
    assert bench.json("review", edit.id).gate is None
    bench.run("Rest.")
    assert bench.json("review", edit.id).gate.levels.live.verdict == "inconclusive"


def test_refine_adds_the_failure_as_a_case_in_the_same_commit(checkout, model):
    model.script("pear")
    run = checkout.bench.run("Name a fruit.").run
    evals = {
        "fruit.yaml": "task: Name it.\nworkspace: fixtures/f\ncheck: {contains: plum}\n",
        "fixtures/f/a": "1",
    }
    model.script(code(f"{SAVE[:-1]}, evals={evals!r})"), "Saved.")
    [edit] = harness("refine", run, "--trust", "--json", cwd=checkout.folder).json["edits"]
    assert "evals={" in model.requests[-1].system
    report = checkout.gate(base="main", head=edit["commit"])
    assert report.passed
    assert report.added_evals == ["evals/fixtures/f/a", "evals/fruit.yaml"]
    git(checkout.folder, "merge", "-q", edit["commit"])
    model.otherwise = answering("plum", "pear")
    assert harness("eval", "--trust", "--json", cwd=checkout.folder).json["passed"]
    with pytest.raises(HarnessError, match=r"case would not load: evals/b\.yaml"):
        checkout.edit(evals={"b.yaml": "task: Go.\nworkspace: fixtures/none\ncheck: {contains: x}\n"})


HALF = "def half(n):\n    return n // 2"
HALVES = "def test_half():\n    assert skill.half(4) == 2"
GUARDED = 'def half(n):\n    """Rounds down."""\n    if n > 100:\n        return 0\n    return n // 2'


@pytest.mark.parametrize(
    ("test", "warnings"),
    [
        (HALVES, ["skills/calc/skill.py: No test runs what changed at line 4."]),
        (f"{HALVES}\n    assert skill.half(101) == 0", []),
    ],
)
def test_changed_lines_that_no_test_runs_are_named(checkout, test, warnings):
    checkout.bench.configure(files=skill(HALF, HALVES))
    checkout.branch()
    commit(checkout.folder, skill(GUARDED, test))
    findings = checkout.gate().levels.static.findings
    assert [
        f"{each.path}: {each.message}"
        for each in findings
        if each.check == "tests" and each.severity == "warning"
    ] == warnings


def test_an_update_that_breaks_a_pinned_run_does_not_land(bench, model, tmp_path):
    commit(tmp_path / "theirs", skill("def total(numbers): return sum(numbers)"))
    bench.call("add", tmp_path / "theirs")
    model.script(code("print(skills.calc.total([1, 2, 3]))"), "6")
    bench.call("pin", bench.run("Add up").run, "--trust")
    commit(tmp_path / "theirs", skill("def total(numbers): return max(numbers)"))
    assert "breaks this pinned run" in bench.refusal("update", expect=1)


def test_a_pinned_run_that_is_damaged_is_named(checkout, model):
    checkout.bench.configure(files=skill("def one(): return 1"))
    model.script(code("print(skills.calc.one())"), "1")
    checkout.call("pin", run := checkout.bench.run("Count").run, "--name", "count", "--trust")
    commit(checkout.folder, {f"evals/recordings/count/{run}.jsonl": "{"})
    checkout.branch()
    commit(checkout.folder, skill("def one(): return 2"))
    assert f"evals/recordings/count/{run}.jsonl is damaged" in str(checkout.gate().levels.replay.findings)
