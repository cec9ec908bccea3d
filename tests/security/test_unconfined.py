"""Where nothing can confine cells, none runs until the person says so."""

import contextlib

import pytest

from harness.base.errors import UsageError
from tests.proof.evals.rig import case
from tests.support.scripted import code
from tests.support.shell import harness
from tests.support.terminal import Terminal, needs_tmux


@pytest.fixture(autouse=True)
def no_sandbox(monkeypatch):
    monkeypatch.setenv("HARNESS_SANDBOX", "none")


def command(bench):
    return "run", "Go.", "--trust", "-H", bench.folder, "-C", bench.workspace


def test_with_nobody_to_ask_the_command_exits_2_and_names_the_option(bench, model):
    assert "--sandbox off" in harness(*command(bench), expect=2).stderr
    assert model.requests == []


def test_eval_exits_2_and_names_the_option(bench):
    bench.configure(files=case("one"))
    assert "--sandbox off" in harness("eval", "--trust", "-H", bench.folder, expect=2).stderr


def test_eval_runs_once_the_person_has_allowed_it(bench, model, monkeypatch):
    bench.configure(files=case("one"))
    model.otherwise = "yes"
    monkeypatch.setenv("HARNESS_SANDBOX", "off")
    assert "1/1" in harness("eval", "--trust", "-H", bench.folder).stdout


def test_a_run_that_had_a_sandbox_is_resumed_without_one_only_on_request(bench, model, monkeypatch):
    model.otherwise = "Done."
    monkeypatch.setenv("HARNESS_SANDBOX", "off")
    run = bench.run().run
    monkeypatch.setenv("HARNESS_SANDBOX", "none")
    with pytest.raises(UsageError, match="--sandbox off"):
        bench.resume(run, "Again.")
    assert bench.resume(run, "Again.", sandbox="off").status == "done"


@needs_tmux
@pytest.mark.parametrize(("answer", "status"), [("y", 0), ("", 2)])
def test_a_terminal_is_asked(bench, model, answer, status):
    model.script(code("!touch ran"), "Done.")
    with contextlib.closing(Terminal(bench.workspace, columns=200)) as terminal:
        terminal.start(*command(bench))
        terminal.expect("do all that you can? [y/N]")
        terminal.enter(answer)
        terminal.expect(f"exit={status}")
    assert (bench.workspace / "ran").exists() == (status == 0)
