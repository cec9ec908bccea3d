"""A project's environment, built once and then copied into each workspace that needs it."""

import asyncio
import hashlib
import json
import os
import re
import shutil
import stat
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from harness.base.errors import HarnessError
from harness.workspace.ignoring import CACHES
from harness.workspace.recipes import Recipe, is_manifest

# What an installer leaves that says nothing of the project's own code, and so suits its other commits too.
_PACKAGES = re.compile(
    r"(.*/)?(\.venv|node_modules|\.yarn(/.*)?|\.pnp\.\w+(\.mjs)?|[^/]*\.egg-info|_*version_*\.py|poetry\.lock)"
)
_COPIED_PACKAGE = re.compile(rb'"file:(?![^"]*\.tgz")')  # pnpm and yarn copy such a folder
_RECORD = "environment.json"


class SetupFailed(HarnessError):
    """A workspace's environment could not be built."""


@dataclass(frozen=True)
class _Built:
    """Paths are from the top of the workspace."""

    origin: str  # the workspace in which it was built
    made: list[str]  # files and whole folders
    removed: list[str]
    naming_origin: list[str]  # text files and links, such as scripts and an editable install


async def provide(
    workspace: Path,
    recipe: Recipe,
    build: Callable[[], Awaitable[None]],
    store: Path,
    facts: Iterable[str] = (),
    seen_as: Path | None = None,
) -> None:
    """Leave `workspace` as `build`, which runs the recipe there, would. Nothing in it is shared.

    Installed packages serve every workspace that has the same lock files and `facts`. Anything else that
    a set-up makes may hold the project's code, a later fix included, so it serves only the very same files.
    """
    from filelock import AsyncFileLock

    before = await asyncio.to_thread(_survey, workspace, recipe)
    words = [*facts, *recipe.commands]
    manifests = [path for path in before if is_manifest(path)] if recipe.detected else before
    shelf = by_lock = store / await asyncio.to_thread(_key, workspace, manifests, words)
    async with AsyncFileLock(f"{by_lock}.lock"):
        if recipe.detected and not by_lock.is_dir():
            shelf = store / await asyncio.to_thread(_key, workspace, before, [*words, "exact"])
        if is_new := not shelf.is_dir():
            await build()
            made, removed = await asyncio.to_thread(_difference, workspace, recipe, before)
            if recipe.detected and not removed and _only_packages(workspace, made, manifests):
                shelf = by_lock
            await asyncio.to_thread(_keep, workspace, made, removed, shelf)
    await asyncio.to_thread(_take, shelf, workspace, seen_as or workspace, is_new)


def _survey(
    top: Path, recipe: Recipe, known: Mapping[str, object] | None = None, folder: str = ""
) -> dict[str, tuple[int, ...]]:
    """How each path stands. A folder that is not among the `known` is not entered."""
    found: dict[str, tuple[int, ...]] = {}
    with os.scandir(top / folder) as items:
        for item in items:
            path, status = folder + item.name, item.stat(follow_symlinks=False)
            if recipe.detected and (item.name in CACHES or item.name == ".git"):
                continue
            if stat.S_ISDIR(status.st_mode):
                found[path] = ()
                if known is None or known.get(path) == ():
                    found |= _survey(top, recipe, known, f"{path}/")
            elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                found[path] = status.st_mode, status.st_size, status.st_ctime_ns
    return found


def _difference(
    workspace: Path, recipe: Recipe, before: Mapping[str, tuple[int, ...]]
) -> tuple[list[str], list[str]]:
    after = _survey(workspace, recipe, before)
    return [path for path in after if after[path] != before.get(path)], sorted(before.keys() - after.keys())


def _key(workspace: Path, paths: Iterable[str], words: Iterable[str]) -> str:
    digest = hashlib.sha256(json.dumps(list(words)).encode())
    for path in sorted(paths):
        file = workspace / path
        digest.update(os.fsencode(f"\0{path}\0{file.lstat().st_mode}\0"))
        if file.is_symlink():
            digest.update(os.fsencode(file.readlink()))
        elif file.is_file() and path != ".git/index":  # That holds the times of the files.
            with file.open("rb") as content:
                digest.update(hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()[:24]


def _only_packages(workspace: Path, made: list[str], manifests: Iterable[str]) -> bool:
    if not all(map(_PACKAGES.fullmatch, made)):
        return False
    packages = [workspace / path for path in manifests if path.endswith("package.json")]
    if any(path.is_file() and _COPIED_PACKAGE.search(path.read_bytes()) for path in packages):
        return False
    sources = (found for path in made for found in (workspace / path).glob("lib/*/*/*/direct_url.json"))
    texts = (source.read_bytes() for source in sources if source.is_file())
    return not any(b'"dir_info"' in text and not re.search(rb'"editable": ?true', text) for text in texts)


def _keep(workspace: Path, made: list[str], removed: list[str], shelf: Path) -> None:
    draft = shelf.with_suffix(".draft")
    _remove(draft)
    try:
        (draft / "files").mkdir(parents=True)
        for path in made:
            _copy(workspace / path, draft / "files" / path)
        naming = list(_naming(draft / "files", os.fsencode(workspace)))
        (draft / _RECORD).write_text(json.dumps(vars(_Built(str(workspace), made, removed, naming))))
        draft.rename(shelf)
    finally:
        _remove(draft)


def _naming(top: Path, origin: bytes) -> Iterator[str]:
    for parent, folders, names in os.walk(top):
        for file in (Path(parent, name) for name in (*folders, *names)):
            if file.is_symlink():
                data = os.fsencode(file.readlink())
            elif file.is_file() and file.suffix != ".pyc" and file.stat().st_size < 2**24:
                data = file.read_bytes()
            else:
                continue
            if origin in data and b"\0" not in data:
                yield str(file.relative_to(top))


def _take(shelf: Path, workspace: Path, seen_as: Path, is_there: bool) -> None:
    built = _Built(**json.loads((shelf / _RECORD).read_text()))
    (shelf / _RECORD).touch()  # so that `gc` sees that it is in use
    if not is_there:
        for path in reversed(built.removed):
            _remove(workspace / path)
        for path in built.made:
            _remove(workspace / path)
            _copy(shelf / "files" / path, workspace / path)
    for path in built.naming_origin if str(seen_as) != built.origin else ():
        _repoint(workspace / path, os.fsencode(built.origin), os.fsencode(seen_as))


def _repoint(file: Path, old: bytes, new: bytes) -> None:
    mode = file.lstat().st_mode
    data = os.fsencode(file.readlink()) if stat.S_ISLNK(mode) else file.read_bytes()
    file.unlink()
    if stat.S_ISLNK(mode):
        file.symlink_to(os.fsdecode(data.replace(old, new)))
        return
    # A `#!` line cannot hold a long path, or one with a space. Installers use this form for those.
    through_shell = b"#!/bin/sh\n'''exec' \"\\1\" \"$0\" \"$@\"\n' '''\n"
    if b" " in new or len(new) > 100:
        data = re.sub(rb"\A#!(%b\S*/python[\d.]*)\n" % re.escape(old), through_shell, data)
    file.write_bytes(data.replace(old, new))
    file.chmod(stat.S_IMODE(mode))


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir() and not source.is_symlink():
        shutil.copytree(source, target, symlinks=True)
    else:
        shutil.copy2(source, target, follow_symlinks=False)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()
