"""Telling a real difference from one of place: where the workspace lay, and where objects did."""

import re
from collections.abc import Callable, Mapping

from harness.conversation import Json

_FOLDERS = r"(?<![^\s\"'`=:(\[])[/~][^\s\"'`:]{0,300}?"
_INCIDENTAL = (
    (re.compile(r"\[redacted [^\s\]]{1,200}\]"), "[redacted]"),
    (re.compile(r"\[… cut: [\d,]+ bytes in all; [^\n]{0,500} …\]"), "[… cut …]"),
    (re.compile(r"(?<= at )0x[0-9a-fA-F]{6,16}\b|\b0x(?:7[0-9a-f]|5[56]|ff)[0-9a-f]{10}\b"), "0x…"),
    (re.compile(r"(?:/private)?/tmp/git-harness-\d+/\w+/box-\w+(?:/shared/\d+-)?"), "<scratch>"),
    (re.compile(_FOLDERS + r"/cache/skills/\w{16}/\w{40,64}"), "<skill>"),
    (re.compile(_FOLDERS + r"/harness/injected/"), "<runner>/"),
    (re.compile(_FOLDERS + r"/lib/python3\.\d+/"), "<python>/"),
)


def mover(moves: Mapping[str, str]) -> Callable[[str], str]:
    """A function that rewrites these folders wherever a text names them."""
    known = sorted((path for path in moves if len(path) > 1), key=len, reverse=True)
    if not known:
        return str
    # A path may follow a word, as in `-I/home/ann`. One as short as `/app` would then be found in `src/app`.
    choices = (("" if path.count("/") > 1 else r"(?<![\w.])") + re.escape(path) for path in known)
    pattern = re.compile(rf"(?:{'|'.join(choices)})(?![\w-]|\.\w)")
    return lambda text: pattern.sub(lambda found: moves[found[0]], text)


def masked(text: str) -> str:
    if "0x" in text or "[" in text or "/" in text:
        for pattern, mask in _INCIDENTAL:
            text = pattern.sub(mask, text)
    return text


def rewritten(value: Json, change: Callable[[str], str]) -> Json:
    """With `change` made to every string."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list | tuple):
        return [rewritten(item, change) for item in value]
    if isinstance(value, dict):
        return {change(key): rewritten(item, change) for key, item in value.items()}
    return value
