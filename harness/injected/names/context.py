"""`context`: the task's input as a variable."""

import codecs
import mmap
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

SAMPLE = 2**20
_WIDE = ("utf-16", "utf-32")
_STRAY, _CONTROL = re.compile("[\udc80-\udcff]"), re.compile("[\x01-\x06\x0e-\x1a\x1c-\x1f]")
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def _encoding(head: bytes) -> str:
    for mark, name in _MARKS:
        if head.startswith(mark):
            return name
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > max(len(head) // 4, 8 * min(even, odd)):
        return "utf-16-le" if odd > even else "utf-16-be"
    # A stray byte does not make UTF-8 something else, but having no valid sequence at all does.
    decoded = codecs.getincrementaldecoder("utf-8")("replace").decode(head, final=len(head) < SAMPLE)
    return "cp1252" if not decoded.isascii() and head.decode("utf-8", "ignore").isascii() else "utf-8"


def _decode(data: bytes | mmap.mmap, encoding: str) -> str:
    """A stray byte is kept: `text.encode("utf-8", "surrogateescape")` gives it back."""
    return str(data, encoding, "backslashreplace" if encoding[:6] in _WIDE else "surrogateescape")


def is_binary(head: bytes) -> bool:
    """Judged by a file's first `SAMPLE` bytes. The host asks too, to tell the model what it will find."""
    encoding = _encoding(head)
    text = _decode(head, encoding)
    if "\0" in text:
        return True
    strays = len(_STRAY.findall(text))
    if encoding.startswith("utf-8") and not strays:
        return False
    return strays + len(_CONTROL.findall(text)) > len(text) // 50


def read(path: str) -> str | bytes:
    """A binary file's bytes, or a text however it was saved, with plain line ends."""
    with Path(path).open("rb") as file:
        if not os.fstat(file.fileno()).st_size:
            return ""
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:  # It saves a copy in memory.
            if is_binary(head := data[:SAMPLE]):
                return data[:]
            text = _decode(data, _encoding(head))
    return text.replace("\r\n", "\n") if "\r" in text else text


def read_text(path: str) -> str:
    return value if isinstance(value := read(path), str) else value.decode(errors="replace")


class Files(Mapping[str, str | bytes]):
    """The input files by name. `context[name]` is one's text or bytes, and `context.paths[name]` its path."""

    def __init__(self, paths: dict[str, str]) -> None:
        self.paths = paths

    def __getitem__(self, name: str) -> str | bytes:
        return read(self.paths[name])

    def __contains__(self, name: object) -> bool:
        return name in self.paths

    def __iter__(self) -> Iterator[str]:
        return iter(self.paths)

    def __len__(self) -> int:
        return len(self.paths)

    def __repr__(self) -> str:
        names = ", ".join(map(repr, list(self.paths)[:20]))
        return f"<{len(self):,} files by name: {names}{', …' if len(self) > 20 else ''}>"


NAMES: dict[str, object] = {"context": None}  # A kernel that has an input puts it here.
