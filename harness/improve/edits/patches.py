"""An edit's diff as text, which a person can read and `git apply` can undo."""

import difflib
import re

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
