"""Reading and writing blobs and trees. Nothing here touches a ref, the person's index or their files."""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from harness.git.command import NO_HOOKS, Git, records

FILE, EXECUTABLE, LINK, FOLDER, SUBMODULE = "100644", "100755", "120000", "040000", "160000"
OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
Blob: TypeAlias = tuple[str, str]  # mode and object id
_OFF = ("splitIndex", "sparseCheckout", "safecrlf", "ignoreStat", "untrackedCache")
PRIVATE_INDEX = (*NO_HOOKS, *(word for name in _OFF for word in ("-c", f"core.{name}=false")))


class Item(NamedTuple):
    mode: str
    oid: str
    size: int  # 0 for a folder or a submodule


def object_format(oid: str) -> str:
    return "sha256" if len(oid) == 64 else "sha1"


def blob_id(data: bytes, like: str) -> str:
    """`like` is any object id of the repository, and shows which hash it uses."""
    return hashlib.new(object_format(like), b"blob %d\0%b" % (len(data), data)).hexdigest()


def tree_id(items: Mapping[str, Blob], like: str) -> str:
    """What `write_tree` would return, without writing it."""
    names = sorted(items, key=lambda name: os.fsencode(f"{name}/" if items[name][0] == FOLDER else name))
    data = b"".join(
        os.fsencode(f"{items[name][0].lstrip('0')} {name}\0") + bytes.fromhex(items[name][1])
        for name in names
    )
    return hashlib.new(object_format(like), b"tree %d\0%b" % (len(data), data)).hexdigest()


def listed(
    git: Git, tree: str, paths: Iterable[str] = (), *, folders: bool = False, deep: bool = True
) -> dict[str, Blob]:
    """The files of a tree or commit at or under `paths`, or all. Without `deep`, one level of anything."""
    options = (*(["-r"] if deep else []), *(["-t"] if folders else []))
    ask = _remembered if OBJECT_ID.fullmatch(tree) else _ls_tree
    return {path: (item.mode, item.oid) for path, item in ask(git, tree, tuple(paths), options).items()}


def sized(git: Git, tree: str, *, folders: bool = False) -> dict[str, Item]:
    """Every file of a tree or commit, with its size."""
    return _ls_tree(git, tree, (), ("-r", "-l", *(["-t"] if folders else [])))


def _ls_tree(git: Git, tree: str, paths: tuple[str, ...], options: tuple[str, ...]) -> dict[str, Item]:
    found = {}
    for record in git.fields("ls-tree", "-z", "--full-tree", *options, "--end-of-options", tree, *paths):
        facts, _, path = record.partition("\t")
        mode, _, oid, *size = facts.split()
        found[path] = Item(mode, oid, int(size[0]) if size and size[0].isdigit() else 0)
    return found


_remembered = lru_cache(maxsize=32)(_ls_tree)  # What an object id names never changes.


def object_ids(git: Git, names: Sequence[str]) -> list[str | None]:
    """The id of each `revision:path`, in one call."""
    said = git("cat-file", "--batch-check=%(objectname)", stdin=os.fsencode("".join(f"{n}\n" for n in names)))
    return [None if " " in line else line for line in said.split("\n")[: len(names)]]


def folder_in(git: Git, commit: str, folder: str) -> str | None:
    """The tree at this path, unless a file or nothing is there."""
    found = git.resolve(f"{commit}:{folder}")
    return found and git.resolve(f"{found}^{{tree}}")


def write_blob(git: Git, data: bytes) -> str:
    return git("hash-object", "-w", "--stdin", stdin=data)


def write_tree(git: Git, items: Mapping[str, Blob]) -> str:
    """One level, by name. A partial clone may lack the objects."""
    types = {FOLDER: "tree", SUBMODULE: "commit"}
    rows = (f"{mode} {types.get(mode, 'blob')} {oid}\t{name}" for name, (mode, oid) in items.items())
    return git("mktree", "-z", "--missing", stdin=records(rows))


def overlay(git: Git, tree: str, changes: Mapping[str, Blob | None]) -> str:
    """`tree` with these paths put in or, for None, taken out."""
    return _overlay(git, tree, changes) or write_tree(git, {})


def _overlay(git: Git, tree: str | None, changes: Mapping[str, Blob | None]) -> str | None:
    """None if nothing is left, since Git keeps no empty folder."""
    before = listed(git, tree, deep=False) if tree else {}
    items = dict(before)
    deeper: dict[str, dict[str, Blob | None]] = {}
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
        if subtree := _overlay(git, oid if mode == FOLDER else None, inner):
            items[name] = (FOLDER, subtree)
        elif mode == FOLDER:
            del items[name]
    if not items:
        return None
    return tree if items == before else write_tree(git, items)


def tree_of_files(git: Git, root: Path, files: Sequence[Path], links: Iterable[Path]) -> str:
    """A tree of these paths under `root`, byte for byte: no filter runs, and nothing is ignored."""
    names = b"".join(quoted(str(path)) + b"\n" for path in files)
    ids = git("hash-object", "-w", "--no-filters", "--stdin-paths", stdin=names).split()
    modes = [EXECUTABLE if path.stat().st_mode & 0o100 else FILE for path in files]
    rows = list(zip(modes, ids, files, strict=True))
    rows += [(LINK, write_blob(git, os.fsencode(path.readlink())), path) for path in links]
    with _private_index() as env:
        entries = records(f"{mode} {oid}\t{path.relative_to(root)}" for mode, oid, path in rows)
        git(*PRIVATE_INDEX, "update-index", "-z", "--index-info", stdin=entries, env=env)
        return git(*PRIVATE_INDEX, "write-tree", env=env)


def with_patch(git: Git, commit: str, patch: bytes) -> str | None:
    """The commit's tree with the patch applied, if it applies."""
    return _patched(git, commit, patch)


def without_patch(git: Git, commit: str, patch: bytes, folder: str = "") -> str | None:
    """The commit's tree with the patch undone, if it still applies. The patch's paths are from `folder`."""
    return _patched(git, commit, patch, "--reverse", *([f"--directory={folder}"] if folder else []))


def _patched(git: Git, commit: str, patch: bytes, *options: str) -> str | None:
    apply = (*PRIVATE_INDEX, "apply", "--cached", "--whitespace=nowarn", *options)
    with _private_index() as env:
        git(*PRIVATE_INDEX, "read-tree", commit, env=env)
        if git.attempt(*apply, stdin=patch, env=env).returncode:
            return None
        return git(*PRIVATE_INDEX, "write-tree", env=env)


def binary_patch(git: Git, old: str, new: str) -> bytes:
    """What `with_patch` takes to make one tree of another."""
    return git.raw("diff-tree", "-p", "--binary", "--no-renames", "--no-ext-diff", "--no-textconv", old, new)


def merged_tree(git: Git, one: str, other: str) -> str | None:
    """The tree that merging two commits gives, unless they conflict."""
    return git.gitpython.maybe("merge-tree", "--write-tree", "--no-messages", one, other)


def merge_text(
    here: bytes, base: bytes, upstream: bytes, prefer: Literal["ours", "theirs"] | None = None
) -> tuple[bytes, bool]:
    """The text, and whether it merged cleanly. If not, it has conflict markers, or is empty if binary."""
    sides = {"here": here, "base": base, "upstream": upstream}
    with tempfile.TemporaryDirectory(prefix="harness-merge-") as scratch:
        for name, data in sides.items():
            Path(scratch, name).write_bytes(data)
        done = Git(Path(scratch)).attempt("merge-file", "-p", *([f"--{prefer}"] if prefer else []), *sides)
    return done.stdout, done.returncode == 0


def quoted(path: str) -> bytes:
    """A path as Git reads it on a line."""
    escaped = (b"\\%03o" % byte if byte in b'"\\\n' else bytes([byte]) for byte in os.fsencode(path))
    return b'"%b"' % b"".join(escaped)


@contextmanager
def _private_index() -> Iterator[dict[str, str]]:
    with tempfile.TemporaryDirectory(prefix="harness-index-") as scratch:
        yield {"GIT_INDEX_FILE": f"{scratch}/index"}
