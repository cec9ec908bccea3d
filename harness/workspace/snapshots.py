"""A workspace as replay and pin rebuild it: its commit, and how its files differ."""

import json
import os
import stat
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from harness.base.errors import HarnessError, UsageError
from harness.base.source import upgrade_advice
from harness.git import worktree
from harness.git.command import Git, locate
from harness.git.worktree import ignored_among
from harness.workspace.ignoring import CACHES, MARKS, REBUILDABLE, kept_out_of_git
from harness.workspace.store import Blobs, Keeper

FORMAT = 1
MAX_FILES = 100_000
FILE, EXECUTABLE, LINK = "100644", "100755", "120000"


class TooLarge(HarnessError):
    def __init__(self, root: Path, cap: str) -> None:
        super().__init__(f"{root} had over {cap} that Git neither holds nor ignores")


@dataclass(frozen=True)
class Snapshot:
    """Paths are from `root`: the top of the workspace's repository, or else the workspace."""

    root: str
    format: int = FORMAT
    git_dir: str | None = None  # the repository that holds `commit`
    commit: str | None = None
    branch: str | None = None
    files: dict[str, tuple[str, str]] = field(default_factory=dict)  # path -> (mode, blob)
    deleted: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()  # untracked ones, which may be empty
    staged: dict[str, tuple[str, str]] = field(default_factory=dict)  # path -> (mode, Git's object id)
    ignored: tuple[str, ...] = ()


def save(blobs: Blobs, snapshot: Snapshot) -> str:
    # Unlike msgspec's, this JSON can hold a file name that is not UTF-8.
    return blobs.put(json.dumps(vars(snapshot), indent=1, sort_keys=True).encode())


def load(blobs: Blobs, name: str) -> Snapshot:
    try:
        snapshot = msgspec.convert(json.loads(blobs.get(name)), Snapshot)
    except (ValueError, msgspec.ValidationError) as error:
        raise UsageError(f"{blobs.folder / name} is not a snapshot ({error})") from error
    if snapshot.format > FORMAT:
        raise UsageError(f"{blobs.folder / name} has format {snapshot.format}. {upgrade_advice()}")
    return snapshot


def extent(top: Path, in_git: bool, workspace: Path) -> tuple[Path, bool]:
    """The folder that checkpoints cover, and whether it is a repository's top. `top` is the project's."""
    inside = workspace.resolve()
    if in_git and inside != top and kept_out_of_git(top, [str(inside.relative_to(top))], True):
        return inside, False  # Its repository knows nothing of it.
    return top, in_git


def capture(root: Path, in_git: bool, keeper: Keeper, skipped: Collection[Path]) -> Snapshot:
    """Raises TooLarge before it copies anything. A file that the store cannot take counts as ignored."""
    snapshot, paths = survey(root, in_git, skipped)
    if in_git and (location := locate(root)):
        snapshot = replace(snapshot, git_dir=str(location.common_dir))
    found = {path: status for path in paths if (status := _file_status(root, path))}
    held = keeper.hold({root / path: status for path, status in found.items()})
    files = {
        path: (git_mode(status.st_mode), blob)
        for path, status in found.items()
        if isinstance(blob := held[root / path], str)
    }
    unheld = sorted(path for path in found.keys() - files.keys() if os.access(root / path, os.R_OK))
    deleted = tuple(sorted(set(paths) - found.keys()))
    return replace(snapshot, files=files, deleted=deleted, ignored=(*snapshot.ignored, *unheld))


def git_mode(mode: int) -> str:
    return LINK if stat.S_ISLNK(mode) else EXECUTABLE if mode & stat.S_IXUSR else FILE


def survey(root: Path, in_git: bool, skipped: Collection[Path] = ()) -> tuple[Snapshot, list[str]]:
    """A snapshot that lacks its files, and the paths at which `root` differs from its commit."""
    git = Git(root) if in_git else None
    snapshot, paths, listed = _status(git) if git else (Snapshot(str(root)), [], _list(root, [""], MAX_FILES))
    below = tuple(f"{path.relative_to(root)}/" for path in skipped if path.is_relative_to(root))
    paths = [path for path in paths if not path.startswith(below)]
    folders: list[str] = []
    ignored: list[str] = []
    has_rules = in_git
    # Level by level, so that a home folder is given up long before it has been walked.
    while listed := {path: kind for path, kind in listed.items() if not f"{path}/".startswith(below)}:
        has_rules = has_rules or any(path.rpartition("/")[2] == ".gitignore" for path in listed)
        unwanted = _unwanted(root, listed, in_git, has_rules)
        ignored += (path for path in unwanted if CACHES.isdisjoint(path.split("/")))
        paths += [path for path, is_folder in listed.items() if not is_folder and path not in unwanted]
        level = [path for path, is_folder in listed.items() if is_folder and path not in unwanted]
        folders += level
        listed = _list(root, level, MAX_FILES - len(paths) - len(folders))
    if len(paths) > MAX_FILES:
        raise TooLarge(root, f"{MAX_FILES:,} files")
    return replace(snapshot, folders=tuple(sorted(folders)), ignored=tuple(sorted(ignored))), sorted(paths)


def _status(git: Git) -> tuple[Snapshot, list[str], dict[str, bool]]:
    """With the changed paths, and the outermost untracked ones as `_list` gives them."""
    commit, branch, paths, staged = worktree.status(git)
    snapshot = Snapshot(str(git.folder), commit=commit, branch=branch, staged=staged)
    others = worktree.outermost_untracked(git)
    others += [f"{path}/" for path in paths if _is_folder(git.folder / path)]  # It was a file.
    return snapshot, paths, {path.rstrip("/"): path.endswith("/") for path in others}


def _is_folder(path: Path) -> bool:
    return path.is_dir() and path.resolve() == path


def _list(root: Path, folders: list[str], room: int) -> dict[str, bool]:
    """Each path in these folders, and whether it is a folder."""
    listed = {}
    for folder in folders:
        if not os.access(root / folder, os.R_OK | os.X_OK):
            continue
        with os.scandir(root / folder) as items:
            for item in items:
                listed[f"{folder}/{item.name}" if folder else item.name] = item.is_dir(follow_symlinks=False)
                if len(listed) > room:
                    raise TooLarge(root, f"{MAX_FILES:,} files")
    return listed


def _unwanted(root: Path, listed: dict[str, bool], in_git: bool, has_rules: bool) -> set[str]:
    found = {path for path in listed if path.rpartition("/")[2] == ".git"}
    if not in_git:
        folders = [path for path in listed if listed[path]]
        found |= {path for path in listed if path.rpartition("/")[2] in REBUILDABLE}
        found |= {path for path in folders if any(os.access(root / path / mark, 0) for mark in MARKS)}
    return found | (ignored_among(root, listed.keys() - found, in_git) if has_rules else set())


def _file_status(root: Path, path: str) -> os.stat_result | None:
    """Of a file or a link. One that is now reached through a link is no longer the workspace's."""
    try:
        status, parent = (root / path).lstat(), (root / path).parent
    except OSError:
        return None
    is_file = stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
    return status if is_file and parent.resolve() == parent else None
