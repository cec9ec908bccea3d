import pytest

from tests.security.cells import needs_sandbox, play, told
from tests.support.scripted import code
from tests.support.shell import commit, git, write


@pytest.fixture
def repo(tmp_path):
    commit(tmp_path / "repo", {"a.txt": "a\n", "sub/b.txt": "b\n", ".gitignore": "*.log\n"})
    return tmp_path / "repo"


def program(path, mark):
    write(path.parent, {path.name: f"#!/bin/sh\ntouch {mark}\ncat\n"})
    path.chmod(0o755)
    return path


def in_a_worktree(bench, *cells, **fields):
    """Gives the branch of a subagent that ran these cells in a worktree."""
    spawn = "child = await rlm('Work.', worktree=True)\nawait child.result()\nfinish(child.branch)"
    bench.model.script(code(spawn), code(*cells, "finish(1)"))
    return bench.run(**fields).answer


def test_a_link_is_committed_as_a_link_and_is_not_followed(bench, repo, tmp_path):
    write(tmp_path, {"private/b.txt": "secret"})
    (repo / "sub").rename(tmp_path / "moved")
    (repo / "sub").symlink_to(tmp_path / "private")
    through, whole = play(
        bench, "await commit('Work', ['sub/b.txt'])", "await commit('Work', ['.'])", workspace=str(repo)
    )
    assert "PermissionError" in through.output
    assert whole.status == "ok"
    assert git(repo, "show", "--format=", "--name-status").split() == ["A", "sub", "D", "sub/b.txt"]


@needs_sandbox
def test_a_workspace_that_became_a_link_gets_no_worktree(bench, model, repo, tmp_path):
    def swap(_):
        (repo / "sub").rename(tmp_path / "moved")
        (repo / "sub").symlink_to(tmp_path / "moved")
        return code("await rlm('Work.', worktree=True)")

    model.script(code("1"), swap, "Done.")
    assert "is a link" in bench.outputs(bench.run(workspace=str(repo / "sub")).run)[1]


def test_only_the_named_paths_go_in_and_staged_work_stays(bench):
    repo = bench.workspace
    commit(repo, {"sub/b.txt": "b\n", ".gitignore": "*.log\n"})
    write(repo, {"README.md": "staged\n", "sub/new é.sh": "x", "sub/out.log": "x", "sub/kept/c": "x"})
    git(repo, "add", "README.md")
    git(repo, "config", "core.quotePath", "false")
    (repo / "sub/b.txt").unlink()
    cells = "await commit('Work', ['sub', 'missing'])", "await commit('Work', ['sub'])"
    assert [cell.status for cell in play(bench, *cells, protect=("sub/kept",))] == ["error", "ok"]
    assert git(repo, "show", "--format=", "--name-status").split() == [
        "D",
        "sub/b.txt",
        "A",
        "sub/new",
        "é.sh",
    ]
    assert git(repo, "status", "--short").splitlines() == ["M  README.md", "?? sub/kept/"]
    assert "sub/kept/" in told(bench, bench.store.resolve("last"), "commit")[0]


@needs_sandbox
def test_the_projects_hook_runs_in_the_sandbox_and_can_stop_the_commit(bench, tmp_path):
    hook = bench.workspace / ".git/hooks/pre-commit"
    write(hook.parent, {hook.name: f"#!/bin/sh\ntouch {tmp_path}/outside\necho Lint failed\nexit 1\n"})
    hook.chmod(0o755)
    (cell,) = play(bench, "!echo x > new\nawait commit('Add', ['new'])")
    assert "Nothing was committed" in cell.output
    assert "Lint failed" in cell.output
    assert git(bench.workspace, "status", "--short") == "?? new"
    assert not (tmp_path / "outside").exists()


def test_a_first_commit_keeps_the_projects_line_endings(bench, tmp_path):
    git(tmp_path, "init", "-q", "new")
    write(tmp_path / "new", {".gitattributes": "* text=auto\n", "a": b"one\r\n"})
    play(bench, "await commit('First', ['.'])", workspace=str(tmp_path / "new"))
    assert git(tmp_path / "new", "cat-file", "-s", "HEAD:a") == "4"


@needs_sandbox
def test_no_hook_filter_or_nested_repository_runs_outside_the_sandbox(bench, tmp_path):
    repo, mark = bench.workspace, tmp_path / "ran"
    play(bench, "'Cells have been here.'")
    script = program(repo / "tool.sh", mark)
    for hook in ("pre-commit", "post-commit", "post-checkout", "reference-transaction", "post-index-change"):
        program(repo / "hooks" / hook, mark)
    git(repo, "init", "-q", "nested")
    commit(repo / "nested", {"file": "x"})
    git(repo, "add", "nested")
    commit(repo, {".gitattributes": "*.txt filter=tool\n"})
    git(repo / "nested", "config", "core.fsmonitor", script)
    for key in ("filter.tool.clean", "filter.tool.smudge"):
        git(repo, "config", key, script)
    git(repo, "config", "core.hooksPath", "hooks")
    write(repo, {"a.txt": "changed\n", "nested/file": "y", "new": "x"})
    assert play(bench, "await commit('Some', ['a.txt', 'new'])")[0].status == "ok"
    assert in_a_worktree(bench, "!echo more >> a.txt")
    assert not mark.exists()
    git(repo, "add", "--renormalize", "a.txt")
    assert mark.exists()


@needs_sandbox
@pytest.mark.parametrize("writable", [True, False])
def test_the_runner_starts_a_filter_only_if_no_cell_can_have_written_it(bench, tmp_path, writable):
    repo, mark = bench.workspace, tmp_path / "ran"
    commit(repo, {".gitattributes": "*.txt filter=tool\n", "a.txt": "a\n"})
    play(bench, "'Cells have been here.'")
    git(repo, "config", "filter.tool.clean", program((repo if writable else tmp_path) / "bin/tool", mark))
    git(repo, "config", "filter.tool.required", "true")
    write(repo, {"a.txt": "b\n"})  # Its size is the same, so Git must read it.
    play(bench, "'And again.'")
    assert "uncommitted: a.txt" in bench.model.requests[-1].text
    assert mark.exists() != writable


def test_a_locked_index_stops_it_with_nothing_changed(bench):
    write(bench.workspace, {"README.md": "changed\n", ".git/index.lock": ""})
    assert "index.lock" in play(bench, "await commit('Work', ['README.md'])")[0].output
    assert git(bench.workspace, "rev-list", "--count", "HEAD") == "1"


def test_a_worktree_starts_from_the_workspace_as_it_is(bench, repo):
    write(repo, {"a.txt": "edited\n", "new/file": "x", "hidden/file": "x"})
    (repo / "sub/b.txt").unlink()
    before = git(repo, "status", "--short")
    branch = in_a_worktree(bench, workspace=str(repo), hide=(str(repo / "hidden"),))
    changed = git(repo, "diff", "--name-status", "main", branch).split()
    assert changed == ["M", "a.txt", "A", "new/file", "D", "sub/b.txt"]
    assert git(repo, "status", "--short") == before


def undone(bench, expect=0):
    return bench.json("undo", expect=expect)


def state(repo):
    asked = ("for-each-ref refs/heads", "stash list --format=%H%gs", "status -sb", "diff", "diff --cached")
    return [git(repo, *line.split()) for line in asked]


@needs_sandbox
def test_undo_brings_back_a_branch_a_stash_and_staged_work_even_after_gc(bench):
    repo = bench.workspace
    git(repo, "switch", "-qc", "mine")
    commit(repo, {"only-here": "x"})
    git(repo, "switch", "-q", "main")
    for text, line in (("stashed", "stash"), ("staged", "add ."), ("unstaged", "status")):
        write(repo, {"README.md": text})
        git(repo, "-c", "user.name=A", "-c", "user.email=a@example.com", *line.split())
    before = state(repo)
    cell = "git branch -D mine; git stash drop; git reset --hard; git switch -c new; git tag v1"
    assert play(bench, f"%%bash -e\n{cell}")[0].status == "ok"
    after = state(repo)
    git(repo, "gc", "-q", "--prune=now")
    assert "the branch mine" in undone(bench).git
    assert state(repo) == before
    undone(bench)
    assert state(repo) == after


def test_undo_leaves_git_alone_once_the_person_has_built_on_it(bench):
    play(bench, "!echo x > new\nawait commit('Add', ['new'])")
    commit(bench.workspace, {"later": "x"}, "Mine")
    assert "you have changed the branch main" in undone(bench, expect=1).clashes[0].reason
    assert git(bench.workspace, "log", "-1", "--format=%s") == "Mine"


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


def test_a_subagents_work_is_kept_but_for_a_file_that_gained_a_secret(bench, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "otter-5521-lantern")
    commit(bench.workspace, {"old.txt": "otter-5521-lantern\n"})
    branch = in_a_worktree(bench, "!cp old.txt new.txt; echo more >> old.txt")
    assert git(bench.workspace, "diff", "--name-only", "main", branch) == "old.txt"


def test_a_subagent_cannot_remove_the_harness_by_replacing_a_folder_above_it(bench):
    bench.folder = bench.workspace / "tools/harness"
    bench.configure()
    branch = in_a_worktree(bench, "!rm -r tools; echo x > tools", sandbox="off")
    assert git(bench.workspace, "diff", "--name-only", "main", branch) == ""
