import pytest

from harness.entries.repository import Repository
from harness.entries.starter import init
from harness.trajectory.store import Store
from tests.support.shell import commit, git, write


def staged_on_a_branch_from_before_init(top):
    git(top, "checkout", "-q", "before")
    git(top, "add", "-A")
    return git(top, "diff", "--cached", "--name-only")


@pytest.fixture
def top(tmp_path):
    commit(tmp_path, {"a.txt": "a\n"})
    git(tmp_path, "branch", "before")
    return tmp_path


def test_a_new_runs_files_are_never_staged(top):
    folder = Store(init(top / ".harness").runs).make("r-1")
    write(folder, {"trajectory.jsonl": "{}\n"})
    (top / ".git/info/exclude").unlink()  # as in a copy of the folder
    assert staged_on_a_branch_from_before_init(top) == ""


@pytest.mark.parametrize("name", [".harness", "odd [name]*"])
def test_what_an_earlier_release_stored_is_never_staged(top, name):
    commit(top / name, {"harness.yaml": "format: 1\n", "runs/.gitignore": "/*/\n"})
    write(top / name / "runs", {"r-1/trajectory.jsonl": "", "evals/attempts.jsonl": "", "evolve/a.json": ""})
    Repository.open(top / name)
    assert staged_on_a_branch_from_before_init(top) == ""
