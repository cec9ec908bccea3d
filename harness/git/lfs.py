"""Git LFS. A tree holds only a pointer to such a file, and we never fetch what it points to."""

import re
from collections.abc import Iterable
from pathlib import Path

from harness.git.command import Git

_POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\r?\noid sha256:([0-9a-f]{64})\r?\n")
ADVICE = "Take it out of LFS: give it `-filter` in .gitattributes, then run `git add --renormalize .`."


def is_pointer(data: bytes) -> bool:
    return _POINTER.match(data) is not None


def content_of(git: Git, common_dir: Path, data: bytes) -> bytes:
    """What `data` points to, if it is a pointer and this clone has that; else `data` itself."""
    if not (pointer := _POINTER.match(data)):
        return data
    oid = pointer[1].decode()
    store = common_dir / (git.setting("lfs.storage") or "lfs")
    try:
        return (store / "objects" / oid[:2] / oid[2:4] / oid).read_bytes()
    except FileNotFoundError:
        return data


def tracked(git: Git, paths: Iterable[str]) -> list[str]:
    """Those of these paths, from the top, that `git add` would give to LFS."""
    fields = git.fields("check-attr", "-z", "filter", "--", *paths)
    return [path for path, value in zip(fields[::3], fields[2::3], strict=True) if value == "lfs"]
