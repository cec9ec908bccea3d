import asyncio
import json
import signal
import subprocess
import threading
from dataclasses import replace
from importlib.resources import files

import jsonschema
import pytest

from harness.base.conversation import Usage
from harness.entries.cases import Case
from harness.git.history import log
from harness.proof import suite as results
from harness.proof.jobs import Arm, Attempt, Job, Lost
from harness.proof.results import results_by_commit
from harness.proof.statistics import Summary
from harness.proof.suite import Dispatch, arms_at
from tests.proof.evals.rig import case, suite
from tests.support.shell import HARNESS, harness, write


def test_an_interrupted_suite_resumes_and_counts_no_attempt_twice(bench, model):
    def interrupt(done, *_):
        if done == 2:
            raise InterruptedError

    bench.configure(files=case("a") | case("b"))
    model.script(503)
    model.otherwise = "yes"
    with pytest.raises(InterruptedError):
        suite(bench, interrupt, repeats=2, jobs=1)
    with results.path_of(bench.repository, Attempt).open("a") as file:
        file.write('{"format": 1, "case": "to')
    report = suite(bench, repeats=2, resume=True)
    assert (report.resumed, len(model.requests), report.arms[0].passed, report.passed) == (1, 5, 4, True)
    write(bench.folder, case("b", "Another task."))
    assert suite(bench, repeats=2, resume=True).resumed == 2
    suite(bench, names=["a"], resume=True)
    latest = results_by_commit(bench.repository, log(bench.repository.git, ["HEAD"]))[bench.repository.head()]
    assert (latest.passed, latest.commit) == (4, bench.repository.head())
    schema = json.loads((files("harness") / "schemas/results.json").read_text())
    for kind in (Attempt, Summary):
        jsonschema.validate(
            json.loads(results.path_of(bench.repository, kind).read_text().split("\n")[0]), schema
        )


def test_arms_take_turns_each_on_its_own_tree(bench, model):
    bench.configure(files=case("a") | case("b") | {"prompts/p.md": "---\ndescription: d\n---\nAgree.\n"})
    model.otherwise = lambda asked: "yes" if "Agree." in asked.system else "no"
    report = suite(
        bench, arms=[*arms_at(bench.repository, "HEAD~"), *arms_at(bench.repository, "HEAD")], jobs=1
    )
    assert [arm.pass_rate for arm in report.arms] == [0, 1]
    assert ["Agree." in asked.system for asked in model.requests] == [False, True, True, False]


def test_the_cost_cap_holds_over_parallel_attempts_and_fails_no_case(bench, model):
    bench.configure(files=case("a"), price={"input": 1000, "output": 1000}, max_output_tokens=100)
    model.otherwise = "yes"
    each = suite(bench).spent_usd
    model.requests.clear()
    report = suite(bench, repeats=12, max_cost=6 * each)
    assert report.capped and 0 < report.spent_usd <= 6 * each
    assert [attempt.outcome for attempt in report.attempts] == ["passed"] * len(model.requests)


def test_a_lost_job_is_given_again_and_its_share_counts_as_spent():
    allowances, done, arm = [], [], Arm("a", "tree")

    class Flaky:
        async def attempt(self, job):
            allowances.append(job.allowance)
            if len(allowances) == 1:
                raise Lost("gone")
            return replace(Attempt.of(job), outcome="passed", usage=Usage(cost_usd=1.0))

    jobs = [Job(Case("c", "evals/c.yaml", "t", ()), arm, arm, "m", repeat) for repeat in range(2)]
    asyncio.run(Dispatch(Flaky(), 2, 10.0).run(jobs, done.append))
    assert sorted(attempt.repeat for attempt in done) == [0, 1] and allowances == [5, 5, 4]


def test_the_command_sets_two_models_side_by_side_and_exits_1_on_a_failure(bench, model):
    bench.configure(files=case("a"))
    model.otherwise = lambda asked: "yes" if asked["model"] == "strong" else "no"
    flags = ("eval", "-H", bench.folder, "--trust", "--base-url", model.url, "--model", "strong")
    shown = harness(*flags, "--model", "weak", expect=1).stdout
    assert ["a", "train", "1/1", "0/1"] in [line.split() for line in shown.splitlines()]
    assert "weak against strong is inconclusive" in shown and "too few to tell" in shown
    printed = harness(*flags, "--resume", "--json").json
    assert (printed["passed"], printed["resumed"], len(model.requests)) == (True, 1, 2)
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
    assert process.returncode == 130 and ("--resume" in said) == (command[0] != "gate")
