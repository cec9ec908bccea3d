"""Hashing files and folders again and again, reading only the files that may have changed."""

import hashlib
import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness.runtime.tree import Tree

_BY_PRODUCTS = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".DS_Store"}
_TICK_NS = 2_000_000_000  # a file saved again within one tick of the coarsest clock looks unchanged


class Digests:
    def __init__(self, tree: "Tree") -> None:
        self._logs = str(tree.repository.runs)
        self._known: dict[str, tuple[tuple[int, ...], str]] = {}

    def of(self, path: Path) -> str:
        """Of every name and content under `path`. Links are not followed."""
        lines = sorted(f"{name}\0{self._of_file(name, found)}\0" for name, found in self._files(str(path)))
        return hashlib.sha256(os.fsencode("".join(lines).replace(str(path), ""))).hexdigest()

    def _files(self, top: str) -> Iterator[tuple[str, os.stat_result]]:
        names = [top]
        while names:
            with suppress(OSError):  # What cannot be read is left out, which changes the digest.
                if not stat.S_ISDIR((found := os.lstat(name := names.pop())).st_mode):
                    yield name, found
                elif name != self._logs:
                    with os.scandir(name) as items:
                        names += [item.path for item in items if item.name not in _BY_PRODUCTS]

    def _of_file(self, name: str, found: os.stat_result) -> str:
        stamp = (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
        if (known := self._known.get(name)) and known[0] == stamp:
            return known[1]
        settled = time.time_ns() - found.st_ctime_ns > _TICK_NS
        try:
            if not stat.S_ISREG(found.st_mode):
                return f"link to {Path(name).readlink()}"
            with os.fdopen(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError:
            return "unreadable"
        if settled:
            self._known[name] = stamp, digest
        return digest
