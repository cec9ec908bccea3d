"""Writing a file so that nobody sees a part of it, and trimming a folder of such files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def draft_beside(path: Path) -> Iterator[Path]:
    """A private name to build `path` under, before a rename. Whatever is left there is removed."""
    draft = path.with_name(f".draft-{os.urandom(8).hex()}")
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def write_whole(path: Path, data: bytes) -> None:
    """A reader sees the old file or the new one, never a part."""
    with draft_beside(path) as draft:
        draft.write_bytes(data)
        draft.replace(path)


def newest_first(folder: Path, pattern: str) -> list[Path]:
    dated = []
    for path in folder.glob(pattern):
        with suppress(FileNotFoundError):  # another process is trimming too
            dated.append((path.stat().st_mtime_ns, path))
    return [path for _, path in sorted(dated, reverse=True)]


def trim(folder: Path, pattern: str, keep: int = 8) -> None:
    for path in newest_first(folder, pattern)[keep:]:
        path.unlink(missing_ok=True)
