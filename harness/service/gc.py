"""Freeing what is no longer needed. Evidence and branches are never touched."""

import contextlib
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from harness.base import home
from harness.base.errors import UsageError
from harness.edits.usage import stores_of
from harness.entries.repository import CONFIG, Repository
from harness.git import worktree
from harness.git.command import Git, locate
from harness.git.refs import RefUpdate, list_refs, update_refs
from harness.git.worktree import ignored_if_clean, project_files, remove_worktree
from harness.kernel.detached import job_state
from harness.kernel.scratch import remove_tree
from harness.runtime import environments
from harness.service.daemon import hosted
from harness.trajectory.log import Lock, RunBusy
from harness.trajectory.store import Store, open_families, unmark_open
from harness.workspace import collecting
from harness.workspace.ignoring import MARKS, REBUILDABLE
from harness.workspace.store import folder as checkpoints_folder

_REFS = "refs/harness/runs/"


@dataclass(frozen=True)
class Freed:
    kind: Literal["run", "worktree", "ref", "checkpoints", "cache", "model"]
    name: str
    bytes: int = 0


def collect(
    repository: Repository, seconds: float, dry_run: bool = False, models: bool = False
) -> list[Freed]:
    """Free what has not changed for `seconds`. A family of runs goes whole or not at all."""
    store, before = Store(repository.runs), time.time() - seconds
    freed = list(_runs(store, before, dry_run))
    gone = {item.name for item in freed if item.kind == "run"}
    refs = [ref.name for ref in list_refs(repository.git, _REFS)]
    owners = {ref: ref.removeprefix(_REFS).partition("/")[0] for ref in refs}
    if unknown := {run for run in owners.values() if not (store.folder / run).exists()} - gone:
        gone |= _nowhere(repository, unknown)
    refs = [ref for ref in refs if owners[ref] in gone]
    if (repository.runs / "evolve").exists():
        from harness.features.evolve.state import finished_refs

        refs += finished_refs(repository, before)
    if not dry_run:
        update_refs(repository.git, *(RefUpdate(ref, None) for ref in refs))
    if size := collecting.collect(gone, before, dry_run):
        freed.append(Freed("checkpoints", str(checkpoints_folder()), size))
    return [*freed, *(Freed("ref", ref) for ref in refs), *_caches(before, dry_run, models)]


def _nowhere(repository: Repository, runs: set[str]) -> set[str]:
    """Refs are shared with the repository's other worktrees and harnesses, so a run may be in any of them.

    A run that had this harness as a layer is logged in its project.
    """
    stores = stores_of(repository)
    runs = {run for run in runs if not any((store.folder / run).exists() for store in stores)}
    tops = {repository.top, *(each.top for each in worktree.worktrees(repository.git) if each.has_files)}
    for top in tops:
        listed = project_files(Git(top), ignored=True) if top.is_dir() else None
        if listed is None:
            return set()  # It cannot be seen just now, as on a disk that is not mounted.
        folders = {(top / name).parent for name in listed if name.endswith(CONFIG)}
        folders.add(top / repository.prefix)  # Runs stay when a branch with no harness is checked out.
        runs = {run for run in runs if not any((folder / "runs" / run).exists() for folder in folders)}
    return runs


def _runs(store: Store, before: float, dry_run: bool) -> Iterator[Freed]:
    families: dict[str, list[str]] = {}
    for start in store.starts():
        families.setdefault(start.root, []).append(start.run)
    for root, members in families.items():
        with contextlib.suppress(RunBusy, UsageError), contextlib.ExitStack() as held:
            if not _old(store, members, before) or hosted.path_of(root).exists():
                continue
            if (store.folder / root).is_dir():
                held.callback(Lock(store.folder / root).release)
            worktrees = [path for run in members if (path := home.home() / "worktrees" / run).is_dir()]
            if any(map(_holds_work, worktrees)) or any(_has_jobs(store.folder / run) for run in members):
                continue
            for path in worktrees:
                yield Freed("worktree", str(path), _measure(path)[0])
                if not dry_run and (found := locate(path)):
                    remove_worktree(Git(found.common_dir), path)
            for run in sorted(members, key=lambda member: member == root):
                yield Freed("run", run, _measure(store.folder / run)[0])
                if not dry_run:
                    remove_tree(store.folder / run)
                    unmark_open(run)
                    environments.path_of(run).unlink(missing_ok=True)


def _old(store: Store, members: list[str], before: float) -> bool:
    return all(store.path(run).stat().st_mtime <= before for run in members)


def _holds_work(top: Path) -> bool:
    """Anything that its branch lacks, but for ignored files that can be made again."""
    ignored = ignored_if_clean(Git(top))
    return ignored is None or not all(_rebuildable(top, path) for path in ignored)


def _rebuildable(worktree: Path, name: str) -> bool:
    marked = any(os.path.lexists(worktree / name / mark) for mark in MARKS)
    return marked or not REBUILDABLE.isdisjoint(name.split("/"))


def _has_jobs(folder: Path) -> bool:
    return any(job_state(stop.parent).status == "running" for stop in folder.glob("*/*/stop"))


def _caches(before: float, dry_run: bool, models: bool) -> Iterator[Freed]:
    if any(Lock.held(store.folder / root) for store, root in open_families()):
        return  # Live sandboxes have caches mounted.
    for path in sorted((home.home() / "cache").glob("*/*")):
        is_model = path.parent.name == "models"
        if path.parent.name == "servers" or (is_model and not models):
            continue
        size, changed = _measure(path)
        if not size and path.parent.name in ("sandbox", "output"):  # Most of these stay empty.
            changed = path.lstat().st_mtime
        elif not size:
            continue
        if changed <= before or is_model:
            yield Freed("model" if is_model else "cache", str(path), size)
            if not dry_run:
                remove_tree(path) if path.is_dir() and not path.is_symlink() else path.unlink()


def _measure(path: Path) -> tuple[int, float]:
    """Its files' bytes, and when any of it last changed."""
    files = [Path(parent, name) for parent, _, names in os.walk(path) for name in names]
    found = []
    for file in files if path.is_dir() else [path]:
        with contextlib.suppress(OSError):  # Another process has removed it.
            found.append(file.lstat())
    return sum(each.st_size for each in found), max((each.st_mtime for each in found), default=0.0)
