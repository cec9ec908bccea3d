"""Harness trees: Git trees that hold only the configuration and the entries, rooted at the harness."""

import hashlib
import os
import shutil
import time
import unicodedata
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from harness.base.errors import UsageError
from harness.entries.caches import cache_folder, draft_beside, write_whole
from harness.entries.repository import COMPILED_PATHS, CONFIG, Repository
from harness.git.command import Git, GitError

_TREE = "040000"
_SETTLED_NS = 2_000_000_000  # a file saved again within one tick of the coarsest clock looks unchanged
_OFF = ("splitIndex", "sparseCheckout", "safecrlf", "ignoreStat", "untrackedCache")
_SETTINGS = (f"core.hooksPath={os.devnull}", *(f"core.{name}=false" for name in _OFF))
_PRIVATE_INDEX = tuple(word for setting in _SETTINGS for word in ("-c", setting))


@dataclass(frozen=True)
class Scan:
    """One listing of the harness's files, none of which was read."""

    started: int  # in nanoseconds
    present: dict[str, os.stat_result]
    fingerprint: str  # changes when one of them does
    cost: float  # seconds of CPU


def scan(repository: Repository) -> Scan:
    started, began = time.time_ns(), time.thread_time()
    present = _on_disk(repository)
    return Scan(started, present, _digest(present), time.thread_time() - began)


def snapshot(repository: Repository, look: Scan | None = None) -> str:
    """The tree of the harness as it is on disk. The person's index is only read."""
    look = look or scan(repository)
    started, present, deciders = look.started, look.present, {}
    ignores = (folder / ".gitignore" for folder in (repository.folder, repository.top))
    for path in (*ignores, repository.common_dir / "info/exclude", repository.git_dir / "index"):
        with suppress(OSError):
            deciders[str(path)] = path.stat()
    state, cache = look.fingerprint + _digest(deciders), cache_folder(repository, "snapshots")
    with suppress(FileNotFoundError):
        known, _, tree = (cache / "last").read_text(errors="replace").partition(" ")
        if known == state and repository.git.resolve(f"{tree}^{{tree}}"):
            return tree
    for folder in (repository.folder, repository.top):
        with suppress(FileNotFoundError):  # Under other attributes, an unchanged file gives another blob.
            if (folder / ".gitattributes").stat().st_ctime_ns > (cache / "index").stat().st_ctime_ns:
                (cache / "index").unlink()
    try:
        tree = _write_tree(repository, present, cache / "index")
    except GitError:  # the kept index is damaged or names pruned objects, or a file vanished meanwhile
        (cache / "index").unlink(missing_ok=True)
        return _write_tree(repository, _on_disk(repository), cache / "index")
    if all(started - found.st_ctime_ns > _SETTLED_NS for found in present.values()):
        write_whole(cache / "last", f"{state} {tree}".encode())
    return tree


def tree_at(repository: Repository, revision: str) -> str:
    """The harness tree of a commit. It is empty if the commit has no harness."""
    git = repository.git
    # Resolved first, because a suffix would become part of a revision such as `:/text`.
    named = git.resolve(revision)
    root = named and git.resolve(f"{named}^{{tree}}")
    if not root:
        raise UsageError(f"{revision!r} is not a revision of {repository.top}. `git log` lists them.")
    subtree = git.resolve(f"{root}:{repository.prefix}") if repository.prefix else root
    listed = _list(git, subtree) if subtree else {}
    return _make(git, {name: item for name, item in listed.items() if name in COMPILED_PATHS})


def files(repository: Repository, tree: str) -> dict[str, tuple[str, str]]:
    """Every file's path, mode and object id."""
    return _list(repository.git, tree, "-r")


def overlay(repository: Repository, tree: str, changes: Mapping[str, tuple[str, str] | None]) -> str:
    """`tree` with files put in or, for None, taken out. Paths that a harness tree lacks are passed over."""
    for path in changes:
        if {"", ".", "..", ".git"} & set(path.lower().split("/")):
            raise UsageError(f"{path!r} is not a path inside the harness.")
    wanted = {path: item for path, item in changes.items() if path.partition("/")[0] in COMPILED_PATHS}
    return (_overlay(repository.git, tree, wanted) or _make(repository.git, {})) if wanted else tree


def hold(repository: Repository, run_id: str, tree: str) -> None:
    """Keep `tree` from Git's garbage collection for as long as the run is kept."""
    head = repository.head()
    if head is None or tree_at(repository, head) != tree:
        repository.git("update-ref", f"refs/harness/runs/{run_id}/{tree}", tree)


def _on_disk(repository: Repository) -> dict[str, os.stat_result]:
    """By path from the harness's folder. Links are not followed."""
    found: dict[str, os.stat_result] = {}
    folders = [""]
    while folders:
        parent = folders.pop()
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(repository.folder / parent) as items:
            for item in items:
                if item.name in (".git", "__pycache__") or not (parent or item.name in COMPILED_PATHS):
                    continue
                if item.is_dir(follow_symlinks=False):
                    folders.append(f"{parent}{item.name}/")
                elif item.is_file(follow_symlinks=False) or item.is_symlink():
                    with suppress(FileNotFoundError):
                        found[parent + item.name] = item.stat(follow_symlinks=False)
    return found


def _digest(found: Mapping[str, os.stat_result]) -> str:
    lines = sorted(
        f"{path} {s.st_ino} {s.st_size} {s.st_mtime_ns} {s.st_ctime_ns}" for path, s in found.items()
    )
    return hashlib.sha256(os.fsencode("\0".join(lines))).hexdigest()


def _not_ignored(repository: Repository, present: Iterable[str]) -> set[str]:
    """By path from the top."""
    git, prefix = repository.git, repository.prefix
    paths = {prefix + path for path in present}
    roots = [prefix + name for name in COMPILED_PATHS]
    listed = set(git.fields("ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *roots))
    if not listed:  # the whole harness is ignored, which says nothing of its single files
        return paths
    # Git on macOS reports composed names, whatever the disk holds.
    paths |= {unicodedata.normalize("NFC", path) for path in paths if not path.isascii()}
    # Git lists a repository inside this one, such as a cloned skill, by its folder alone.
    nested = tuple(f"{name.rstrip('/')}/" for name in listed - paths if (repository.top / name).is_dir())
    return {path for path in paths if path in listed or path == prefix + CONFIG or path.startswith(nested)}


def _write_tree(repository: Repository, present: Iterable[str], kept: Path) -> str:
    """Works on a copy of a kept index, so Git hashes only what changed and no process waits for another."""
    git, wanted = repository.git, _not_ignored(repository, present)
    if not wanted:
        return _make(git, {})
    with draft_beside(kept) as index:
        env = {"GIT_INDEX_FILE": str(index)}

        def update(records: Iterable[str], *options: str) -> None:
            if stdin := b"".join(os.fsencode(record) + b"\0" for record in records):
                git(*_PRIVATE_INDEX, "update-index", "-z", *options, stdin=stdin, env=env)

        try:
            shutil.copy2(kept, index)  # with its time, by which Git knows what may have changed unseen
        except FileNotFoundError:
            # What is staged decides modes and line endings where the file system cannot.
            staged = git.fields("ls-files", "-z", "--stage", "--", repository.prefix or ".")
            update((row for row in staged if row.partition(" 0\t")[2] in wanted), "--index-info")
        update(set(git.fields("ls-files", "-z", env=env)) - wanted, "--force-remove", "--stdin")
        update(sorted(wanted), "--add", "--remove", "--replace", "--stdin")
        tree = git(*_PRIVATE_INDEX, "write-tree", f"--prefix={repository.prefix}", env=env)
        index.replace(kept)
    return tree


def _list(git: Git, tree: str, *options: str) -> dict[str, tuple[str, str]]:
    found = {}
    for record in git.fields("ls-tree", "-z", *options, "--end-of-options", tree):
        facts, _, path = record.partition("\t")
        mode, _, oid = facts.split()
        found[path] = (mode, oid)
    return found


def _make(git: Git, items: Mapping[str, tuple[str, str]]) -> str:
    types = {_TREE: "tree", "160000": "commit"}
    records = (f"{mode} {types.get(mode, 'blob')} {oid}\t{name}\0" for name, (mode, oid) in items.items())
    return git("mktree", "-z", stdin=os.fsencode("".join(records)))


def _overlay(git: Git, tree: str | None, changes: Mapping[str, tuple[str, str] | None]) -> str | None:
    """None if nothing is left, since Git keeps no empty folder."""
    items = _list(git, tree) if tree else {}
    deeper: dict[str, dict[str, tuple[str, str] | None]] = {}
    for path, item in changes.items():
        name, _, rest = path.partition("/")
        if rest:
            deeper.setdefault(name, {})[rest] = item
        elif item:
            items[name] = item
        else:
            items.pop(name, None)
    for name, inner in deeper.items():
        mode, oid = items.get(name, ("", ""))
        if subtree := _overlay(git, oid if mode == _TREE else None, inner):
            items[name] = (_TREE, subtree)
        elif mode == _TREE:
            del items[name]
    return _make(git, items) if items else None
