"""What a process printed, as the model gets it: masked first, then cut, with the whole kept in a file."""

import asyncio
import codecs
import collections
import hashlib
import io
import itertools
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import msgspec

from harness.injected.capture import SPILL_LIMIT, clean

MOST_KEPT = 512 * 2**20  # bytes in one folder; the oldest files make room
_OF_A_FLOOD = 10_000  # characters shown of an output far past the limit, where more would tell no more
_BLOCK = 2**19  # bytes read at a time, so that the host does not grow with the output
_LINE = 2**17  # bytes more that are read to reach the end of a line
_OVERLAP = 2**16  # characters, which is more than any secret has


class Printed(msgspec.Struct, frozen=True):
    total: int  # bytes
    head: str  # all of it, unless there is a `tail`
    tail: str | None = None
    start: BinaryIO | bytes | None = None  # with a tail: as much as could be kept, from the first byte on


@dataclass(frozen=True)
class Outputs:
    """It stays in the host: a sandbox is never told what is masked."""

    masking: Callable[[], Callable[[str], str]] = lambda: str  # asked afresh for each output
    shown: Path | None = None  # the folder, readable by cells, in which they find what was cut
    kept: Path | None = None  # another that gets the same files

    async def text(self, printed: Printed, limit: int) -> str:
        if not (printed.head or printed.tail or printed.start):
            return ""
        if printed.tail is None and len(printed.head) <= limit:
            return self.masking()(printed.head)
        return await asyncio.to_thread(self._cut, printed, limit, self.masking())

    def _cut(self, printed: Printed, limit: int, mask: Callable[[str], str]) -> str:
        whole = printed.tail is None or (printed.start is not None and printed.total <= SPILL_LIMIT)
        texts = [printed.head] if printed.start is None else _lines(printed.start)
        pieces, head = _masked(texts, mask, cut=not whole), ""
        while len(head) <= limit and (piece := next(pieces, None)) is not None:
            head += piece
        if whole and len(head) <= limit:
            return head
        tail = ""

        def passing() -> Iterator[bytes]:
            nonlocal tail
            for piece in itertools.chain([head], pieces):
                tail = (tail + piece)[-limit:]
                yield piece.encode(errors="replace")

        part = "whole" if whole else "start" if printed.start is None else f"first {SPILL_LIMIT >> 20} MB"
        blocks = passing()
        try:
            where = f"the {part} is in {self._keep(blocks)}"
        except OSError as error:
            where = f"the rest could not be saved ({error.strerror})"
            collections.deque(blocks, maxlen=0)  # Read on to the tail.
        if not whole:
            tail = mask(f"…{printed.tail}").removeprefix("…")
        half = (min(limit, _OF_A_FLOOD) if printed.total > 10 * limit else limit) // 2
        return f"{head[:half]}\n[… cut: {printed.total:,} bytes in all; {where} …]\n{tail[-half:]}"

    def _keep(self, blocks: Iterable[bytes]) -> Path:
        assert self.shown
        folder, digest = self.kept or self.shown, hashlib.sha256()
        folder.mkdir(mode=0o700, exist_ok=True)
        partial = folder / f".{os.urandom(8).hex()}"
        try:
            with partial.open("wb") as file:
                for block in blocks:
                    digest.update(block)
                    file.write(block)
            # Named for its content, so that a replay gives the same name.
            path = partial.replace(folder / f"{digest.hexdigest()[:12]}.txt")
        finally:
            partial.unlink(missing_ok=True)
        _link(path, self.shown)
        files = sorted(((each.stat(), each) for each in path.parent.glob("*.txt")), key=_newest_first)
        room = MOST_KEPT
        for status, each in files:
            if (room := room - status.st_size) < 0:
                each.unlink(missing_ok=True)
                (self.shown / each.name).unlink(missing_ok=True)
        return self.shown / path.name

    def show_kept(self) -> None:
        """Before a sandbox starts. A cache may have been cleared since the files were made."""
        if self.shown:
            self.shown.mkdir(mode=0o700, parents=True, exist_ok=True)
            for path in self.kept.glob("*.txt") if self.kept else ():
                _link(path, self.shown)


def _lines(start: BinaryIO | bytes) -> Iterator[str]:
    """Many whole lines at a time, so that no escape code is split. A huge line comes in parts."""
    decoder, held = codecs.getincrementaldecoder("utf-8")("replace"), b""
    with io.BytesIO(start) if isinstance(start, bytes) else start as file:
        while part := file.read(_BLOCK) + file.readline(_LINE):
            lines, end, rest = (held + part).rpartition(b"\n")
            # Of a progress bar that is still being redrawn, only the last state can count.
            redrawn = rest.rstrip(b"\r").rfind(b"\r")
            held, rest = (rest[redrawn:], b"") if redrawn > 0 else (b"", rest)
            yield clean(decoder.decode(lines + end + rest).encode())
    yield clean(decoder.decode(held, final=True).encode())


def _masked(texts: Iterable[str], mask: Callable[[str], str], cut: bool) -> Iterator[str]:
    """The end of each text is masked again with the next, since a secret may span lines."""
    held = ""
    for text in texts:
        masked = mask(held + text)
        held = masked[-_OVERLAP:]
        yield masked[:-_OVERLAP]
    # The dots tell the mask that a value may have been cut in two there.
    yield mask(f"{held}…").removesuffix("…") if cut else held


def _newest_first(file: tuple[os.stat_result, Path]) -> int:
    return -file[0].st_mtime_ns


def _link(path: Path, folder: Path) -> None:
    if not (folder / path.name).exists():
        try:
            (folder / path.name).hardlink_to(path)
        except OSError:  # They are on different disks.
            shutil.copyfile(path, folder / path.name)
