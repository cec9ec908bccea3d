"""Harness files that a cell may have written. None is used until a person has reviewed it.

No sandbox can forbid a name in every folder, and no mount can cover a path that is missing. So the places
that cells can write are recorded before any cell runs, which also holds if the runner is then killed.
"""

import fcntl
import json
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from harness.base import home
from harness.base.files import write_whole
from harness.entries.repository import COMPILED_PATHS, NESTED, Repository
from harness.git.worktree import points_back


@dataclass
class _Record:
    """Of a harness that this user has run or trusted."""

    folder: str
    exposed: list[str] = field(default_factory=list)  # top-level names, or single versions of files
    reviewed: list[str] = field(default_factory=list)  # versions of files
    format: int = 1


def version(path: str, item: tuple[str, str]) -> str:
    return f"{item[1]} {path}"


def open_to_cells(root: Path) -> None:
    """Record that cells can write under `root` from now on."""
    with suppress(FileExistsError):
        (home.folder("writable") / home.key_of(root.resolve())).touch(exist_ok=False)


def known_under(roots: Iterable[Path]) -> list[Path]:
    """The folders of the harnesses there that this user has run or trusted."""
    records = filter(None, map(_read, sorted(home.folder("harnesses").glob("*.json"))))
    inside = tuple(f"{str(root).rstrip('/')}/" for root in roots)
    return [Path(record.folder) for record in records if f"{record.folder}/".startswith(inside)]


def _open_since(folder: Path) -> int | None:
    marks = (home.home() / "writable" / home.key_of(above) for above in (folder, *folder.parents))
    return min((mark.stat().st_mtime_ns for mark in marks if mark.exists()), default=None)


def forged_git(workspace: Path, top: Path, git_dir: Path, common_dir: Path) -> Path | None:
    """A `.git` that cells could have made and that claims another folder, which it would open to them."""
    nearest = next((up for up in (workspace, *workspace.parents) if os.path.lexists(up / ".git")), top)
    if nearest == top and common_dir.is_relative_to(top) and git_dir.is_relative_to(top):
        return None
    if (since := _open_since(nearest)) is None:
        return None
    if nearest == top and (
        (top / ".git").lstat().st_ctime_ns < since or points_back(top, git_dir, common_dir)
    ):
        return None
    return nearest / ".git"


def is_new(folder: Path) -> bool:
    """Whether the user has never used this harness, and it has changed since cells could write it."""
    if _path(folder.resolve()).exists() or folder.is_relative_to(home.home()):
        return False
    if (since := _open_since(folder)) is None:
        return False
    paths = [folder / name for name in COMPILED_PATHS] + ([folder] if folder.name == NESTED else [])
    for path in paths:  # It grows as it is read. No program can set the time that is compared.
        with suppress(OSError):
            if path.lstat().st_ctime_ns >= since:
                return True
            if path != folder and not path.is_symlink():
                paths += path.iterdir()
    return False


def files(repository: Repository, tree: str) -> dict[str, tuple[str, str]]:
    """Those of the tree's files that lie uncommitted where a cell could write, and have had no review."""
    record = _read(_path(repository.folder))
    if not record or not any(
        " " in name or os.path.lexists(repository.folder / name) for name in record.exposed
    ):
        return {}
    from harness.entries import trees  # Every command imports this module, and few get here.

    on_disk = trees.files(repository, trees.snapshot(repository))
    committed = trees.files(repository, trees.tree_at(repository, "HEAD")) if repository.head() else {}
    return {
        path: item
        for path, item in trees.files(repository, tree).items()
        if item == on_disk.get(path) != committed.get(path)
        and {path.partition("/")[0], version(path, item)} & set(record.exposed)
        and version(path, item) not in record.reviewed
    }


def expose(folder: Path, names: Iterable[str]) -> None:
    """Record that cells can write these top-level names of a harness, or wrote these versions of files."""
    _change(folder, lambda record: record.exposed.extend(sorted(set(names) - set(record.exposed))))


def start_afresh(repository: Repository) -> None:
    """Forget what earlier runs left exposed, if nothing came of it."""
    from harness.entries import trees

    record = _read(_path(repository.folder))
    if record is None or (record.exposed and not files(repository, trees.snapshot(repository))):
        _change(repository.folder, lambda record: record.exposed.clear())


def accept(repository: Repository, tree: str) -> None:
    """A person has reviewed the harness as it is in `tree`."""
    versions = [version(path, item) for path, item in files(repository, tree).items()]
    _change(repository.folder, lambda record: record.reviewed.extend(versions))


def _path(folder: Path) -> Path:
    return home.home() / "harnesses" / f"{home.key_of(folder)}.json"


def _read(path: Path) -> _Record | None:
    try:
        kept = json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValueError:  # A damaged record vouches for nothing.
        return _Record("", list(COMPILED_PATHS))
    return _Record(kept["folder"], kept["exposed"], kept["reviewed"])


def _change(folder: Path, edit: Callable[[_Record], None]) -> None:
    with (home.folder("harnesses") / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        record = _read(path := _path(folder))
        before, record = record and asdict(record), record or _Record("")
        record.folder = str(folder)
        edit(record)
        if asdict(record) != before:
            write_whole(path, json.dumps(asdict(record), indent=2).encode())
