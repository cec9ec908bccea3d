"""Putting changes back, without touching what somebody else has changed since."""

import contextlib
import os
import shutil
import stat
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from harness.base.files import draft_beside
from harness.workspace.changes import UNHELD, FileChange, FileState, joined, nested_git
from harness.workspace.ignoring import CACHES, with_parents
from harness.workspace.store import BlobLost, Keeper, is_linked, link_name

_YOURS = "it was changed again afterwards"
_BETWEEN = "it is put back only as far as a change that was not the agent's"
_UNSURE = "it changed while the run was not working, so the change may be yours"
_IN_THE_WAY = "a file or a link is now where its folder was"


@dataclass(frozen=True)
class Clash:
    path: str
    reason: str


@dataclass(frozen=True)
class Restored:
    changes: list[FileChange]
    clashes: list[Clash]


def restore(
    root: Path, keeper: Keeper, changes: Iterable[FileChange], force: bool, dry_run: bool
) -> Restored:
    """Whatever it replaces is in the store first. Call it while the store is `locked`."""
    paths = joined(changes)
    present = _present(root, keeper, paths)
    planned, clashes = [], {}
    for path, steps in paths.items():
        wanted, clash = _wanted(present[path], steps, force)
        if wanted != present[path] and (lost := _why_lost(keeper, present[path], wanted)):
            wanted, clash = present[path], lost
        if wanted != present[path]:
            planned.append(FileChange(path, present[path], wanted, any(step.ignored for step in steps)))
        if clash and not all(step.is_folder for step in steps):
            clashes[path] = clash
    # Half of one history mixed with half of another would be neither.
    mixed = {folder: reason for path, reason in clashes.items() if (folder := nested_git(path))}
    clashes = {path: reason for path, reason in clashes.items() if not nested_git(path)} | mixed
    planned = [change for change in planned if force or nested_git(change.path) not in mixed]
    if not dry_run:
        keeper.keep([change.before.blob for change in planned if change.before])
        planned = _apply(root, keeper, planned, clashes)
    return Restored(planned, [Clash(*each) for each in sorted(clashes.items())])


def _present(root: Path, keeper: Keeper, paths: dict[str, list[FileChange]]) -> dict[str, FileState | None]:
    present: dict[str, FileState | None] = dict.fromkeys(paths)
    files = {}
    for path, steps in paths.items():
        if _blocked(root, path) or not os.path.lexists(root / path):
            continue
        status = (root / path).lstat()
        same = FileState(status.st_mode, "" if stat.S_ISDIR(status.st_mode) else link_name(status))
        if same.is_folder or same in (steps[0].before, steps[-1].after):
            present[path] = same
        else:
            files[path] = status
    held = keeper.hold({root / path: status for path, status in files.items()})
    for path, status in files.items():
        present[path] = FileState(
            status.st_mode, blob if isinstance(blob := held[root / path], str) else UNHELD
        )
    return present


def _wanted(
    present: FileState | None, steps: list[FileChange], force: bool
) -> tuple[FileState | None, str | None]:
    if force or present == steps[0].before:
        return steps[0].before, None
    wanted = present
    for step in reversed(steps):
        if wanted == step.before:
            continue
        if wanted != step.after:
            return wanted, _YOURS if wanted == present else _BETWEEN
        if step.unsure:
            return wanted, _UNSURE
        wanted = step.before
    return wanted, None


def _why_lost(keeper: Keeper, present: FileState | None, wanted: FileState | None) -> str | None:
    if any(item.blob.startswith(UNHELD) for item in (present, wanted) if item):
        return "the store could not take a copy of it"
    try:
        if wanted and wanted.blob:
            keeper.blobs.path(wanted.blob)
    except BlobLost as error:
        return (
            "it was too large to copy, and was written in place"
            if wanted and is_linked(wanted.blob)
            else str(error)
        )
    return None


def _blocked(root: Path, path: str) -> bool:
    """Writing through a link could reach any place on the machine."""
    parents = (root / parent for parent in with_parents(path)[:-1])
    return any(os.path.islink(parent) or os.path.isfile(parent) for parent in parents)  # noqa: PTH113, PTH114


def _apply(
    root: Path, keeper: Keeper, planned: list[FileChange], clashes: dict[str, str]
) -> list[FileChange]:
    """First what goes, from the inside out; then what comes, from the outside in."""
    going = [c for c in planned if c.before and (not c.after or c.before.is_folder != c.after.is_folder)]
    failed = set()
    for change, removing in [*((c, True) for c in reversed(going)), *((c, False) for c in planned)]:
        try:
            if removing:
                _remove(root / change.path)
            elif change.after and change.path not in failed:
                if _blocked(root, change.path):
                    raise NotADirectoryError(0, _IN_THE_WAY)
                _write(root / change.path, keeper, change.after)
        except OSError as error:
            failed.add(change.path)
            if not change.is_folder:  # A folder stays while it holds files of the person's.
                clashes[change.path] = str(error.strerror)
    for change in reversed(planned):  # Only now, since a folder may be read-only.
        if change.after and change.after.is_folder and change.path not in failed:
            with contextlib.suppress(PermissionError):
                (root / change.path).chmod(stat.S_IMODE(change.after.mode))
    return [change for change in planned if change.path not in failed]


def _remove(path: Path) -> None:
    if path.is_symlink() or not path.is_dir():
        path.unlink()
        return
    if all(inner.name in CACHES for inner in path.iterdir()):
        for cache in path.iterdir():
            shutil.rmtree(cache)
    path.rmdir()


def _write(path: Path, keeper: Keeper, item: FileState) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if item.is_folder:
        path.mkdir(exist_ok=True)
        return
    source = keeper.blobs.folder / item.blob
    with draft_beside(path) as draft:
        if stat.S_ISLNK(item.mode):
            draft.symlink_to(os.fsdecode(source.read_bytes()))
        else:
            if is_linked(item.blob):
                draft.hardlink_to(source)
            else:
                draft.touch(0o600)
                shutil.copyfile(source, draft)
            draft.chmod(stat.S_IMODE(item.mode))
        draft.replace(path)
