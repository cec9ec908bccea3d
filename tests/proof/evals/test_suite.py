import json
import signal
import subprocess
import threading

import pytest

from tests.proof.evals.rig import case, outcomes, suite
from tests.support.schemas import validate
from tests.support.shell import HARNESS, harness, write


def test_a_suite_resumes_after_an_outage_and_a_torn_line_and_counts_no_attempt_twice(bench, model):
    bench.configure(files=case("a") | case("b"))
    model.script(503)
    model.otherwise = "yes"
    suite(bench, jobs=1)
    with (bench.folder / "runs/evals/attempts.jsonl").open("a") as file:
        file.write('{"format": 1, "case": "to')
    report = suite(bench, repeats=2, resume=True)
    assert report.resumed == 1
    assert report.arms[0].passed == 4
    assert len(model.requests) == 5
    write(bench.folder, case("b", "Another task."))
    assert suite(bench, repeats=2, resume=True).resumed == 2
    for name in ("attempts", "summaries"):
        validate(
            json.loads((bench.folder / f"runs/evals/{name}.jsonl").read_text().split("\n")[0]), "results"
        )


def test_arms_take_turns(bench, model):
    bench.configure(files=case("a") | case("b"))
    model.otherwise = "yes"
    suite(bench, "--model", "one", "--model", "two", base_url=model.url, jobs=1)
    assert [asked["model"] for asked in model.requests] == ["one", "two", "two", "one"]


def test_the_cases_on_disk_are_run_on_the_harness_of_another_commit(bench, model):
    bench.configure(files=case("a") | {"prompts/p.md": "---\ndescription: d\n---\nAgree.\n"})
    model.otherwise = lambda asked: "yes" if "Agree." in asked.system else "no"
    assert outcomes(suite(bench, at="HEAD~")) == {"a": "failed"}


def test_the_cost_cap_holds_over_parallel_attempts_and_fails_no_case(bench, model):
    bench.configure(files=case("a"), price={"input": 1000, "output": 1000}, max_output_tokens=100)
    model.otherwise = "yes"
    each = suite(bench).spent_usd
    model.requests.clear()
    report = suite(bench, repeats=12, max_cost=6 * each)
    assert report.capped
    assert 0 < report.spent_usd <= 6 * each
    assert [attempt.outcome for attempt in report.attempts] == ["passed"] * len(model.requests)


def test_the_command_sets_two_models_side_by_side_and_exits_1_on_a_failure(bench, model):
    bench.configure(files=case("a"))
    model.otherwise = lambda asked: "yes" if asked["model"] == "strong" else "no"
    flags = ("eval", "-H", bench.folder, "--trust", "--base-url", model.url, "--model", "strong")
    shown = harness(*flags, "--model", "weak", expect=1).stdout
    assert ["a", "train", "1/1", "0/1"] in [line.split() for line in shown.splitlines()]
    assert "weak against strong is inconclusive" in shown
    assert "too few to tell" in shown
    printed = harness(*flags, "--resume", "--json").json
    assert printed["passed"] is True
    assert printed["resumed"] == 1
    assert len(model.requests) == 2
    write(bench.folder, {"evals/b.yaml": "task: x\ncheck: 3\n"})
    assert "evals/b.yaml, line 2" in harness(*flags, expect=2).stderr


@pytest.mark.parametrize("command", [["eval"], ["evolve"], ["gate", "--level", "live"]], ids=lambda c: c[0])
def test_ctrl_c_is_not_taken_for_a_failure(bench, model, command):
    bench.configure(files=case("a"))
    bench.configure(files={"prompts/p.md": "---\ndescription: d\n---\nBe brief.\n"})
    asked, over = threading.Event(), threading.Event()
    model.otherwise = lambda _: asked.set() or (over.wait(60) and "no")
    with subprocess.Popen(
        [HARNESS, *command, "-H", bench.folder, "--trust"],
        stdin=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job ignores it.
    ) as process:
        assert asked.wait(60)
        process.send_signal(signal.SIGINT)
        said = process.communicate()[1]
    over.set()
    assert process.returncode == 130
    assert ("--resume" in said) == (command[0] != "gate")
