"""What a model would otherwise spend its first turn on: the state of Git, the interpreter, the tests."""

import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from harness.base.text import one_line
from harness.entries.project import Project
from harness.git.command import Git
from harness.git.worktree import overview
from harness.workspace.recipes import node_manager, python_manager

_NAMED = 8  # uncommitted paths
_READ = 2**18  # bytes of a file
_PYTHON = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt")
_OTHERS = {"Cargo.toml": "cargo test", "go.mod": "go test ./..."}


def of_git(project: Project) -> str:
    if not project.git_dirs or not (found := overview(Git(project.root))):
        return ""
    branch, paths = found
    named = [one_line(path, 60) for path in paths[:_NAMED]]
    named += [f"{len(paths) - _NAMED:,} more"] * (len(paths) > _NAMED)
    where = f"branch {one_line(branch, 60)}" if branch else "detached HEAD"
    return f"Git at the start: {where}, " + (f"uncommitted: {', '.join(named)}." if paths else "clean.")


def of_tools(project: Project, workspace: Path, environ: Mapping[str, str]) -> str:
    folders = [workspace, *(above for above in workspace.parents if above.is_relative_to(project.root))]
    try:
        python, tests = _python(folders, environ), _test_command(folders, environ)
    except OSError:  # The run can do without these facts.
        return ""
    return " ".join(filter(None, [python, tests and f"Tests: `{tests}`."]))


def _python(folders: list[Path], environ: Mapping[str, str]) -> str:
    """A cell's PATH starts with the nearest `.venv`, even one that is yet to be made."""
    if python := _nearest(folders, ".venv/bin/python"):
        version = re.search(r"^version\w* *= *(\d+\.\d+)", _text(python.parents[1] / "pyvenv.cfg"), re.M)
        notes = [version[1]] if version else []
        if not python.with_name("pip").exists():
            notes.append("no pip" + (", so use uv" if _is_installed("uv", environ) else ""))
        shown = ".venv/bin/python" if python.parents[2] == folders[0] else python
        return f"The shell's `python` is the project's ({', '.join([str(shown), *notes])}), not the kernel's."
    if not (manager := python_manager(folders[0])):
        return ""
    lacking = " (not installed)" if manager != "pip" and not _is_installed(manager, environ) else ""
    return f"The project uses {manager}{lacking} and has no .venv. The shell uses one as soon as you make it."


def _is_installed(program: str, environ: Mapping[str, str]) -> bool:
    return bool(shutil.which(program, path=environ.get("PATH")))


def _test_command(folders: list[Path], environ: Mapping[str, str]) -> str:
    here = folders[0]
    if re.search(r"^test\s*:(?!=)", _text(here / "Makefile"), re.M):
        return "make test"
    if re.search(r'"test"\s*:\s*"(?!echo)', _text(here / "package.json")):
        managers = (node_manager(folder) for folder in folders)  # A workspace's lock file is at its top.
        return next((name for name in managers if name and name != "npm"), "npm") + " test"
    if found := next((command for name, command in _OTHERS.items() if (here / name).is_file()), None):
        return found
    if not any("pytest" in _text(here / name) for name in (*_PYTHON, "tox.ini", "pytest.ini")):
        return ""
    manager = None if _nearest(folders, ".venv/bin/python") else python_manager(here)
    if manager in ("uv", "poetry") and _is_installed(manager, environ):
        return f"{manager} run pytest"
    return "python -m pytest"


def _nearest(folders: list[Path], name: str) -> Path | None:
    return next((folder / name for folder in folders if (folder / name).exists()), None)


def _text(path: Path) -> str:
    if not path.is_file():  # A pipe would never end.
        return ""
    with path.open("rb") as file:
        return file.read(_READ).decode(errors="replace")
