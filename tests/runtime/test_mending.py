"""A small model that is asked to fix a bug. The model is scripted."""

import os
import sys

import pytest

from harness.base.conversation import Answered, Observed, Said
from harness.models.embedded.grammar import grammar_for, is_retry
from tests.support.shell import commit, write

BUG = "def add(a, b):\n    return a - b\n"
TEST = "from shop.sums import add\n\n\ndef test_add():\n    assert add(2, 3) == 5\n"


def rewriting(expression):
    return f"It subtracts.\n\n```python\n%%rewrite shop/sums.py\ndef add(a, b):\n    return {expression}\n```"


@pytest.fixture
def project(bench, monkeypatch, tmp_path):
    """A cell's PATH leaves out the runner's own folder, and the system's Python may have no pytest."""
    for name in ("python", "python3"):
        write(tmp_path, {f"tools/{name}": f'#!/bin/sh\nexec "{sys.executable}" "$@"\n'})
        (tmp_path / "tools" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'tools'}:{os.environ['PATH']}")
    bench.configure(small=True)
    commit(bench.workspace, {"shop/sums.py": BUG, "tests/test_sums.py": TEST})
    return bench.workspace


@pytest.mark.parametrize(
    "task", ["Fix the failing test.", "test_sums.py fails. Please fix it.", "Fix sums.py"]
)
def test_it_is_shown_the_failure_and_the_code_and_only_the_code_may_change(bench, model, project, task):
    model.script(rewriting("a + b"))
    assert bench.run(task).answer.endswith("+    return a + b")
    told = model.requests[0].task
    assert BUG in told
    assert "assert -1 == 5" in told
    assert grammar_for([Said(told)]).endswith('file ::= "shop/sums.py"\n')


def test_a_wrong_fix_does_not_finish_and_the_next_try_is_sampled(bench, model, project):
    model.script(rewriting("a * b"), rewriting("a + b"))
    assert bench.run("Fix add.").status == "done"
    assert "assert 6 == 5" in model.requests[1].last
    turns = [Said(model.requests[0].task), Answered("", ()), Observed("a", "")]
    assert is_retry([*turns, Said("[runner] You are not done.")])
    assert "%%rewrite" not in grammar_for([*turns, Said("Now tell me a joke.")])


def test_of_a_long_file_it_sees_the_function_that_fails_and_what_that_calls(bench, model, project):
    others = "".join(f"def other{number}():\n    return {number}\n" for number in range(500))
    commit(project, {"shop/sums.py": f"{others}def add(a, b):\n    return a - b + other0()\n"})
    model.script(rewriting("a + b"))
    bench.run("Make the tests pass.", until=("python3 -m pytest -q",))
    assert "a - b + other0()\n\ndef other0():\n    return 0\n````" in model.requests[0].task
    assert (project / "shop/sums.py").read_text().startswith(others)


def test_a_function_is_handed_over_as_its_source(bench, model, project):
    model.script(f"```python\n{BUG}```", "```python\nfinish(add)\n```")
    assert bench.run("Write a function that adds.").answer == BUG


def test_a_file_that_it_could_not_write_whole_is_not_offered(bench, model, project):
    commit(project, {"notes.md": "Run:\n```sh\nmkae\n```\n"})
    model.script("Done.")
    bench.run("Fix the typo in notes.md.")
    assert "%%rewrite" not in model.requests[0].task
