"""Which of a workspace's files Git ignores, and which can be made again."""

from collections.abc import Collection
from pathlib import Path

from harness.git.command import Git
from harness.git.worktree import ignored_among, tracked_files

CACHES = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"}
REBUILDABLE = CACHES | {"node_modules", ".venv", ".tox", ".nox", ".cache", ".gradle", ".next", ".turbo"}
MARKS = {"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"}  # A folder that has one is an environment or a cache.


def kept_out_of_git(root: Path, paths: Collection[str], in_git: bool) -> set[str]:
    """Those that are ignored and not tracked. A path that now leads through a link goes by that link."""
    asked = {path: next((p for p in with_parents(path) if (root / p).is_symlink()), path) for path in paths}
    ignored = ignored_among(root, set(asked.values()), in_git)
    if ignored and in_git:
        for tracked in tracked_files(Git(root)) or ():
            ignored.difference_update(with_parents(tracked))
    return {path for path in paths if asked[path] in ignored}


def with_parents(path: str) -> list[str]:
    """`a`, `a/b` and `a/b/c` for the last of them."""
    return [path[:at] for at, character in enumerate(path) if character == "/"] + [path]
