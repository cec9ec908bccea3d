"""Harness trees: Git trees that hold only the configuration and the entries, rooted at the harness."""

import functools
import hashlib
import marshal
import os
import stat
import time
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec

from harness.base.env_files import is_env_file
from harness.base.errors import UsageError
from harness.base.files import write_whole
from harness.entries.names import place_of
from harness.entries.repository import COMPILED_PATHS, CONFIG, Repository, cache_folder
from harness.git import objects
from harness.git.command import GitError
from harness.git.history import commit_ids
from harness.git.objects import OBJECT_ID, Blob, listed, tree_id, write_tree
from harness.git.refs import HEADS, RefUpdate, list_refs, update_refs
from harness.git.worktree import ignore_files, project_files, tree_on_disk

_NOT_IN_PLACE = (".git", "__pycache__", "node_modules", ".venv", ".DS_Store")
_MOST_IN_PLACE = 10 * 2**20  # bytes of one file
_SETTLED_NS = 2_000_000_000  # a file saved again within one tick of the coarsest clock looks unchanged


class Scan(msgspec.Struct, frozen=True):
    """One listing of the harness's files, none of which was read."""

    started: int  # in nanoseconds
    present: dict[str, os.stat_result]
    fingerprint: str  # changes when one of them does
    cost: float  # seconds of CPU


def scan(repository: Repository) -> Scan:
    started, began = time.time_ns(), time.thread_time()
    present = _on_disk(repository)
    return Scan(started, present, _digest(present), time.thread_time() - began)


def snapshot(repository: Repository, scanned: Scan | None = None) -> str:
    """The tree of the harness as it is on disk. The person's index is only read."""
    scanned = scanned or scan(repository)
    started, present, deciders = scanned.started, scanned.present, {}
    ignores = (folder / ".gitignore" for folder in (repository.folder, repository.top))
    for path in (*ignores, *ignore_files(repository.git_dir, repository.common_dir)):
        with suppress(OSError):
            deciders[str(path)] = path.stat()
    state, cache = scanned.fingerprint + _digest(deciders), cache_folder(repository, "snapshots")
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
    except (
        GitError,
        FileNotFoundError,
    ):  # the kept index is damaged or names pruned objects, or a file vanished meanwhile
        (cache / "index").unlink(missing_ok=True)
        return _write_tree(repository, _on_disk(repository), cache / "index")
    if all(started - found.st_ctime_ns > _SETTLED_NS for found in present.values()):
        write_whole(cache / "last", f"{state} {tree}".encode())
    return tree


def tree_at(repository: Repository, revision: str) -> str:
    """The harness tree of a commit. It is empty if the commit has no harness."""
    return _joined(_compiled_items(repository, revision), functools.partial(write_tree, repository.git))


def top_level(repository: Repository, revision: str) -> dict[str, Blob]:
    """Each file and folder directly in the harness's folder, and each of `beside`, at a revision."""
    git, prefix = repository.git, repository.prefix
    named = revision if OBJECT_ID.fullmatch(revision) else git.resolve(revision)
    try:
        paths = [prefix, *map(repository.outer, repository.beside)] if prefix else []
        found = listed(git, named or "", paths, deep=False)
    except GitError as error:
        advice = "`git log` lists them."
        raise UsageError(f"{revision!r} is not a revision of {repository.top}. {advice}") from error
    return {repository.inner(path) if prefix else path: item for path, item in found.items()}


def _compiled_items(repository: Repository, revision: str) -> dict[str, Blob]:
    wanted = (*repository.own, *repository.beside)
    return {name: item for name, item in top_level(repository, revision).items() if name in wanted}


def _joined(items: Mapping[str, Blob], make: Callable[[Mapping[str, Blob]], str]) -> str:
    """One tree of items that are at most one folder down."""
    folders: dict[str, dict[str, Blob]] = {}
    for path, item in items.items():
        folder, _, name = path.rpartition("/")
        folders.setdefault(folder, {})[name] = item
    top = folders.pop("", {})
    return make(top | {folder: (objects.FOLDER, make(inside)) for folder, inside in folders.items()})


def files(repository: Repository, tree: str) -> dict[str, Blob]:
    """Every file's path, mode and object id."""
    return listed(repository.git, tree)


def overlay(repository: Repository, tree: str, changes: Mapping[str, Blob | None]) -> str:
    """`tree` with files put in or, for None, taken out. Paths that a harness tree lacks are passed over."""
    for path in changes:
        if {"", ".", "..", ".git"} & set(path.lower().split("/")):
            raise UsageError(f"{path!r} is not a path inside the harness.")
    wanted = {path: item for path, item in changes.items() if _is_compiled(path)}
    return objects.overlay(repository.git, tree, wanted) if wanted else tree


def _is_compiled(path: str) -> bool:
    return path.partition("/")[0] in COMPILED_PATHS or bool(place_of(path))


def hold(repository: Repository, run_id: str, tree: str) -> str | None:
    """Keep `tree` from Git's garbage collection for as long as the run is kept. Returns HEAD's commit."""
    head = repository.head()
    if head is None or _joined(_compiled_items(repository, head), lambda each: tree_id(each, head)) != tree:
        update_refs(repository.git, RefUpdate(f"refs/harness/runs/{run_id}/{tree}", tree))
    return head


def recover(repository: Repository, tree: str) -> bool:
    """Whether Git has the tree. No ref holds that of a commit, so after `git gc` it is written again."""
    git, paths = repository.git, repository.tree_paths
    if git.resolve(f"{tree}^{{tree}}"):
        return True
    tips = [*filter(None, [repository.head()]), *(ref.commit for ref in list_refs(git, HEADS))]
    for commit in commit_ids(git, tips, paths, every_side=True) if tips else ():
        whole = _compiled_items(repository, commit)
        # A tree that was recorded in format 1 has no files in place.
        for items in (whole, {name: item for name, item in whole.items() if name in COMPILED_PATHS}):
            if _joined(items, functools.partial(tree_id, like=commit)) == tree:
                return _joined(items, functools.partial(write_tree, git)) == tree
    return False


def _on_disk(repository: Repository) -> dict[str, os.stat_result]:
    """By path in the tree. Links are not followed."""
    found = dict(_walk(repository.folder, repository.own, (".git", "__pycache__")))
    for path, status in _walk(repository.folder.parent, repository.beside, _NOT_IN_PLACE):
        if not is_env_file(path) and status.st_size <= _MOST_IN_PLACE:
            found[path] = status
    return found


def _walk(top: Path, roots: Sequence[str], skipped: Sequence[str]) -> Iterator[tuple[str, os.stat_result]]:
    """The files at or under `roots`."""
    ways = {"", *(root[: root.rfind("/") + 1] for root in roots)}  # folders in which only the roots count
    folders, named = [""] if roots else [], {*roots, *(way.rstrip("/") for way in ways)}
    while folders:
        parent = folders.pop()
        only = named if parent in ways else None
        for path, status in _listing(top, parent, only, skipped):
            if stat.S_ISDIR(mode := status.st_mode):
                folders.append(f"{path}/")
            elif (stat.S_ISREG(mode) or stat.S_ISLNK(mode)) and (only is None or path in roots):
                yield path, status


def _listing(
    top: Path, parent: str, only: set[str] | None, skipped: Sequence[str]
) -> list[tuple[str, os.stat_result]]:
    """By the open folder, so that the system need not follow the whole path for each of 10,000 files."""
    found = []
    with suppress(FileNotFoundError, NotADirectoryError), ExitStack() as stack:
        stack.callback(os.close, opened := os.open(f"{top}/{parent}", os.O_RDONLY | os.O_DIRECTORY))
        for name in os.listdir(opened):  # noqa: PTH208
            try:
                if name not in skipped and (only is None or parent + name in only):
                    found.append((parent + name, os.lstat(name, dir_fd=opened)))
            except FileNotFoundError:
                continue
    return found


def _digest(found: Mapping[str, os.stat_result]) -> str:
    facts = [(path, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in found.items()]
    return hashlib.sha256(marshal.dumps(facts, 2)).hexdigest()  # In version 2, equal values give equal bytes.


def _not_ignored(repository: Repository, present: Iterable[str]) -> set[str]:
    """By path from the top."""
    git, prefix = repository.git, repository.prefix
    paths = {prefix + path for path in present}
    roots = [prefix + name for name in COMPILED_PATHS]
    shown = set(project_files(git, roots) or ())
    if not shown:  # the whole harness is ignored, which says nothing of its single files
        return paths
    # Git on macOS reports composed names, whatever the disk holds.
    paths |= {unicodedata.normalize("NFC", path) for path in paths if not path.isascii()}
    # Git lists a repository inside this one, such as a cloned skill, by its folder alone.
    nested = tuple(f"{name.rstrip('/')}/" for name in shown - paths if (repository.top / name).is_dir())
    return {path for path in paths if path in shown or path == prefix + CONFIG or path.startswith(nested)}


def _write_tree(repository: Repository, present: Mapping[str, os.stat_result], kept: Path) -> str:
    git, own = repository.git, {path for path in present if path.partition("/")[0] in repository.own}
    wanted = _not_ignored(repository, own) if own else set()
    tree = tree_on_disk(git, wanted, repository.prefix, kept) if wanted else write_tree(git, {})
    if not (beside := {repository.file(path): present[path] for path in present.keys() - own}):
        return tree
    # Other agents read ignored files too. No filter runs, since a cell can write the attributes.
    links = [path for path, status in beside.items() if stat.S_ISLNK(status.st_mode)]
    theirs = objects.tree_of_files(git, repository.folder.parent, sorted(beside.keys() - links), links)
    return write_tree(git, listed(git, tree, deep=False) | listed(git, theirs, deep=False))
