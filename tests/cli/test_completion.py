"""Completion, in each real shell."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness.trajectory.store import pending_approvals
from tests.support.scripted import code
from tests.support.shell import HARNESS, harness, wait_for
from tests.support.terminal import Terminal, needs_tmux


@pytest.fixture(autouse=True)
def on_path(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(HARNESS).parent}:{os.environ['PATH']}")


def offered(line):
    asked = {"COMP_WORDS": f"harness {line}", "COMP_CWORD": str(len(line.split(" ")))}
    return harness(env={"_HARNESS_COMPLETE": "bash_complete", **asked}).stdout.replace("plain,", "").split()


def test_runs_edits_approvals_and_paths_are_offered(bench, model):
    learn = 'await harness.create("memory", "exports", "Semicolons.", description="CSV", reason="Told.")'
    model.script(code(learn, "await request_approval('ls', 'Why not.')"))
    run = bench.start(approvals="wait")
    (asked,) = wait_for(lambda: pending_approvals(bench.store))
    (edit,) = bench.edits()
    assert offered(f"show -H {bench.folder} ") == ["last", run]
    assert offered(f"-H {bench.folder} -r r-") == [run]
    assert offered(f"accept -H {bench.folder} ") == [edit.id]
    assert offered(f"revert -H {bench.folder} ") == []
    assert offered(f"approve -H {bench.folder} ") == [asked.id]
    assert offered("run --context RE") == ["file,RE"]


@pytest.mark.parametrize(
    ("typed", "offered"), [("rev", "review"), ("--cont", "--continue"), ("run --unt", "--until")]
)
def test_bash_completes_commands_and_options(typed, offered):
    script = f"""eval "$(_HARNESS_COMPLETE=bash_source {HARNESS})"
COMP_WORDS=(harness {typed}); COMP_CWORD={len(typed.split())}
_harness_completion {HARNESS}; echo "${{COMPREPLY[@]}}" """
    assert offered in subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout.split()


@pytest.mark.skipif(not shutil.which("fish"), reason="fish is not installed")
def test_fish_completes_commands_with_their_help():
    script = "_HARNESS_COMPLETE=fish_source harness | source; complete -C 'harness ref'"
    said = subprocess.run(["fish", "-N", "-c", script], capture_output=True, text=True)
    assert said.stdout.startswith("refine\tLearn from a run")


@needs_tmux
@pytest.mark.skipif(not shutil.which("zsh"), reason="zsh is not installed")
def test_zsh_completes_commands_with_their_help(tmp_path, request):
    terminal = Terminal(tmp_path)
    request.addfinalizer(terminal.close)
    terminal.enter("exec zsh -f")
    terminal.enter('autoload -U compinit; compinit -uD; eval "$(_HARNESS_COMPLETE=zsh_source harness)"')
    terminal.enter("PS1=$((6 * 7))'> '")
    terminal.expect("42>")
    terminal.type("harness rev\t")
    terminal.expect("-- Undo an adopted edit")


@pytest.mark.parametrize("completing", [False, True])
def test_help_and_completion_import_no_command(completing):
    asked = {"_HARNESS_COMPLETE": "zsh_complete", "COMP_WORDS": "harness ", "COMP_CWORD": "1"}
    program = "import atexit, sys\natexit.register(lambda: print(*sys.modules))\n"
    program += "from harness.cli.main import main\nmain()"
    environ = os.environ | (asked if completing else {})
    said = subprocess.run(
        [sys.executable, "-c", program, "--help"], env=environ, capture_output=True, text=True
    )
    assert "Adopt an edit" in said.stdout
    assert "harness.cli.commands" not in said.stdout
    assert not {"rich", "asyncio", "textual", "prompt_toolkit"} & set(said.stdout.split())
