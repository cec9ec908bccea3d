"""Making a harness from the starter that ships in the package."""

import os
import re
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from harness.base.errors import UsageError
from harness.entries.compile import compile_tree
from harness.entries.names import FOLDERS
from harness.entries.repository import CONFIG, NESTED, Repository, personal_folder
from harness.entries.trees import snapshot
from harness.entries.trust import grant
from harness.git import scratch
from harness.git.command import Git, locate
from harness.git.commits import File
from harness.git.landing import NotLanded, commit_files
from harness.git.worktree import is_ignored, project_files

_STARTER = Path(__file__).parent.parent / "starter"
_PACKAGED = {
    "python": re.compile(
        r"(uv|poetry|pdm|Pipfile)\.lock|py(project|lock).*\.toml|requirements.*\.txt|setup\.py"
    ),
    "node": re.compile(r"package(-lock)?\.json|pnpm-lock\.yaml|(yarn|bun)\.lockb?"),
}
_RUNS = {
    "runs/.gitignore": b"# Logs stay on this machine; the evidence that edits cite is committed.\n"
    b"/*\n!/.gitignore\n!/.gitattributes\n!/evidence/\n!/evidence/*\n",
    "runs/.gitattributes": b"# Evidence is cited by hash, so Git must not convert it.\n"
    b"evidence/** -text -filter -ident -working-tree-encoding\n",
}
# Inside a project, a harness must not fail that project's own linters and formatters.
_APART = {
    ".ruff.toml": b"# The project's Ruff settings are not for the harness.\n"
    b'force-exclude = true\nexclude = ["*"]\nlint.select = []\nformat.exclude = ["*"]\n',
    ".prettierrc": b"# Prettier leaves the harness as it is.\nrequirePragma: true\n",
}
_UNCHECKED = b"# flake8: noqa\n# fmt: off\n"  # flake8 and Black read no settings from an inner folder.


def place_for(workspace: Path) -> Path:
    """Where a bare `init` goes: `.harness` beside other work, else the folder itself."""
    found = locate(workspace)
    root = found[0] if found else workspace
    if (workspace / CONFIG).is_file():
        return workspace
    if (root / CONFIG).is_file() or (not found and not any(root.iterdir())):
        return root
    return root / NESTED


def init(folder: Path) -> Repository:
    """Make `folder` a harness and commit the starter. One that is there already is left as it is."""
    folder = folder.expanduser().resolve()
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file. Name a folder for the harness.")
    folder.mkdir(parents=True, exist_ok=True)
    personal, existed = folder == personal_folder(), os.path.lexists(folder / CONFIG)
    found = locate(folder)
    if found and existed and (found[0] != folder or Git(folder).resolve("HEAD")):
        return Repository.open(folder)
    top = folder if found is None or personal or is_ignored(Git(folder), CONFIG) else found[0]
    if found is None or found[0] != top:
        scratch.init(top)
    files = _RUNS if existed else _starter_files(personal, nested=top != folder)
    if not (existed or personal) and (presets := _presets(top)):
        note = "# Cells reach your package indexes, and ask for other hosts."
        files[CONFIG] += f"\n{note}\nsandbox:\n  hosts: [{presets}]\n".encode()
    if files := _lacking(folder, files):
        contents = {(folder / n).relative_to(top).as_posix(): File(d).content for n, d in files.items()}
        try:
            commit_files(Git(top), contents, "Start a harness\n", anywhere=True)
        except NotLanded as error:
            raise UsageError(f"No harness was made in {folder}: {error.cause}.") from error
    repository = Repository.open(folder)
    if not existed:
        compiled = compile_tree(repository, snapshot(repository))
        # A .mcp.json that was lying in the folder is no part of what the user has just made.
        grant(repository, replace(compiled, config=structs.replace(compiled.config, mcp={})), own=True)
    return repository


def _presets(top: Path) -> str:
    """Those for the lock files and manifests of the project."""
    names = {path.rpartition("/")[2] for path in project_files(Git(top)) or ()}
    return ", ".join(preset for preset, signs in _PACKAGED.items() if any(map(signs.fullmatch, names)))


def _starter_files(personal: bool, nested: bool) -> dict[str, bytes]:
    found = {
        path.relative_to(_STARTER).as_posix(): path.read_bytes()
        for name in FOLDERS.values()
        for path in sorted((_STARTER / name).rglob("*"))
        if path.is_file()
        and not any(part.startswith((".", "__pycache__")) for part in path.relative_to(_STARTER).parts)
    }
    if nested:
        found = {name: _UNCHECKED * name.endswith(".py") + data for name, data in found.items()} | _APART
    return {**found, **_RUNS, CONFIG: (_STARTER / ("personal.yaml" if personal else CONFIG)).read_bytes()}


def _lacking(folder: Path, files: dict[str, bytes]) -> dict[str, bytes]:
    """What is not there yet. A skill is one thing: none of ours is mixed into one of theirs."""
    owners = {name: folder.joinpath(*name.split("/")[:2]) for name in files}
    return {
        name: files[name]
        for name, owner in owners.items()
        if not (os.path.lexists(owner) or _linked(owner, folder))
    }


def _linked(path: Path, folder: Path) -> bool:
    return path.parent != folder and path.parent.is_symlink()
