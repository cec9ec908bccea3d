"""Putting one diff on HEAD, the index and the files, under Git's index lock. Other work stays as it is."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from harness.improve.edits.commits import NO_HOOKS, Content, listed
from harness.improve.edits.edit import BRANCHES, Blob, Change, Refused
from harness.repo.git import Git
from harness.repo.repository import Repository
from harness.repo.storage import draft_beside

_UNDER_WAY = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick or revert",
    "BISECT_LOG": "bisect",
}
_PATIENCE = 2.0  # seconds to wait for another Git process


class Conflict(Refused):
    """The lines that a diff changes have been changed since."""


@contextmanager
def locked(repository: Repository) -> Iterator[str]:
    """Holds the index lock, and gives HEAD's commit. Our own processes queue for it without limit."""
    folder, lock = os.open(repository.git_dir, os.O_RDONLY), repository.git_dir / "index.lock"
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        _take(lock)
        try:
            yield _settled_head(repository)
        finally:
            lock.unlink(missing_ok=True)
    finally:
        os.close(folder)


def between(git: Git, old: str, new: str, paths: list[str]) -> dict[str, Change]:
    before, after = listed(git, old, paths), listed(git, new, paths)
    return {
        p: Change(before.get(p), after.get(p)) for p in {*before, *after} if before.get(p) != after.get(p)
    }


def merged(git: Git, head: str, changes: Mapping[str, Change]) -> dict[str, Content]:
    """What HEAD's files become with the changes. Paths are from the top."""
    ours = listed(git, head, changes)
    result: dict[str, Content] = {}
    for path, change in changes.items():
        if ours.get(path) in (change.before, change.after):
            result[path] = change.after
        elif change.before and change.after and path in ours:
            result[path] = _merge_text(git, path, ours[path], change.before, change.after)
        else:
            raise Conflict(f"it conflicts with a later change to {path}")
    return result


def land(repository: Repository, head: str, commit: str, paths: list[str], reflog: str) -> None:
    """Move HEAD to its child `commit`, which changes `paths`. Call it inside `locked`."""
    git, index = repository.git, repository.git_dir / "index"
    status = ("status", "--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignored")
    if dirty := [record[3:] for record in git.fields(*status, "--", *paths) if record[3:] in paths]:
        raise Refused(f"{dirty[0]} has an uncommitted change. Commit or undo it first")
    with draft_beside(index) as draft:
        env = {"GIT_INDEX_FILE": str(draft)}
        with suppress(FileNotFoundError):
            shutil.copy2(index, draft)
        git.attempt(*NO_HOOKS, "update-index", "-q", "--refresh", env=env)
        switch = (*NO_HOOKS, "read-tree", "--no-recurse-submodules", "-m", "-u")
        git(*switch, head, commit, env=env)
        try:
            git(*NO_HOOKS, "update-ref", "-m", reflog, "HEAD", commit, head)
        except BaseException:
            git(*switch, commit, head, env=env)
            raise
        draft.replace(index)


def _take(lock: Path) -> None:
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            return lock.touch(exist_ok=False)
        except FileExistsError as error:
            if time.monotonic() > deadline:
                raise Refused(
                    f"another Git process holds {lock}. If none is running, remove that file"
                ) from error
            time.sleep(0.02)


def _settled_head(repository: Repository) -> str:
    for name, what in _UNDER_WAY.items():
        if (repository.git_dir / name).exists():
            raise Refused(f"a {what} is under way in {repository.top}. Finish it first")
    branch, head = repository.git.maybe("symbolic-ref", "--quiet", "HEAD"), repository.head()
    if branch is None:
        raise Refused(f"HEAD is detached in {repository.top}. Switch to a branch first")
    if head is None or branch.startswith(BRANCHES):
        raise Refused(f"{repository.top} is on {branch}. Switch to the branch that you work on")
    return head


def _merge_text(git: Git, path: str, ours: Blob, base: Blob, theirs: Blob) -> Content:
    with tempfile.TemporaryDirectory(prefix="harness-merge-") as scratch:
        names = [Path(scratch, name) for name in ("ours", "base", "theirs")]
        for name, data in zip(names, git.blobs([ours[1], base[1], theirs[1]]), strict=True):
            name.write_bytes(data or b"")
        done = git.attempt("merge-file", "--stdout", *map(str, names))
    if done.returncode:
        raise Conflict(f"it conflicts with a later change to {path}")
    return ours[0] if base[0] == theirs[0] else theirs[0], done.stdout
