"""The learning benchmark's driver, on a scripted model. None of this is evidence that a model learns."""

import importlib
import json
import sys
import types
from pathlib import Path

import pytest

from tests.support.scripted import code

FOLDER = Path(__file__).parents[2] / "benchmarks" / "learning"
LESSON = "The names in a guest list are separated by a bar."
SOLUTIONS = {
    "guest": "names = context.split('|'); finish(len(set(names) if 'different' in task else names))",
    "parking": "finish(15 * (max if 'longest' in task else sum)(map(int, context.split())))",
    "door": "import desk, re; finish(desk.door_code(re.search('[0-9]+', task)[0]))",
}


@pytest.fixture
def driver(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    yield importlib.import_module("run")
    for path in FOLDER.glob("*.py"):
        sys.modules.pop(path.stem, None)


@pytest.fixture
def measure(driver, model, tmp_path, capsys):
    def run(*flags):
        served = ["--model", "openai/scripted", "--base-url", model.url, "--jobs", "2"]
        status = driver.main([str(tmp_path / "learning"), *served, *flags])
        return status, capsys.readouterr()

    return run


def pupil(helps):
    """Right only when it is shown a memory that helps. As a refiner, it always writes the same one."""

    def reply(asked):
        if "Refine the harness" in asked.task:
            write = f"await harness.create('memory', 'guests', {LESSON!r}); finish('Saved.')"
            return code("finish('Known.')" if "memory guests" in asked.text else write)
        if not any(words in asked.system for words in helps):
            return code("finish(0)")
        solution = next(cell for subject, cell in SOLUTIONS.items() if subject in asked.task)
        return code(f"task = {asked.task!r}; {solution}")

    return reply


def passes(output):
    return {arm: summary["passed"] for arm, summary in json.loads(output.out)["arms"].items()}


def test_the_gate_adopts_what_helps_without_seeing_the_holdout_and_nothing_is_run_twice(measure, model):
    model.otherwise = pupil([LESSON])
    flags = ("--train", "5", "--holdout", "1", "--arms", "starter", "ungated", "gated")
    status, output = measure(*flags, "--json")
    assert status == 0, output.err
    assert passes(output) == {"starter": 0, "ungated": 1, "gated": 1}
    gated = [case["name"] for case in json.loads(output.out)["gate"]["cases"]]
    assert len(gated) == 5 and all(name.startswith("train-") for name in gated)
    asked = len(model.requests)
    status, output = measure(*flags)
    assert "| gated | 1 of 1 | 100% (21% to 100%) | +100" in output.out and len(model.requests) == asked


def test_an_outage_is_resumed_and_edits_that_do_not_help_stay_out_of_the_gated_arm(measure, model):
    model.otherwise = 401
    flags = ("--train", "1", "--holdout", "1", "--json")
    status, output = measure(*flags)
    assert status == 1 and "again" in output.err
    model.otherwise = pupil(["quarter hours"])
    status, output = measure(*flags)
    assert passes(output) == {"starter": 0, "ungated": 0, "gated": 0, "teacher": 1}
    trees = {arm: summary["tree"] for arm, summary in json.loads(output.out)["arms"].items()}
    assert trees["gated"] == trees["starter"] != trees["ungated"]
    status, output = measure(*flags, "--seed", "1")
    assert status == 2 and "another folder" in output.err


def test_the_suite_is_seeded_and_its_holdout_has_other_words(driver):
    files = driver.house.files(0)
    assert files == driver.house.files(0) != driver.house.files(1)
    cases = [json.loads(text) for name, text in files.items() if name.endswith(".yaml")]
    assert len({case["task"] for case in cases}) == len(cases)
    assert sum(case["split"] == "holdout" for case in cases) == 24


def test_a_humaneval_answer_passes_only_if_its_tests_run_to_the_end(measure, model, monkeypatch):
    problem = {
        "prompt": 'def twice(n):\n    """Double it."""\n',
        "test": "def check(candidate):\n    assert candidate(2) == 4\n",
        "entry_point": "twice",
    }
    problems = {n: {"task_id": f"Own/{n}", **problem} for n in range(23)}
    monkeypatch.setitem(sys.modules, "human_eval.data", types.SimpleNamespace(read_problems=lambda: problems))
    answers = ("```python\ndef twice(n): return 2 * n\n```", "def twice(n): return n", "raise SystemExit")
    model.script(*(code(f"finish({answer!r})") for answer in answers))
    status, output = measure("--suite", "humaneval", "--arms", "starter", "--json")
    assert status == 0 and passes(output) == {"starter": 1}
