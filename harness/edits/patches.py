"""An edit's diff: as text that a person reads and `git apply` undoes, and carried to another commit."""

import difflib
import re
from collections.abc import Mapping

from harness.edits.edit import Blob, Change, Refused
from harness.git.command import Git
from harness.git.commits import Content
from harness.git.objects import listed, merge_text

_LINE = re.compile(r"[^\n]*\n|[^\n]+")


def patch_of(path: str, mode: str, before: bytes | None, after: bytes | None) -> str:
    old, new = (
        "/dev/null" if data is None else f"{side}/{path}" for side, data in (("a", before), ("b", after))
    )
    head = f"diff --git a/{path} b/{path}\n"
    if before is None or after is None:
        head += f"{'new' if before is None else 'deleted'} file mode {mode}\n"
    texts = [(data or b"").decode(errors="replace") for data in (before, after)]
    if any("\0" in text for text in texts):
        return f"{head}Binary files {old} and {new} differ\n"
    lines = difflib.unified_diff(_LINE.findall(texts[0]), _LINE.findall(texts[1]), old, new)
    return head + "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines
    )


def added_text(patch: str) -> str:
    return "\n".join(
        line[1:] for line in patch.split("\n") if line.startswith("+") and not line.startswith("+++ ")
    )


class Conflict(Refused):
    """The lines that a diff changes have been changed since."""


def between(git: Git, old: str, new: str, paths: list[str]) -> dict[str, Change]:
    before, after = listed(git, old, paths), listed(git, new, paths)
    return {
        p: Change(before.get(p), after.get(p)) for p in {*before, *after} if before.get(p) != after.get(p)
    }


def merged(git: Git, head: str, changes: Mapping[str, Change]) -> dict[str, Content]:
    """What HEAD's files become with the changes. Paths are from the top."""
    ours = listed(git, head, changes)
    result: dict[str, Content] = {}
    for path, change in changes.items():
        if ours.get(path) in (change.before, change.after):
            result[path] = change.after
        elif change.before and change.after and path in ours:
            result[path] = _merge_text(git, path, ours[path], change.before, change.after)
        else:
            raise Conflict(f"it conflicts with a later change to {path}")
    return result


def _merge_text(git: Git, path: str, ours: Blob, base: Blob, theirs: Blob) -> Content:
    here, before, after = (data or b"" for data in git.blobs([ours[1], base[1], theirs[1]]))
    text, clean = merge_text(here, before, after)
    if not clean:
        raise Conflict(f"it conflicts with a later change to {path}")
    return ours[0] if base[0] == theirs[0] else theirs[0], text
