"""Which of a workspace's files Git ignores, and which can be made again."""

import os
import tempfile
from collections.abc import Collection
from pathlib import Path

from harness.git.command import Git

CACHES = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"}
REBUILDABLE = CACHES | {"node_modules", ".venv", ".tox", ".nox", ".cache", ".gradle", ".next", ".turbo"}
MARKS = {"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"}  # A folder that has one is an environment or a cache.


def ignored_among(root: Path, paths: Collection[str], in_git: bool) -> set[str]:
    """A `.gitignore` counts outside Git too. Where Git cannot say, a path is taken to be ignored."""
    if not paths:
        return set()
    asked = b"".join(os.fsencode(f"./{path}\0") for path in paths)
    command = ("check-ignore", "-z", "--stdin", "--no-index")
    env = {"GIT_LITERAL_PATHSPECS": "0"}
    if in_git:
        done = Git(root).attempt(*command, stdin=asked, env=env)
    else:
        with tempfile.TemporaryDirectory(prefix="harness-ignore-") as empty:
            Git(Path(empty))("init", "--quiet", "--bare", "--template=")
            done = Git(root).attempt(
                *command, stdin=asked, env=env | {"GIT_DIR": empty, "GIT_WORK_TREE": "."}
            )
    if done.returncode > 1:
        return set(paths)
    return {os.fsdecode(path[2:]) for path in done.stdout.split(b"\0") if path}


def kept_out_of_git(root: Path, paths: Collection[str], in_git: bool) -> set[str]:
    """Those that are ignored and not tracked. A path that now leads through a link goes by that link."""
    asked = {path: next((p for p in with_parents(path) if (root / p).is_symlink()), path) for path in paths}
    ignored = ignored_among(root, set(asked.values()), in_git)
    if ignored and in_git:
        for tracked in (Git(root).maybe("ls-files", "-z") or "").split("\0"):
            ignored.difference_update(with_parents(tracked))
    return {path for path in paths if asked[path] in ignored}


def with_parents(path: str) -> list[str]:
    """`a`, `a/b` and `a/b/c` for the last of them."""
    return [path[:at] for at, character in enumerate(path) if character == "/"] + [path]
