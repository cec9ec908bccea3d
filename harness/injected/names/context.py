"""`context`: the task's input as a variable."""

import codecs
import mmap
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

SAMPLE = 2**20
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


def read_text(path: str) -> str:
    """A file's text, however it was saved, with plain line ends. Mapping it saves a copy in memory."""
    with Path(path).open("rb") as file:
        if not os.fstat(file.fileno()).st_size:
            return ""
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            text = str(data, _encoding(data[:SAMPLE]), "replace")
    return text.replace("\r\n", "\n") if "\r" in text else text


class Files(Mapping[str, str]):
    """The input files by name. `context[name]` reads one as text, and `context.paths[name]` is its path."""

    def __init__(self, paths: dict[str, str]) -> None:
        self.paths = paths

    def __getitem__(self, name: str) -> str:
        return read_text(self.paths[name])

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
