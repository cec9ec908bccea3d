"""The driver of `make learn`, on scripted players. None of this is evidence that a model learns."""

import json
import os
import subprocess
import sys

import pytest

from benchmarks.learning import catalog
from benchmarks.learning.__main__ import main
from benchmarks.learning.suites import long_context
from tests.support.scripted import code


@pytest.fixture
def measure(tmp_path, capsys, monkeypatch):
    """On the long-context suite, without its longest texts."""
    script = (catalog.SCRIPTS / "long_context.py").read_text()
    short = 'LENGTHS = {"train": [1000, 1000], "holdout": [1000, 50_000]}\nif __name__'
    (tmp_path / "long_context.py").write_text(script.replace("if __name__", short))
    monkeypatch.setattr(catalog, "SCRIPTS", tmp_path)

    def run(*flags):
        status = main(["long-context", "--folder", str(tmp_path / "learning"), *flags])
        return status, capsys.readouterr()

    return run


def test_every_arm_is_measured_once_and_the_gate_never_sees_the_holdout(measure, tmp_path, monkeypatch):
    monkeypatch.setattr("benchmarks.learning.experiment.TRIES", 0)
    flags = ("--model", "scripted", "--train", "5", "--holdout", "1")
    status, output = measure(*flags)
    assert status == 0, output.err
    assert "a scripted player, which is no model" in output.out
    assert "no kernel | 0 of 1 | 0% (0% to 79%) | +0 " in output.out
    assert "| No harness | 0 of 1 |" in output.out
    assert "| Refined with the gate | 1 of 1 | 100% (21% to 100%) | +100" in output.out
    folder = tmp_path / "learning"
    (gated,) = json.loads((folder / "progress.json").read_text())["gated"].values()
    assert [case["name"][:5] for case in gated["cases"]] == ["train"] * 5
    assert (folder / "results.png").read_bytes().startswith(b"\x89PNG")
    runs = sorted((folder / "harness" / "runs").iterdir())
    assert measure(*flags)[1].out == output.out
    assert sorted((folder / "harness" / "runs").iterdir()) == runs


def test_an_outage_is_resumed_and_the_gate_keeps_out_what_it_cannot_tell_is_better(measure, model):
    def pupil(asked):
        if "You are the refiner" in asked.system:
            return "Saved." if asked.turn else code("await harness.create('prompt', 'tip', 'TIP')")
        return (
            code("import re; finish(re.findall('is (.......)', context))") if "TIP" in asked.system else "No."
        )

    flags = ("--model", "openai/scripted", "--base-url", model.url, "--train", "1", "--holdout", "1")
    model.otherwise = 401
    status, output = measure(*flags)
    assert status == 1
    assert "Its price is unknown" in output.err
    assert "again" in output.err
    model.otherwise = pupil
    assert "| Refined with the gate | 0 of 1 |" in measure(*flags)[1].out
    assert sum("TIP" in asked.system for asked in model.requests) == 2  # the gate's, and the ungated arm's
    assert "another folder" in measure(*flags, "--seed", "1")[1].err


def test_a_text_that_does_not_fit_is_not_sent_directly(measure, model):
    model.otherwise = "No."
    _, output = measure("--model", "openai/scripted", "--base-url", model.url, "--arms", "direct")
    assert "4 of the texts do not fit" in output.out
    assert len(model.requests) == 4


@pytest.mark.parametrize(("answer", "status"), [("It is 1234567.", 0), ("1234567 or 7654321", 1), ("", 1)])
def test_a_long_context_answer_cannot_pass_by_listing_candidates(tmp_path, answer, status):
    expected = {"all": ["1234567"], "like": long_context.KINDS[long_context.needle]}
    (tmp_path / "expected.json").write_text(json.dumps(expected))
    (tmp_path / "answer").write_text(answer)
    environ = os.environ | {"HARNESS_ANSWER_FILE": "answer"}
    done = subprocess.run([sys.executable, long_context.__file__, "grade"], cwd=tmp_path, env=environ)
    assert done.returncode == status
