"""Importing every skill as a run would and running its tests. A changed one also faces the base's."""

import ast
import asyncio
import hashlib
import os
import re
import shutil
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from importlib.util import decode_source
from pathlib import Path

import msgspec

from harness import __version__
from harness.base.conversation import Json
from harness.base.files import write_whole
from harness.base.settings import Config
from harness.base.text import clip, count, one_line
from harness.entries.entry import Entry
from harness.entries.exports import export_skills
from harness.entries.names import root_of
from harness.entries.project import Project
from harness.entries.repository import cache_folder
from harness.kernel.interface import Bindings, CellResult, Kernel, KernelSetup, Refusal
from harness.kernel.sandbox import remove_caches
from harness.kernel.scratch import remove
from harness.kernel.template import start_template
from harness.proof.gate.change import Change, packages_hint, strictest
from harness.proof.gate.report import WEAKENED, Finding
from harness.proof.gate.static import Author, Provenance
from harness.proof.gate.unreached import unreached
from harness.proof.replay.replaying import scratch_folder
from harness.proof.workspaces import out_of_sight
from harness.runtime.request import RunRequest
from harness.runtime.sandboxes import template_spec
from harness.trajectory.events import Terms

_DETAIL = 3000  # characters
_LINES = 20  # named in one warning
_NO_PYTEST = "pytest is not installed. Install it beside git-harness, or add it to `requirements`."
_PYTEST_FILES = ("conftest.py", "pytest.ini", "pyproject.toml", "setup.cfg", "tox.ini")  # beside tests/
_GONE = re.compile(r"AttributeError: module 'skill' has no attribute|ImportError: cannot import .* 'skill'")
# In a process of its own, where no event loop is running.
_TEST_CELL = """
import importlib.util, json, os, subprocess, sys, tempfile
if not importlib.util.find_spec("pytest"):
    finish(None)
env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
env.pop("PYTEST_ADDOPTS", None)
with tempfile.NamedTemporaryFile("r") as record:
    done = subprocess.run([sys.executable, "-c", SOURCE, record.name], env=env, cwd=FOLDER,
                          stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    finish({"output": done.stdout[-20000:].decode(errors="replace"), **json.loads(record.read() or "{}")})
"""


@dataclass(frozen=True)
class _Tried:
    """One skill's code under one set of tests. `fault` completes "The skill"."""

    fault: str = ""
    check: str = "tests"
    output: str = ""
    code: int | None = None  # pytest's, if it came to its end
    checks: dict[str, int] = field(default_factory=dict)  # each with how many passing tests made it
    failures: dict[str, str] = field(default_factory=dict)  # by test
    ran: frozenset[int] = frozenset()  # the lines of skill.py


async def try_skills(change: Change, origins: Provenance, request: RunRequest) -> list[Finding]:
    """A note for each changed skill that works, and an error for each skill that does not."""
    folders = await asyncio.to_thread(export_skills, change.repository, change.after)
    # The tests of another agent's skill are the project's own to run, unless it has a skill.py.
    skills = [e for e in change.after.entries if e.kind == "skill" and (e.functions or not e.in_place)]
    changed = [e for e in skills if (old := change.before.find("skill", e.name)) is None or old.oid != e.oid]
    earlier = await asyncio.to_thread(export_skills, change.repository, change.before) if changed else {}
    due = [e for e in skills if _has_code(folders[e.name]) or _has_tests(earlier.get(e.name))]
    if not due:
        return []
    bench = _Bench(change, request, await asyncio.to_thread(strictest, change, request), folders)

    async def examine(entry: Entry) -> list[Finding]:
        path, folder = change.repository.outer(root_of(entry.path)), folders[entry.name]
        own = await bench.tried(entry, folder, folder, anew=entry in changed)
        hint = packages_hint(change, bench.config)
        if own.fault:
            finding = Finding(own.check, path, f"The skill{own.fault}{hint}", detail=_detail(own))
            if entry in changed:
                return [finding]
            # Where the gate lacks a package, it has not shown the skill to be broken.
            unable = _NO_PYTEST in own.fault or (hint and "ModuleNotFoundError" in own.output)
            return [replace(finding, severity="warning") if unable else finding.as_inherited()]
        if entry not in changed:
            return []
        said = f"its tests pass: {_last_line(own.output)}" if own.code == 0 else "has no tests."
        found = [Finding(own.check, path, f"It imports, and {said}", "note")]
        old = earlier.get(entry.name)
        if lines := unreached(_source(old), _source(folder), own.ran):
            shown = ", ".join(map(str, lines[:_LINES])) + ", …" * (len(lines) > _LINES)
            message = f"No test runs what changed at {'line' if len(lines) == 1 else 'lines'} {shown}."
            found.append(Finding("tests", f"{path}/skill.py", message, "warning"))
        if old and _has_tests(old):
            was, same = await bench.tried(entry, old, old), _tests(old) == _tests(folder)
            faced = own if same else await bench.tried(entry, folder, old, anew=True)
            found += _against_base(path, was, faced, own, origins.author_of(f"{path}/", tests=not same))
        return found

    tasks = [asyncio.create_task(examine(entry)) for entry in due]
    try:
        found = [finding for findings in await asyncio.gather(*tasks) for finding in findings]
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return [*found, *(Finding("sandbox", "", warning, "warning") for warning in bench.warnings)]


def _against_base(path: str, was: _Tried, faced: _Tried, own: _Tried, author: Author) -> Iterator[Finding]:
    """The base's code and tests, the new code under the base's tests, and the new code under its own.

    A person may rewrite a test along with the behaviour, or remove it with its function. To break one and
    leave fewer checks is an error whoever does it.
    """
    before, after = _canonical(was.checks), _canonical(own.checks)
    lost = list(before - after)
    broken = {test: why for test, why in faced.failures.items() if test not in was.failures}
    if faced.code is None and was.code is not None:
        broken = {"tests": faced.fault}
    if not lost and not broken:
        return
    facts = [f"{count(len(broken), 'test')} of the base would fail on the new code"] if broken else []
    facts += (
        [f"its tests make {count(len(lost), 'check')} of the base's less often, or never"] if lost else []
    )
    message = f"Its tests were dropped or weakened: {', and '.join(facts)}."
    shown = [f"{test}: {one_line(why, 200)}" for test, why in broken.items()]
    detail = clip("\n".join([*shown, *(f"lost: {check}" for check in lost)]), _DETAIL)
    gutted = after.total() < before.total() and not all(map(_GONE.match, broken.values()))
    if author == "agent":
        yield Finding(WEAKENED, path, f"{message} A self-edit may only add to them.", detail=detail)
    elif author == "person" and gutted:
        advice = "If that is meant, first remove those tests in a change of their own."
        yield Finding(WEAKENED, path, f"{message} {advice}", detail=detail)
    else:
        yield Finding(WEAKENED, path, message, "warning", detail)


def _canonical(checks: dict[str, int]) -> Counter[str]:
    """Layout is no difference, `a and b` is two checks, and `assert True` is none."""
    found: Counter[str] = Counter()
    for text, times in checks.items():
        try:
            whole = ast.parse(f"({text}\n)", mode="eval").body
        except (SyntaxError, ValueError, RecursionError):
            found[text] += times
            continue
        parts = whole.values if isinstance(whole, ast.BoolOp) and isinstance(whole.op, ast.And) else [whole]
        found.update({ast.unparse(part): times for part in parts if not isinstance(part, ast.Constant)})
    return found


def _has_tests(folder: Path | None) -> bool:
    names = (path.name for path in (folder.glob("tests/**/*.py") if folder else ()))
    return any(fnmatchcase(name, "test_*.py") or name.endswith("_test.py") for name in names)


def _source(folder: Path | None) -> str:
    with suppress(OSError, SyntaxError, ValueError):  # There is none, or the base's is broken.
        return decode_source((folder / "skill.py").read_bytes()) if folder else ""
    return ""


def _has_code(folder: Path) -> bool:
    return (folder / "skill.py").is_file() or _has_tests(folder)


def _tests(folder: Path) -> dict[Path, bytes]:
    paths = [*folder.glob("tests/**/*"), *(folder / name for name in _PYTEST_FILES)]
    return {path.relative_to(folder): path.read_bytes() for path in paths if path.is_file()}


class _Bench:
    """Each trial has a sandbox of its own. One that passed is remembered, for skills that do not change."""

    def __init__(self, change: Change, request: RunRequest, config: Config, folders: dict[str, Path]) -> None:
        self._repository, self._environ, self._folders = change.repository, request.environ, folders
        self.config, self._turns = config, asyncio.Semaphore(min(os.cpu_count() or 1, 4))
        self.warnings: set[str] = set()

    async def tried(self, entry: Entry, code: Path, tests: Path, anew: bool = False) -> _Tried:
        """`code` and `tests` are exports, whose paths name their content."""
        facts = (code, tests, self.config.requirements, self.config.kernel, sys.prefix, __version__)
        kept = (
            cache_folder(self._repository, "skill-tests") / hashlib.sha256(repr(facts).encode()).hexdigest()
        )
        with suppress(OSError, msgspec.MsgspecError):
            if not anew:
                return msgspec.json.decode(kept.read_bytes(), type=_Tried)
        async with self._turns:
            result = await self._run(entry, code, tests)
        with suppress(OSError):  # The next gate is only slower.
            if not result.fault:
                write_whole(kept, msgspec.json.encode(result))
        return result

    async def _run(self, entry: Entry, code: Path, tests: Path) -> _Tried:
        with scratch_folder() as scratch:
            workspace = scratch / "skill-under-test"
            _assemble(workspace, code, tests)
            terms = Terms(sandbox="workspace", hide=out_of_sight(self._repository))
            project = Project(workspace, (), workspace.name, (workspace.name,))
            spec = template_spec(self._repository, self.config, project, workspace, terms, self._environ, 1)
            # Not the harness's own packages: what this code added to them, later runs would import.
            template = await start_template(replace(spec, packages=None))
            try:
                self.warnings |= {template.warning} if template.warning else set()
                kernel = await template.kernel(KernelSetup(workspace, 1), _no_host)
                folders = self._folders | {entry.name: code}
                await kernel.bind(Bindings({name: (str(folder), "") for name, folder in folders.items()}))
                return await _trial(kernel, entry.name, workspace, self.config.limits.cell_seconds)
            finally:
                await template.close()
                remove_caches(workspace)


def _assemble(workspace: Path, code: Path, tests: Path) -> None:
    shutil.copytree(code, workspace)
    if tests == code:
        return
    workspace.chmod(0o755)
    for name in ("tests", *_PYTEST_FILES):
        remove(workspace / name)
        if (source := tests / name).exists():
            shutil.copytree(source, workspace / name) if source.is_dir() else shutil.copy(source, workspace)


async def _trial(kernel: Kernel, name: str, folder: Path, seconds: float) -> _Tried:
    imported = await kernel.execute(f"dir(skills[{name!r}]); None", seconds)
    if imported.status != "ok":
        return _Tried(f" does not import: {_cause(imported)}", "import", imported.output)
    if not _has_tests(folder):
        return _Tried(check="import")
    source = Path(__file__).with_name("skill_tests.py").read_text(encoding="utf-8")
    tested = await kernel.execute(f"FOLDER, SOURCE = {str(folder)!r}, {source!r}\n{_TEST_CELL}", seconds)
    if not tested.finished:
        return _Tried(f"'s tests did not finish: {_cause(tested)}")
    if tested.answer is None:
        return _Tried(f"'s tests could not be run: {_NO_PYTEST}")
    try:
        result = msgspec.convert(tested.answer, _Tried)
    except msgspec.ValidationError as error:
        return _Tried(f"'s tests left no usable record: {error}.")
    ending = "did not finish" if result.code is None else "fail"
    return replace(
        result, fault=f"'s tests {ending}: {_last_line(result.output)}" if result.code != 0 else ""
    )


def _detail(tried: _Tried) -> str:
    return clip(tried.output.strip(), _DETAIL)


def _cause(result: CellResult) -> str:
    if result.status in ("timeout", "died"):
        return "it ran past `limits.cell_seconds`." if result.status == "timeout" else "it ended the kernel."
    return _last_line(result.output)


def _last_line(output: str) -> str:
    lines = [line for line in output.splitlines() if line.strip() and not line.startswith("[")]
    return f"{one_line(lines[-1], 300).rstrip('.')}." if lines else "it printed nothing."


async def _no_host(name: str, _: dict[str, Json]) -> Json:
    raise Refusal(f"`{name}` cannot be called while a skill is being imported.")
