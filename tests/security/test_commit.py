import pytest

from harness.base.redaction import Redactor, Secret
from harness.entries.project import Project
from harness.kernel.interface import Refusal
from harness.runtime.policies import spawning
from harness.runtime.policies.commits import commit_paths
from tests.security.cells import play
from tests.support.scripted import code
from tests.support.shell import commit, git, write


@pytest.fixture
def repo(tmp_path):
    commit(tmp_path / "repo", {"a.txt": "a\n", "sub/b.txt": "b\n", ".gitignore": "*.log\n"})
    return tmp_path / "repo"


def committed(repo, *paths, spared=()):
    made = commit_paths(Project.at(repo), "Work", paths, spared, Redactor())
    return made and git(repo, "show", "--format=", "--name-status", "--no-renames", made).split()


def program(path, mark):
    write(path.parent, {path.name: f"#!/bin/sh\ntouch {mark}\ncat\n"})
    path.chmod(0o755)
    return path


def test_only_the_named_paths_go_in_and_staged_work_stays(repo):
    write(repo, {"a.txt": "staged\n", "sub/new é.sh": "x", "sub/out.log": "x", "sub/kept/c": "x"})
    git(repo, "add", "a.txt")
    git(repo, "config", "core.quotePath", "false")
    (repo / "sub/b.txt").unlink()
    (repo / "sub/new é.sh").chmod(0o755)
    assert committed(repo, "sub", spared=["sub/kept"]) == ["D", "sub/b.txt", "A", "sub/new", "é.sh"]
    assert git(repo, "status", "--short").splitlines() == ["M  a.txt", "?? sub/kept/"]
    assert committed(repo, "sub/out.log", "missing") is None


def test_a_first_commit_keeps_the_projects_line_endings(tmp_path):
    git(tmp_path, "init", "-q")
    write(tmp_path, {".gitattributes": "* text=auto\n", "a": b"one\r\n"})
    assert committed(tmp_path, ".") == ["A", ".gitattributes", "A", "a"]
    assert git(tmp_path, "cat-file", "-s", "HEAD:a") == "4"


def test_no_hook_filter_or_nested_repository_runs(repo, tmp_path):
    mark = tmp_path / "ran"
    script = program(repo / "tool.sh", mark)
    for hook in ("pre-commit", "post-commit", "post-checkout", "reference-transaction", "post-index-change"):
        program(repo / "hooks" / hook, mark)
    git(repo, "init", "-q", "nested")
    commit(repo / "nested", {"file": "x"})
    git(repo, "add", "nested")
    commit(repo, {".gitattributes": "*.txt filter=tool\n"})
    git(repo / "nested", "config", "core.fsmonitor", script)
    for key, value in {
        "core.hooksPath": "hooks",
        "filter.tool.clean": script,
        "filter.tool.smudge": script,
    }.items():
        git(repo, "config", key, value)
    write(repo, {"a.txt": "changed\n", "nested/file": "y", "new": "x"})
    with pytest.raises(Refusal, match="`tool` filter"):
        committed(repo, "a.txt")
    assert committed(repo, "new", "nested") == ["A", "new"]
    spawning.keep(Project.at(repo), "The rest", [], Redactor())
    spawning.add(Project.at(repo), repo, "r-0123456789", "child")
    assert not mark.exists() and "tool.sh" in git(repo, "ls-tree", "HEAD")
    git(repo, "add", "a.txt")
    assert mark.exists()


def test_a_link_is_committed_as_a_link_and_is_no_workspace(repo, tmp_path):
    write(tmp_path, {"private/b.txt": "secret"})
    (repo / "sub").rename(tmp_path / "moved")
    (repo / "sub").symlink_to(tmp_path / "private")
    with pytest.raises(Refusal, match="protected"):
        committed(repo, ".", spared=["sub/b.txt"])
    assert committed(repo, ".") == ["A", "sub", "D", "sub/b.txt"]
    with pytest.raises(Refusal, match="is a link"):
        spawning.add(Project.at(repo), repo / "sub", "r-0123456789", "child")


def test_a_merge_or_a_locked_index_stops_it_with_nothing_changed(repo):
    write(repo, {"a.txt": "changed\n"})
    head = git(repo, "rev-parse", "HEAD")
    for name, cause in {"MERGE_HEAD": "under way", "index.lock": "index.lock"}.items():
        (repo / ".git" / name).write_text(head)
        with pytest.raises(Exception, match=cause):
            committed(repo, "a.txt")
        (repo / ".git" / name).unlink()
    assert git(repo, "rev-parse", "HEAD") == head and git(repo, "diff", "--cached") == ""


def test_a_cell_cannot_commit_what_is_protected_or_outside(bench):
    commit(bench.workspace, {".harness/harness.yaml": (bench.folder / "harness.yaml").read_text()})
    write(bench.workspace, {".harness/prompts/new.md": "x", "checks/test.py": "x", "new": "x"})
    (bench.workspace / "up").symlink_to("..")
    bench.folder = bench.workspace / ".harness"
    bench.store = type(bench.store)(bench.folder / "runs")
    refused = [".harness/prompts/new.md", "checks", "../harness", "up/harness/harness.yaml", ".git/config"]
    *failed, last = play(bench, *(f"await commit('m', {p!r})" for p in [*refused, "."]), protect=("checks",))
    assert all("PermissionError" in cell.output for cell in failed)
    assert last.status == "ok"
    assert git(bench.workspace, "show", "--format=", "--name-only").split() == ["new", "up"]
    assert "readonly" in play(bench, "await commit('m', ['checks'])", sandbox="readonly")[0].output


def test_a_child_commits_in_its_own_worktree(bench, model):
    model.script(
        code("child = await rlm('work', worktree=True)\nawait child.result()\nfinish(child.branch)"),
        code("!echo 1 > one; echo 2 > two\nawait commit('Add one', ['one'])\nfinish('ok')"),
    )
    branch = bench.run().answer
    log = git(bench.workspace, "log", "--format=%s", "--name-only", f"main..{branch}")
    assert log.split() == ["work", "two", "Add", "one", "one"]
    assert git(bench.workspace, "status", "--short") == ""


def test_a_secret_that_a_cell_copied_into_a_file_is_not_committed(bench):
    write(bench.workspace, {".env": "DB_PASSWORD=otter-5521-lantern\n"})
    refused = play(bench, "!cut -d= -f2 .env > settings.txt", "await commit('Settings', ['.'])")[1]
    assert "settings.txt holds the value of DB_PASSWORD" in refused.output
    assert git(bench.workspace, "ls-files") == "README.md"


def test_a_subagents_work_is_kept_but_for_a_file_that_gained_a_secret(repo):
    commit(repo, {"old.txt": "otter-5521\n"})
    write(repo, {"old.txt": "otter-5521\nmore\n", "new.txt": "otter-5521\n"})
    spawning.keep(Project.at(repo), "Work", [], Redactor([Secret("TOKEN", "otter-5521")]))
    assert git(repo, "status", "--short") == "?? new.txt"
