"""Only the Git package speaks to Git. It imports GitPython late, and what it remembers is true."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import harness
from harness.git import remotes
from harness.git.command import Git, locate
from harness.git.objects import listed, tree_id
from tests.support.shell import commit, git

PACKAGE = Path(harness.__file__).parent
TAKE_ARGUMENTS = {"attempt", "raw", "maybe", "fields", "command", "options", "gitpython"}


def is_git(node):
    if isinstance(node, ast.Call):
        return isinstance(node.func, ast.Name) and node.func.id == "Git"
    return getattr(node, "id", getattr(node, "attr", "")) in ("git", "_git")


def speaks_git(node):
    match node:
        case ast.Call(func=ast.Name(id="Git"), args=[_, _, *_]) | ast.List(elts=[ast.Constant("git"), *_]):
            return True
        case ast.Call(func=called, args=[_, *_]):
            return is_git(called)
        case ast.Attribute(value=owner, attr=name):
            return is_git(owner) and name in TAKE_ARGUMENTS
        case ast.Import(names=[ast.alias(name=module), *_]) | ast.ImportFrom(module=str(module)):
            return module.partition(".")[0] == "git"
    return False


@pytest.mark.parametrize(
    "code",
    ['repository.git("log")', 'Git(top).maybe("log")', 'run(["git", "log"])', "from git import Repo"],
)
def test_the_check_knows_each_way_to_run_git(code):
    assert any(map(speaks_git, ast.walk(ast.parse(code))))


def test_no_other_package_passes_arguments_to_git():
    folders = [path for path in PACKAGE.iterdir() if path.name not in ("git", "injected", "starter")]
    files = [*PACKAGE.glob("*.py"), *(file for folder in folders for file in folder.resolve().rglob("*.py"))]
    nodes = ((file, node) for file in files for node in ast.walk(ast.parse(file.read_bytes())))
    assert [f"{file}:{node.lineno}" for file, node in nodes if speaks_git(node)] == []


def test_importing_the_package_does_not_import_gitpython():
    modules = ", ".join(f"harness.git.{path.stem}" for path in (PACKAGE / "git").glob("[a-z]*.py"))
    code = f"import sys, {modules}; print('git' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_a_hooks_variables_do_not_send_gitpython_to_another_repository(tmp_path, monkeypatch):
    wanted = commit(tmp_path / "theirs", {"a": "1"})
    commit(tmp_path / "ours", {"b": "1"})
    with monkeypatch.context() as hook:
        hook.setenv("GIT_DIR", str(tmp_path / "theirs/.git"))
        remotes.fetch(Git(tmp_path / "ours"), str(tmp_path / "theirs"), [("main", "refs/fetched")])
    assert git(tmp_path / "ours", "rev-parse", "refs/fetched") == wanted


def test_a_folder_that_becomes_a_repository_is_located_afresh(tmp_path):
    commit(tmp_path / "outer", {"inner/a": "1"})
    assert locate(tmp_path / "outer/inner").top.name == "outer"
    git(tmp_path / "outer/inner", "init", "-q")
    assert locate(tmp_path / "outer/inner").top.name == "inner"


@pytest.mark.parametrize("hashing", ["sha1", "sha256"])
def test_a_trees_id_is_the_one_that_git_gives(tmp_path, hashing):
    git(tmp_path, "init", "-q", f"--object-format={hashing}")
    head = commit(tmp_path, {"a/b": "1", "a.b": "2", "a0": "3", "é": "4"})
    assert tree_id(listed(Git(tmp_path), head, deep=False), head) == git(tmp_path, "rev-parse", "HEAD^{tree}")
