import pytest

from tests.support.shell import call, commit, git, write


def staged_on_a_branch_from_before_init(top):
    git(top, "checkout", "-q", "before")
    git(top, "add", "-A")
    return git(top, "diff", "--cached", "--name-only")


@pytest.fixture
def top(tmp_path):
    commit(tmp_path, {"a.txt": "a\n"})
    git(tmp_path, "branch", "before")
    return tmp_path


def test_a_new_runs_files_are_never_staged(top, model):
    call("init", "-C", top)
    model.script("Done.")
    call("run", "Go.", "-C", top, "--model", "openai/scripted", "--base-url", model.url)
    (top / ".git/info/exclude").unlink()  # as in a copy of the folder
    assert staged_on_a_branch_from_before_init(top) == ""


@pytest.mark.parametrize("name", [".harness", "odd [name]*"])
def test_what_an_earlier_release_stored_is_never_staged(top, name):
    commit(top / name, {"harness.yaml": "format: 1\n", "runs/.gitignore": "/*/\n"})
    write(top / name / "runs", {"r-1/trajectory.jsonl": "", "evals/attempts.jsonl": "", "evolve/a.json": ""})
    call("check", "-H", top / name)
    assert staged_on_a_branch_from_before_init(top) == ""
