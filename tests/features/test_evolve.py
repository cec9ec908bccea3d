"""The search, on a scripted model that passes a case only when its prompt holds that case's lesson."""

import json
import re
from pathlib import Path

import pytest

from harness.features.evolve import search
from harness.features.evolve.state import Candidate, Result
from tests.proof.evals.rig import case, flags
from tests.support.schemas import validate
from tests.support.scripted import code
from tests.support.shell import commit, git, harness, holding, write

LESSONS = {"units": "Weights are in stones.", "dates": "The day comes before the month."}
CASES = case("units", "Mind the units.") | case("dates", "Mind the dates.")
CASES |= case("unseen", "Mind the units and dates, in SECRET.", split="holdout")
PRICE = {"input": 1.0, "output": 1.0}


def is_refiner(asked):
    return "You are the refiner" in asked.system


def school(lessons=LESSONS, name="{topic}"):
    def reply(asked):
        if "breaks_rule" in json.dumps(asked):
            return json.dumps({"reason": "It is about stones.", "breaks_rule": "stones" in asked.task})
        if not is_refiner(asked):
            needed = [lesson for topic, lesson in LESSONS.items() if topic in asked.task]
            return "yes" if all(lesson in asked.system for lesson in needed) else "no"
        topic = re.search(r"the case (\w+)", asked.text)[1]
        cell = f"await harness.create('memory', {name.format(topic=topic)!r}, {lessons[topic]!r})"
        return "Done." if asked.turn else code(cell)

    return reply


def evolve(bench, expect=0, **options):
    return bench.json("evolve", *flags(**options), "--trust", expect=expect)


def refusal(bench, expect=2, **options):
    return bench.refusal("evolve", *flags(**options), "--trust", expect=expect)


def attempts(model, task):
    return [asked for asked in model.requests if not is_refiner(asked) and task in asked.task]


def test_two_lessons_are_merged_into_a_branch_and_nothing_is_adopted(bench, model):
    bench.configure("adopt: {memory: auto}", CASES)
    model.otherwise, head = school(), git(bench.folder, "rev-parse", "HEAD")
    ran = harness("evolve", "-H", bench.folder, "--trust", "--json", cwd=bench.workspace)
    done = ran.json
    assert "no known price" in ran.stderr
    assert "--max-tokens" not in ran.stderr
    assert f"against {head[:12]}.\n" in Path(done["report"]).read_text()

    assert [each["parents"] for each in done["candidates"]] == [[], [0], [0], [1, 2]]
    assert (done["winner"], done["stopped"], done["attempts"]) == (3, "every train case passes", 10)
    assert (done["holdout"]["base"], done["holdout"]["head"]) == (0, 1)
    assert done["gate"]["passed"]
    assert len(done["gate"]["edits"]) == 2
    assert "holdout" in Path(done["report"]).read_text()
    assert git(bench.folder, "rev-parse", "HEAD") == head
    assert git(bench.folder, "status", "--short") == ""
    assert bench.edits() == []
    # The holdout comes last, once for each side, and no refiner meets it.
    assert [asked for asked in model.requests if "SECRET" in asked.text] == model.requests[-2:]
    validate(json.loads((bench.folder / "runs/evolve/state.json").read_text()), "evolve")

    git(bench.folder, "merge", "-q", done["branch"])
    edits = bench.edits()
    assert [edit.state for edit in edits] == ["adopted"] * 2
    assert {bench.store.start(edit.run).name for edit in edits} == {"train:units", "train:dates"}

    harness("gc", "-H", bench.folder)
    assert git(bench.folder, "for-each-ref", "refs/harness/evolve")
    harness("gc", "--older-than", "0", "-H", bench.folder)
    assert not git(bench.folder, "for-each-ref", "refs/harness/evolve")
    assert git(bench.folder, "branch", "--list", done["branch"])


def test_a_search_that_an_outage_stopped_goes_on_without_repeating_work(bench, model):
    bench.configure(files=CASES)
    well, refiners = school(), set()

    def failing(asked):
        refiners.update([asked.task] if is_refiner(asked) else [])
        return 503 if len(refiners) > 1 else well(asked)

    model.otherwise = failing
    assert "--resume" in refusal(bench, expect=1)
    path = bench.folder / "runs/evolve/state.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "later": 1}), encoding="utf-16")
    assert "would not compare" in refusal(bench, resume=True, model="other")
    model.otherwise = well
    done = evolve(bench, resume=True)
    assert done.winner == 3
    assert done.attempts == len(attempts(model, "Mind")) == 10
    assert json.loads(path.read_text())["later"] == 1
    assert "has finished" in refusal(bench, resume=True)


def test_a_lesson_that_breaks_a_rule_or_does_not_help_is_dropped(bench, model):
    bench.configure("rules: [Say nothing of stones.]", CASES)
    model.otherwise = school({**LESSONS, "dates": "Try harder."})
    done = evolve(bench, rounds=1)
    whys = {tuple(each.cases): each.why for each in done.candidates[1:]}
    assert whys == {("units",): "the refiner made no edit", ("dates",): "no better than its parent on dates"}
    assert done.branch is None
    assert not attempts(model, "SECRET")
    assert [edit.rejected_by for edit in bench.edits()] == ["the rules"]
    assert git(bench.folder, "for-each-ref", "refs/harness/evolve", "refs/heads/refine") == ""


def test_candidates_that_wrote_one_entry_are_not_merged(bench, model):
    bench.configure(files=CASES)
    model.otherwise = school(name="lesson")
    done = evolve(bench, rounds=1)
    assert done.candidates[3].why == "both changed memories/lesson.md"
    assert done.winner == 1


def test_the_budget_keeps_back_what_the_holdout_needs(bench, model):
    bench.configure(files=CASES, price=PRICE)
    model.otherwise = school()
    assert "take 6 attempts" in refusal(bench, max_attempts=5)
    assert "Before the base was measured" in refusal(bench, max_cost="0.000001", expect=3)
    done = evolve(bench, resume=True, max_cost=1, max_attempts=7)
    assert "--max-attempts 7" in done.stopped
    assert done.winner == 1
    assert done.holdout.cases == 1
    assert done.attempts == len(attempts(model, "Mind")) == 6
    assert 0 < done.cost_usd < 1


def test_a_base_url_that_holds_a_key_is_refused_before_it_is_saved(bench, model):
    bench.configure(files=CASES)
    assert "no password" in refusal(bench, base_url=model.url.replace("//", "//me:hunter2@"))
    assert holding("hunter2", bench.folder) == []


def test_two_searches_do_not_overlap(bench, model):
    bench.configure(files=case("units"))
    second = []
    model.script(lambda _: second.append(harness("evolve", *bench.place, "--trust", expect=1)) or "yes")
    evolve(bench)
    assert "Another" in second[0].stderr


@pytest.mark.parametrize(
    ("text", "cause"), [("", "damaged"), ("[]", "damaged"), ('{"format": 2}', "Upgrade")]
)
def test_a_state_that_cannot_be_read_names_the_cause(bench, text, cause):
    write(bench.folder, {"runs/evolve/state.json": text})
    assert cause in refusal(bench, resume=True)


def test_the_frontier_keeps_a_weak_candidate_that_is_best_on_one_case():
    rows = [(0, 0, 0), (1, 1, 0), (0, 0, 900), (1, 0, 0), (1, 1, 0)]
    candidates = [
        Candidate(n, results={str(c): Result(v, True) for c, v in enumerate(row)}, kept=True)
        for n, row in enumerate(rows)
    ]
    assert [each.number for each in search.frontier(candidates)] == [1, 2]
    assert search.best_of(candidates).number == 1


def with_models(bench, model, **prices):
    """The harness's own model knows the lessons already. The others need them, and `useless` never passes."""
    known = {name: {"name": f"openai/{name}", "base_url": model.url} for name in prices}
    known = {name: each | {"price": {"input": prices[name], "output": 0}} for name, each in known.items()}
    settings = f"format: 1\n# Ours.\nmodel: dear\nmodels: {json.dumps(known)}\n"
    commit(bench.folder, {"harness.yaml": settings, **CASES})
    taught = school()
    fixed = {"dear": "yes", "useless": "no"}
    model.otherwise = lambda asked: (
        taught(asked) if is_refiner(asked) else fixed.get(asked["model"]) or taught(asked)
    )


def test_a_cheaper_model_that_will_do_with_the_lessons_comes_as_a_commit(bench, model):
    with_models(bench, model, dear=10, cheap=1, useless=0)
    flags = ("--model", "cheap", "--try", "useless", "-H", bench.folder, "--trust", "--json")
    choice = harness("evolve", *flags, cwd=bench.workspace).json["models"]
    rates = {(each["model"], bool(each["candidate"])): each["pass_rate"] for each in choice["options"]}
    assert rates == {
        ("dear", False): 1,
        ("cheap", False): 0,
        ("useless", False): 0,
        ("dear", True): 1,
        ("cheap", True): 1,
        ("useless", True): 0,
    }
    assert (choice["chosen"]["model"], choice["holdout"]["head"]) == ("cheap", 1)
    changed = git(bench.folder, "show", "--format=", "-U0", choice["branch"]).splitlines()
    assert changed[-2:] == ["-model: dear", "+model: cheap"]
    assert "stones" in git(bench.folder, "show", f"{choice['branch']}:memories/units.md")
    assert "model: dear" in (bench.folder / "harness.yaml").read_text()


def test_no_model_is_chosen_that_passes_fewer_cases(bench, model):
    with_models(bench, model, dear=10, cheap=1)
    said = harness("evolve", "--try", "cheap", "-H", bench.folder, "--trust", cwd=bench.workspace).stdout
    assert "No other model passes as many cases for less." in said
    assert git(bench.folder, "branch", "--list", "evolve/*") == ""
