"""Importing each changed skill as a run would, and running its tests, in a sandbox of its own."""

import asyncio
import shutil
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from harness.base.conversation import Json
from harness.base.settings import Config
from harness.base.text import clip, one_line
from harness.entries.entry import Entry, root_of
from harness.entries.exports import export_skills
from harness.entries.project import Project
from harness.kernel.interface import Bindings, CellResult, Kernel, KernelSetup, Refusal
from harness.kernel.template import start_template
from harness.proof.gate.change import Change, packages_hint, strictest
from harness.proof.gate.report import Finding
from harness.proof.replay.replaying import scratch_folder
from harness.proof.workspaces import out_of_sight, remove_caches
from harness.runtime.request import RunRequest
from harness.runtime.sandboxes import template_spec
from harness.trajectory.events import Terms

_DETAIL = 3000  # characters
_NO_PYTEST = "pytest is not installed"
# In a process of its own, where no event loop is running. As a package, for `from . import other`.
_PYTEST = """
import importlib.util as u, os, sys, pytest
if os.path.isfile("skill.py"):
    spec = u.spec_from_file_location("skill", "skill.py", submodule_search_locations=[os.getcwd()])
    sys.modules["skill"] = u.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["skill"])
sys.exit(pytest.main(["-q", "--tb=short", "-p", "no:cacheprovider", "--rootdir=.", *sys.argv[1:]]))
"""
_TEST_CELL = f"""
import importlib.util, os, subprocess, sys
if not importlib.util.find_spec("pytest"):
    finish([None, ""])
else:
    env = os.environ | {{"PYTHONPATH": os.pathsep.join(sys.path), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}}
    env.pop("PYTEST_ADDOPTS", None)
    done = subprocess.run([sys.executable, "-c", {_PYTEST!r}, "tests"], env=env, cwd=FOLDER,
                          stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    finish([done.returncode, done.stdout[-20000:].decode(errors="replace")])
"""


async def try_skills(change: Change, request: RunRequest) -> list[Finding]:
    """A note for each skill that works, and an error for each that does not."""
    known = {entry.oid for entry in change.before.entries}
    changed = [e for e in change.after.entries if e.kind == "skill" and e.oid not in known]
    folders = await asyncio.to_thread(export_skills, change.repository, change.after) if changed else {}
    due = [e for e in changed if (folders[e.name] / "skill.py").is_file() or _has_tests(folders[e.name])]
    if not due:
        return []
    config = await asyncio.to_thread(strictest, change, request)
    found = [finding for entry in due for finding in await _try(change, request, config, entry, folders)]
    return list(dict.fromkeys(found))


def _has_tests(folder: Path) -> bool:
    names = (path.name for path in folder.glob("tests/**/*.py"))
    return any(fnmatchcase(name, "test_*.py") or name.endswith("_test.py") for name in names)


async def _try(
    change: Change, request: RunRequest, config: Config, entry: Entry, folders: dict[str, Path]
) -> list[Finding]:
    repository = change.repository
    with scratch_folder() as scratch:
        workspace = scratch / "skill-under-test"
        shutil.copytree(folders[entry.name], workspace)
        terms = Terms(sandbox="workspace", hide=out_of_sight(repository))
        project = Project(workspace, (), workspace.name, (workspace.name,))
        spec = template_spec(repository, config, project, workspace, terms, request.environ, 1)
        # Not the harness's own packages: what this code added to them, later runs would import.
        template = await start_template(replace(spec, packages=None))
        try:
            kernel = await template.kernel(KernelSetup(workspace, 1), _no_host)
            await kernel.bind(Bindings({name: (str(folder), "") for name, folder in folders.items()}))
            finding = await _verdict(change, config, entry, kernel, workspace)
        finally:
            await template.close()
            remove_caches(workspace)
    return [finding, *([Finding("sandbox", "", template.warning, "warning")] if template.warning else [])]


async def _verdict(change: Change, config: Config, entry: Entry, kernel: Kernel, folder: Path) -> Finding:
    path, seconds = change.repository.prefix + root_of(entry.path), config.limits.cell_seconds
    hint = packages_hint(change, config)
    imported = await kernel.execute(f"dir(skills[{entry.name!r}]); None", seconds)
    if imported.status != "ok":
        message = f"The skill does not import: {_cause(imported)}{hint}"
        return Finding("import", path, message, detail=clip(imported.output.strip(), _DETAIL))
    if not _has_tests(folder):
        return Finding("import", path, "It imports, and has no tests.", "note")
    tested = await kernel.execute(f"FOLDER = {str(folder)!r}\n{_TEST_CELL}", seconds)
    if not tested.finished:
        return Finding("tests", path, f"The skill's tests did not finish: {_cause(tested)}")
    code, output = tested.answer
    if code is None:
        fix = "Install it beside git-harness, or add it to `requirements`."
        return Finding("tests", path, f"The skill's tests could not be run: {_NO_PYTEST}. {fix}{hint}")
    if code:
        message = f"The skill's tests fail: {_last_line(output)}{hint}"
        return Finding("tests", path, message, detail=clip(output.strip(), _DETAIL))
    return Finding("tests", path, f"It imports, and its tests pass: {_last_line(output)}", "note")


def _cause(result: CellResult) -> str:
    if result.status in ("timeout", "died"):
        return "it ran past `limits.cell_seconds`." if result.status == "timeout" else "it ended the kernel."
    return _last_line(result.output)


def _last_line(output: str) -> str:
    lines = [line for line in output.splitlines() if line.strip() and not line.startswith("[")]
    return f"{one_line(lines[-1], 300).rstrip('.')}." if lines else "it printed nothing."


async def _no_host(name: str, _: dict[str, Json]) -> Json:
    raise Refusal(f"`{name}` cannot be called while a skill is being imported.")
