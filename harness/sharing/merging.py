"""Merging an entry's files three ways."""

import difflib
import re
import tempfile
from pathlib import Path
from typing import Literal

from harness.git.commits import File
from harness.repo.git import Git
from harness.sharing.pieces import Files

Side = Literal["ours", "theirs"]
_CONFLICT = re.compile(r"^<{7} here$.*?^>{7} upstream$", re.MULTILINE | re.DOTALL)


def merge(base: Files, ours: Files, theirs: Files, prefer: Side | None) -> tuple[Files, str]:
    """The merged files, and the conflicts as text. With any conflict, the files are not to be used."""
    merged: Files = {}
    conflicts = []
    for path in sorted(base.keys() | ours.keys() | theirs.keys()):
        file, conflict = _file(base.get(path), ours.get(path), theirs.get(path), prefer)
        merged |= {path: file} if file else {}
        conflicts += [f"{path}\n{conflict}"] if conflict else []
    return merged, "\n".join(conflicts)


def difference(old: Files, new: Files) -> str:
    lines: list[str] = []
    for path in sorted(old.keys() | new.keys()):
        before, after = (files[path].data if path in files else b"" for files in (old, new))
        if before != after and b"\0" not in before + after:
            sides = (data.decode(errors="replace").splitlines() for data in (before, after))
            lines += difflib.unified_diff(next(sides), next(sides), f"a/{path}", f"b/{path}", lineterm="")
        elif old.get(path) != new.get(path):
            lines.append(f"{path} changed")
    return "\n".join(lines)


def _file(
    base: File | None, ours: File | None, theirs: File | None, prefer: Side | None
) -> tuple[File | None, str]:
    if ours in (base, theirs):
        return theirs, ""
    if theirs == base:
        return ours, ""
    if not ours or not theirs:
        cause = "Changed here, and deleted upstream." if ours else "Deleted here, and changed upstream."
    else:
        with tempfile.TemporaryDirectory() as scratch:
            for name, file in (("here", ours), ("base", base), ("upstream", theirs)):
                Path(scratch, name).write_bytes(_ended_like(file.data, ours.data) if file else b"")
            side = [f"--{prefer}"] if prefer else []
            done = Git(Path(scratch)).attempt("merge-file", "-p", *side, "here", "base", "upstream")
        if done.returncode == 0:
            kept_mode = base and base.executable == theirs.executable
            return File(done.stdout, ours.executable if kept_mode else theirs.executable), ""
        text = done.stdout.decode(errors="replace").replace("\r\n", "\n")
        cause = "\n".join(_CONFLICT.findall(text)) or "Changed on both sides, and it is not text."
    return (ours if prefer == "ours" else theirs), "" if prefer else cause


def _ended_like(data: bytes, model: bytes) -> bytes:
    """An editor that changed every line's end has not changed every line."""
    if b"\0" in data or (b"\r\n" in data) == (b"\r\n" in model):
        return data
    return data.replace(b"\n", b"\r\n") if b"\r\n" in model else data.replace(b"\r\n", b"\n")
