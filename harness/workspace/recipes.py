"""How to install a project's packages, worked out from its own files."""

import json
import re
import shlex
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

_PYTHON_LOCKS = {"uv.lock": "uv", "poetry.lock": "poetry"}
_NODE_LOCKS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "package-lock.json": "npm"}
_NODE_LOCKS |= {"npm-shrinkwrap.json": "npm"}
_MANIFEST = re.compile(
    r"(.*/)?(pyproject\.toml|setup\.(py|cfg)|(uv|poetry|yarn)\.lock|(uv|poetry)\.toml|\.python-version"
    r"|[^/]*requirements[^/]*\.txt|requirements/[^/]*\.txt|constraints[^/]*\.txt|[^/]*\.(whl|tgz|patch)"
    r"|package(-lock)?\.json|npm-shrinkwrap\.json|pnpm-[a-z]+\.yaml|\.(npm|nvm|yarn)rc(\.yml)?)"
)
_FOR_TESTS = ("test", "tests", "testing")
_FOR_WORK = ("dev", "develop", "development")
_LISTS = ("requirements-{}", "requirements_{}", "{}-requirements", "{}_requirements", "requirements/{}")
_TOOLS = '"${TMPDIR:-/tmp}/harness-tools"'


class Recipe(msgspec.Struct, frozen=True):
    """Shell commands, run in order at the top of a workspace."""

    commands: tuple[str, ...]
    detected: bool = False  # if not, they are a case's own, and may do anything


def is_manifest(path: str) -> bool:
    """Whether a file can decide which packages are installed."""
    return bool(_MANIFEST.fullmatch(path))


def python_manager(folder: Path) -> str | None:
    """`uv`, `poetry` or `pip`, if the folder is a Python project."""
    if locked := _locked(folder, _PYTHON_LOCKS):
        return locked
    settings = _parsed(folder / "pyproject.toml")
    if "poetry" in _table(settings, "tool") and "project" not in settings:
        return "poetry"
    declared = {"project", "build-system", "dependency-groups"} & settings.keys()
    return "pip" if declared or (folder / "setup.py").is_file() or _requirement_files(folder) else None


def node_manager(folder: Path) -> str | None:
    """`npm`, `pnpm` or `yarn`, if the folder is a Node project."""
    if not (folder / "package.json").is_file():
        return None
    named = str(package_of(folder).get("packageManager")).partition("@")[0]
    return _locked(folder, _NODE_LOCKS) or (named if named in ("pnpm", "yarn") else "npm")


def package_of(folder: Path) -> dict[str, Any]:
    return _parsed(folder / "package.json")


def recipe_for(top: Path, inside: str = "", commands: Iterable[str] = ()) -> Recipe | None:
    """For work in the folder `inside`. If one of `commands` names `.venv/`, there will be one."""
    folders = [top / part for part in (Path(inside), *Path(inside).parents)]
    python = _nearest(folders, _PYTHON_LOCKS) or next(filter(python_manager, folders), None)
    python = python or (folders[0] if any(".venv/" in command for command in commands) else None)
    node = _nearest(folders, _NODE_LOCKS) or next(filter(node_manager, folders), None)
    steps = [
        step if folder == top else f"cd {shlex.quote(str(folder.relative_to(top)))} && {{ {step}; }}"
        for folder, steps_in in ((python, _python_steps), (node, _node_steps))
        if folder
        for step in steps_in(folder)
    ]
    return Recipe(tuple(steps), detected=True) if steps else None


def _nearest(folders: Sequence[Path], locks: dict[str, str]) -> Path | None:
    return next((folder for folder in folders if _locked(folder, locks)), None)


def _locked(folder: Path, locks: dict[str, str]) -> str | None:
    return next((manager for name, manager in locks.items() if (folder / name).is_file()), None)


def _parsed(path: Path) -> dict[str, Any]:
    """Empty if it is missing or malformed: mending it may be the task."""
    try:
        text = path.read_text(encoding="utf-8-sig") if path.is_file() else ""
        found = tomllib.loads(text) if path.suffix == ".toml" else json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


def _table(settings: dict[str, Any], *keys: str) -> dict[str, Any]:
    for key in keys:
        settings = inner if isinstance(inner := settings.get(key), dict) else {}
    return settings


def _python_steps(folder: Path) -> Iterator[str]:
    settings, manager = _parsed(folder / "pyproject.toml"), python_manager(folder)
    extras = _wanted(_table(settings, "project", "optional-dependencies"))
    groups = _wanted(_table(settings, "dependency-groups"))
    install = ".venv/bin/python -m pip install --quiet"
    if manager == "uv":
        options = [*(f"--extra={name}" for name in extras), *(f"--group={name}" for name in groups)]
        yield _python_tool("uv", shlex.join(["sync", "--frozen", "--quiet", *options]))
        install = _python_tool("uv", "pip install --quiet --python=.venv/bin/python")
    else:
        yield "python3 -m venv .venv"
    if manager == "poetry":
        extras += _wanted(_table(settings, "tool", "poetry", "extras"))
        groups += _wanted(_table(settings, "tool", "poetry", "group"))
        options = [*(f"--extras={name}" for name in extras), *(f"--with={name}" for name in groups)]
        yield _python_tool("poetry", shlex.join(["install", "--no-interaction", *options]))
    elif manager == "pip":
        # One at a time, since a file that has hashes demands them of all that is installed with it.
        yield from (f"{install} -r {shlex.quote(name)}" for name in _requirement_files(folder))
        if wanted := [*_own_package(folder, settings, extras), *_in_groups(settings, groups)]:
            yield f"{install} {shlex.join(wanted)}"
    if any(any(folder.glob(f"{where}*test*.py")) for where in ("", "test*/**/", "*/", "*/test*/")):
        yield f"test -e .venv/bin/pytest || {{ {install} pytest; }}"


def _wanted(names: Iterable[str]) -> list[str]:
    """Those for tests, or else those for development, which often bring much more."""
    return [name for name in names if name in _FOR_TESTS] or [name for name in names if name in _FOR_WORK]


def _python_tool(name: str, arguments: str) -> str:
    """The person's own, or else one from the registry."""
    fetch = f"python3 -m venv {_TOOLS} && {_TOOLS}/bin/pip install --quiet {name}"
    return f'PATH="$PATH":{_TOOLS}/bin; command -v {name} >/dev/null || {{ {fetch}; }} && {name} {arguments}'


def _requirement_files(folder: Path) -> list[str]:
    def named(words: Iterable[str]) -> list[str]:
        paths = (f"{form.format(word)}.txt" for word in words for form in _LISTS)
        return [path for path in paths if (folder / path).is_file()]

    plain = ["requirements.txt"] if (folder / "requirements.txt").is_file() else []
    return plain + (named(_FOR_TESTS) or named(_FOR_WORK))


def _own_package(folder: Path, settings: dict[str, Any], extras: list[str]) -> list[str]:
    project = _table(settings, "project")
    if (
        "build-system" in settings
        or (folder / "setup.py").is_file()
        or (project and (folder / "src").is_dir())
    ):
        extras = extras if project else list(_FOR_TESTS)  # Only setup.py knows, and pip passes over the rest.
        return ["-e", f".[{','.join(extras)}]" if extras else "."]
    lists = [project.get("dependencies"), *map(_table(project, "optional-dependencies").get, extras)]
    return [str(name) for names in lists if isinstance(names, list) for name in names]


def _in_groups(settings: dict[str, Any], groups: list[str]) -> Iterator[str]:
    """The pip that comes with most Pythons has no `--group`."""
    table, names = _table(settings, "dependency-groups"), list(groups)
    for name in names:  # It grows as it is read.
        for item in table[name] if isinstance(table.get(name), list) else ():
            if not isinstance(item, dict):
                yield str(item)
            elif (included := str(item.get("include-group"))) not in names:
                names.append(included)


def _node_steps(folder: Path) -> Iterator[str]:
    package, manager, locked = package_of(folder), node_manager(folder), _locked(folder, _NODE_LOCKS)
    if not any(map(package.get, ("dependencies", "devDependencies", "workspaces"))) and locked != "pnpm":
        return
    name, _, version = str(package.get("packageManager")).partition("+")[0].partition("@")
    version = version if name == manager else ""
    if manager == "pnpm":
        # Copies, since a file that is linked to the store would be shared with later builds.
        store = '--store-dir="${XDG_CACHE_HOME:-$HOME/.cache}/pnpm" --package-import-method=copy'
        frozen = "--frozen-lockfile" if locked else "--no-lockfile"
        yield f"{_node_tool('pnpm', version or '10')} install {frozen} {store}"
    elif manager == "yarn" and (version[:2] not in ("", "1.") or (folder / ".yarnrc.yml").is_file()):
        yield f"YARN_GLOBAL_FOLDER={_TOOLS} {_node_tool('@yarnpkg/cli-dist', version or '4')} install"
    elif manager == "yarn":
        yield f"{_node_tool('yarn', version or '1')} install --frozen-lockfile"
    else:
        yield f"npm {'ci' if locked else 'install --no-package-lock'} --no-audit --no-fund"


def _node_tool(package: str, version: str) -> str:
    """From the registry, in the version that the project names. Corepack would fetch it from elsewhere."""
    program = "pnpm" if package == "pnpm" else "yarn"
    return f"npm exec --yes --package={shlex.quote(f'{package}@{version}')} -- {program}"
