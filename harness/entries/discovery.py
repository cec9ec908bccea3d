"""Finding the harness that a command uses, and the layers beside it."""

import fcntl
import json
import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypedDict

from harness.base import home
from harness.base.errors import UsageError
from harness.base.files import write_whole
from harness.base.layer import Layer
from harness.base.source import upgrade_advice
from harness.entries import unreviewed
from harness.entries.repository import CONFIG, NESTED, Repository, has_files_in_place, personal_folder

_DEFAULT = "default.json"


class DefaultRecord(TypedDict):
    format: int
    folder: str | None  # none for the personal harness


def find_harness(
    explicit: Path | None, workspace: Path, environ: Mapping[str, str] = os.environ
) -> Repository:
    """`explicit` or `HARNESS_DIR`, alone. Else the nearest of project, team and personal."""
    if explicit is not None:
        return Repository.open(explicit)
    if named := environ.get("HARNESS_DIR"):
        try:
            return Repository.open(named)
        except UsageError as error:
            raise UsageError(f"HARNESS_DIR: {error}") from error
    team = default_harness()
    nearest = _in_project(workspace) or (_team(team) if team else personal_harness())
    return replace(nearest, layers=_layers(nearest.folder, team, workspace))


def layers_around(harness: Path, workspace: Path) -> dict[Layer, str]:
    """For a run that no command starts. It has layers if a command in `workspace` would find this harness."""
    team, project = default_harness(), _in_project(workspace)
    nearest = project.folder if project else team or personal_folder()
    return _layers(nearest, team, workspace) if nearest == harness else {}


def _layers(nearest: Path, team: Path | None, workspace: Path) -> dict[Layer, str]:
    # A folder is one layer only: someone who works inside the team's harness is in no project's.
    names: dict[Path | None, Layer] = {nearest: "project"}
    names |= {team: "team"}
    names |= {personal_folder(): "personal"}
    if "project" not in names.values():
        names |= {_unmade(workspace, names): "project"}
    return {layer: str(folder) for folder, layer in names.items() if folder}


def _unmade(workspace: Path, taken: Collection[Path | None]) -> Path | None:
    """The layer of a project that has only files for other agents. It is never the nearest."""
    start = workspace.resolve()
    top = next((folder for folder in (start, *start.parents) if os.path.lexists(folder / ".git")), None)
    if top is None or top in (*taken, Path.home()) or not has_files_in_place(top):
        return None
    from harness.entries.authorship import may_be_a_cells
    from harness.entries.project import Project

    project = Project.at(top)
    if project.root != top or not project.git_dirs or (top / NESTED).is_symlink():
        return None
    common = project.git_dirs[-1]
    return top / NESTED if os.access(common / "objects", os.W_OK) and not may_be_a_cells(common) else None


def _in_project(workspace: Path) -> Repository | None:
    start = workspace.resolve()
    for folder in (place for above in (start, *start.parents) for place in (above, above / NESTED)):
        if (folder / CONFIG).is_file():
            if unreviewed.is_new(folder):
                raise UsageError(
                    f"{folder / CONFIG} is new or changed since cells could write there, so it is not used. "
                    f"Read that harness, then delete it or allow it with `harness trust -H {folder}`."
                )
            return Repository.open(folder)
    return None


def _team(chosen: Path) -> Repository:
    try:
        return Repository.open(chosen)
    except UsageError as error:
        raise UsageError(f"The team layer: {error} Or choose another with `harness use`.") from error


def personal_harness() -> Repository:
    """The user's own harness, made on first use."""
    folder = personal_folder()
    with (home.folder() / "personal.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (folder / CONFIG).is_file():
            return Repository.open(folder)
        from harness.entries.starter import init

        return init(folder)


def default_harness() -> Path | None:
    """The folder chosen with `harness use`."""
    folder = _record().get("folder")
    return Path(folder) if isinstance(folder, str) else None


def set_default(folder: Path | None) -> None:
    """None goes back to the personal harness."""
    try:
        kept = _record()
    except UsageError:
        kept = {}  # choosing again is how a damaged record is mended
    record = {**kept, **DefaultRecord(format=1, folder=str(folder.resolve()) if folder else None)}
    write_whole(home.folder() / _DEFAULT, json.dumps(record).encode())


def _record() -> dict[str, object]:
    path = home.home() / _DEFAULT
    try:
        record = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise UsageError(f"{path} is damaged ({error}). Choose a harness with `harness use`.") from error
    if not isinstance(record, dict) or record.get("format") != 1:
        raise UsageError(
            f"{path} is not in format 1. {upgrade_advice()}, or choose a harness with `harness use`."
        )
    return record
