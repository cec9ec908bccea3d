"""One commit of given files on the current branch. The person's other work, staged or not, is left alone."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from harness.errors import HarnessError
from harness.repo.git import GitError
from harness.repo.repository import Repository

_UNDER_WAY = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply")
_PLAIN = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.safecrlf=false", "-c", "submodule.recurse=false")
_PRIVATE = (*_PLAIN, "-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false")


@dataclass(frozen=True)
class File:
    data: bytes
    executable: bool = False


def starting_point(repository: Repository) -> str:
    """HEAD's commit, if another can follow it now."""
    if any((repository.git_dir / name).exists() for name in _UNDER_WAY):
        raise HarnessError(f"A merge or rebase is under way in {repository.top}. Finish it, then try again.")
    if (head := repository.head()) is None:
        raise HarnessError(f"{repository.top} has no commit yet. Commit the harness, then try again.")
    return head


def require_clean(repository: Repository, base: str, paths: Iterable[str]) -> None:
    """Refuse if work that is not in `base` lies at, under or in the way of these paths of the harness."""
    git, wanted = repository.git, {repository.prefix + path for path in paths}
    if not wanted:
        return
    if (lock := repository.git_dir / "index.lock").exists():
        raise HarnessError(f"Another Git command holds {lock}. Try again when it has ended.")
    roots = {repository.prefix + path.removeprefix(repository.prefix).partition("/")[0] for path in wanted}
    status = git.fields("status", "--porcelain", "-z", "--no-renames", "--untracked-files=all", "--", *roots)
    dirty = {path for row in status if wanted & {path := row[3:].rstrip("/"), *_parents(path)}}
    tracked = set(git.fields("ls-tree", "-r", "-t", "-z", "--name-only", base, "--", *roots))
    # Git would overwrite an ignored file without a word.
    dirty |= {
        path
        for path in wanted - tracked
        if os.path.lexists(repository.top / path) and not (repository.top / path).is_dir()
    }
    if dirty:
        listed = ", ".join(sorted(dirty)[:10])
        raise HarnessError(
            f"There are uncommitted changes in {listed}. Commit or stash them, then try again."
        )
    for parent in {parent for path in wanted for parent in _parents(path)}:
        if (place := repository.top / parent).is_symlink() or place.is_file():
            raise HarnessError(f"{place} is a file or a link, where a folder is needed. Move it away.")


def prepare(
    repository: Repository, base: str, changes: Mapping[str, File | None], message: str, sign: bool = False
) -> str:
    """A commit on `base` that no branch has yet. Paths are from the harness's folder; None deletes."""
    git = repository.git
    written = {path: file for path, file in changes.items() if file}
    with tempfile.TemporaryDirectory() as scratch:
        drafts = [Path(scratch, str(number)) for number in range(len(written))]
        for draft, file in zip(drafts, written.values(), strict=True):
            draft.write_bytes(file.data)
        listed = b"".join(os.fsencode(draft) + b"\n" for draft in drafts)
        ids = git("hash-object", "-w", "--no-filters", "--stdin-paths", stdin=listed).split()
        rows = [
            f"0 {'0' * len(base)}\t{repository.prefix}{path}\0" for path in changes.keys() - written.keys()
        ]
        rows += [
            f"{100755 if file.executable else 100644} {oid}\t{repository.prefix}{path}\0"
            for (path, file), oid in zip(written.items(), ids, strict=True)
        ]
        env = {"GIT_INDEX_FILE": str(Path(scratch, "index"))}
        git(*_PRIVATE, "read-tree", base, env=env)
        git(*_PRIVATE, "update-index", "-z", "--index-info", stdin=os.fsencode("".join(rows)), env=env)
        tree = git(*_PRIVATE, "write-tree", env=env)
    signing = "--gpg-sign" if sign else "--no-gpg-sign"
    text = message.encode(errors="replace")
    return git("commit-tree", signing, "-p", base, tree, stdin=text, env=git.identity())


def land(repository: Repository, base: str, commit: str) -> None:
    """Move the files, the index and HEAD from `base` to `commit`, or none of them."""
    git = repository.git
    git.attempt(*_PLAIN, "update-index", "-q", "--refresh")  # a file that was only touched is not a change
    git(*_PLAIN, "read-tree", "-m", "-u", base, commit)
    try:
        git(*_PLAIN, "update-ref", "-m", "harness: share", "HEAD", commit, base, env=git.identity())
    except GitError:
        git(*_PLAIN, "read-tree", "-m", "-u", commit, base)
        raise


def _parents(path: str) -> list[str]:
    return [str(parent) for parent in PurePosixPath(path).parents[:-1]]
