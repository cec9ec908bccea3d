"""Only the Git package speaks to Git. It imports GitPython late, and what it remembers is true."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import harness
from tests.support.checkout import Checkout
from tests.support.shell import call, commit, git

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


def test_a_hooks_variables_do_not_send_gitpython_to_another_repository(checkout, tmp_path, monkeypatch):
    commit(tmp_path / "theirs", {"memories/tea.md": "Tea is at four.\n"})
    with monkeypatch.context() as hook:
        hook.setenv("GIT_DIR", str(tmp_path / "theirs/.git"))
        checkout.call("add", f"file://{tmp_path}/theirs")
    assert checkout.git("show", "HEAD:memories/tea.md").endswith("Tea is at four.")
    assert git(tmp_path / "theirs", "for-each-ref", "--format=%(refname)") == "refs/heads/main"


def test_a_folder_that_becomes_a_repository_is_located_afresh(tmp_path):
    outer = commit(tmp_path, {"inner/harness.yaml": "format: 1\n"})
    call("check", "-H", tmp_path / "inner")
    git(tmp_path / "inner", "init", "-q")
    commit(tmp_path / "inner", {"harness.yaml": "format: 1\n"})
    inner = Checkout(tmp_path / "inner")
    inner.accept(inner.memory())
    assert git(tmp_path, "rev-parse", "HEAD") == outer


@pytest.mark.parametrize("hashing", ["sha1", "sha256"])
def test_a_committed_harness_is_recognised_by_its_trees_id_and_needs_no_ref(model, tmp_path, hashing):
    """The runner works that id out itself, and would hold a tree whose id differs from Git's."""
    git(tmp_path, "init", "-q", f"--object-format={hashing}")
    files = {"harness.yaml": "", "harness.lock": "format: 1\n", ".mcp.json": "{}", "memories/é.md": "Tea."}
    commit(tmp_path, files | {"README.md": "No part of it."})
    model.script("Done.")
    call("run", "Go.", "-H", tmp_path, "--model", "openai/scripted", "--base-url", model.url)
    assert git(tmp_path, "for-each-ref", "refs/harness") == ""
