"""Someone else's files, in a folder or a commit, without those that are unsafe to take."""

import os
import stat
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from harness.base.env_files import is_env_file
from harness.base.errors import UsageError
from harness.entries.compile import list_items
from harness.entries.documents import Unreadable
from harness.git.command import Git
from harness.git.commits import File
from harness.git.objects import folder_in

MAX_FILES = 200_000
MAX_FILE_BYTES = 10 * 1024 * 1024
MAX_GROUP_BYTES = 50 * 1024 * 1024
_PASSED_OVER = frozenset({".git", "node_modules", "__pycache__", ".venv", ".DS_Store"})
_NOT_PLAIN = "It is a link, a submodule or a special file, which is not followed."


@dataclass(frozen=True)
class Source:
    name: str  # of the repository or folder
    context: tuple[str, ...]  # the folders that lead to it
    sizes: dict[str, int]
    refused: dict[str, str]  # the cause, by path
    load: Callable[[list[str]], list[File]]
    in_project: bool = True  # Its `AGENTS.md` is about its own code.

    def read(self, path: str) -> File:
        try:
            return self.load([path])[0]
        except OSError as error:
            raise Unreadable(None, f"It cannot be read: {error.strerror}.", "") from error

    def under(self, folder: str) -> dict[str, File]:
        """By path from `folder`, which is empty or ends in a slash."""
        paths = [path for path in self.sizes if path.startswith(folder)]
        if sum(self.sizes[path] for path in paths) > MAX_GROUP_BYTES:
            raise Unreadable(None, "Its files are over the limit of 50 MB.", "")
        try:
            return dict(zip((path.removeprefix(folder) for path in paths), self.load(paths), strict=True))
        except OSError as error:
            raise Unreadable(None, f"{error.filename} cannot be read: {error.strerror}.", "") from error


def in_folder(root: Path, skip: Callable[[Path], bool], only: str | None = None, own: bool = False) -> Source:
    """A link that leads out is followed only in a person's `own` files: a stranger's could lead anywhere."""

    def load(paths: list[str]) -> list[File]:
        return [File((root / p).read_bytes(), bool((root / p).stat().st_mode & 0o100)) for p in paths]

    def unlisted(error: OSError) -> None:
        closed[os.path.relpath(error.filename, root)] = f"It cannot be read: {error.strerror}."

    def followed(path: Path) -> bool:
        """Not to a folder that holds it, which would never end."""
        real = Path(os.path.realpath(path))
        above = (each.resolve() for each in path.parents)
        safe = own or (real.is_relative_to(root) and _PASSED_OVER.isdisjoint(real.relative_to(root).parts))
        endless = any(each.is_relative_to(real) for each in above)
        return safe and real.exists() and not is_env_file(real) and not endless

    def walk() -> Iterable[tuple[str, bool, int]]:
        steps = [(str(root), [], [only])] if only else os.walk(root, onerror=unlisted, followlinks=True)
        for parent, folders, names in steps:
            wanted = [Path(parent, n) for n in folders if n not in _PASSED_OVER and not skip(Path(parent, n))]
            links = [path for path in wanted if path.is_symlink() and not followed(path)]
            folders[:] = [path.name for path in wanted if path not in links]
            for path in (*(Path(parent, name) for name in names), *links):
                if not skip(path):
                    found = path.stat() if path.is_symlink() and (only or followed(path)) else path.lstat()
                    yield path.relative_to(root).as_posix(), stat.S_ISREG(found.st_mode), found.st_size

    closed: dict[str, str] = {}
    sizes, refused = _sift(walk())
    name = root.parent.name if root.name.startswith(".") else root.name
    return Source(name, root.parts, sizes, refused | closed, load)


def in_commit(git: Git, commit: str, folder: str, name: str) -> Source:
    if not (tree := folder_in(git, commit, folder)):
        raise UsageError(f"{name} has no folder {folder!r} at {commit[:12]}. Check `--path`.")
    items = {path: item for path, item in list_items(git, tree).items() if item.mode != "040000"}

    def load(paths: list[str]) -> list[File]:
        blobs = git.blobs(items[path].oid for path in paths)
        return [File(blob or b"", items[p].mode == "100755") for p, blob in zip(paths, blobs, strict=True)]

    sizes, refused = _sift((path, item.mode.startswith("100"), item.size) for path, item in items.items())
    return Source(name, (name, *filter(None, folder.split("/"))), sizes, refused, load)


def _sift(listed: Iterable[tuple[str, bool, int]]) -> tuple[dict[str, int], dict[str, str]]:
    sizes, refused, folded = {}, {}, set()
    for number, (path, plain, size) in enumerate(listed):
        if number == MAX_FILES:
            raise UsageError(f"The source is over the limit of {MAX_FILES:,} files. Name a folder inside it.")
        if _PASSED_OVER & set(path.split("/")):
            continue
        if cause := _fault(path, size) if plain else _NOT_PLAIN:
            refused[path] = cause
        elif path.casefold() in folded:
            refused[path] = "Its name differs from another's only in case."
        else:
            sizes[path] = size
            folded.add(path.casefold())
    return dict(sorted(sizes.items())), refused


def usable(path: str) -> bool:
    parts = {part.lower().rstrip(". ") for part in path.split("/")}
    return path.isprintable() and "\\" not in path and not parts & {"", ".git", "git~1"}


def _fault(path: str, size: int) -> str | None:
    name = path.rpartition("/")[2].lower()
    if not usable(path):
        return "This is not a usable file name."
    if name in (".gitattributes", ".gitmodules", ".gitignore"):
        return "It would change how Git treats this repository."
    if is_env_file(name):
        return "Such a file holds secrets."
    return "It is over the limit of 10 MB." if size > MAX_FILE_BYTES else None
