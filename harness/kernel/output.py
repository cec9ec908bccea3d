"""What a process printed, as the model gets it: masked first, then cut, with the whole kept in a file."""

import asyncio
import hashlib
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness.injected.capture import SPILL_LIMIT, clean

MOST_KEPT = 512 * 2**20  # bytes in one folder; the oldest files make room
_OF_A_FLOOD = 10_000  # characters shown of an output far past the limit, where more would tell no more


@dataclass(frozen=True)
class Printed:
    total: int  # bytes
    head: str  # all of it, unless there is a `tail`
    tail: str | None = None
    start: bytes | None = None  # with a tail: as much as could be kept, from the first byte on


@dataclass(frozen=True)
class Outputs:
    """It stays in the host: a sandbox is never told what is masked."""

    masking: Callable[[], Callable[[str], str]] = lambda: str  # asked afresh for each output
    shown: Path | None = None  # the folder, readable by cells, in which they find what was cut
    kept: Path | None = None  # another that gets the same files

    async def text(self, printed: Printed, limit: int) -> str:
        if not printed.head and not printed.tail:
            return ""
        if printed.tail is None and len(printed.head) <= limit:
            return self.masking()(printed.head)
        return await asyncio.to_thread(self._cut, printed, limit, self.masking())

    def _cut(self, printed: Printed, limit: int, mask: Callable[[str], str]) -> str:
        head = printed.head if printed.start is None else clean(printed.start)
        if printed.tail is None or (printed.start is not None and printed.total <= SPILL_LIMIT):
            head = tail = mask(head)
            if len(head) <= limit:
                return head
            part = "whole"
        else:  # The dots tell the mask that a value may have been cut in two there.
            head, tail = mask(f"{head}…").removesuffix("…"), mask(f"…{printed.tail}").removeprefix("…")
            part = "start" if printed.start is None else f"first {SPILL_LIMIT >> 20} MB"
        try:
            where = f"the {part} is in {self._keep(head.encode(errors='replace'))}"
        except OSError as error:
            where = f"the rest could not be saved ({error.strerror})"
        half = (min(limit, _OF_A_FLOOD) if printed.total > 10 * limit else limit) // 2
        return f"{head[:half]}\n[… cut: {printed.total:,} bytes in all; {where} …]\n{tail[-half:]}"

    def _keep(self, data: bytes) -> Path:
        assert self.shown
        # Named for its content, so that a replay gives the same name.
        path = (self.kept or self.shown) / f"{hashlib.sha256(data).hexdigest()[:12]}.txt"
        path.parent.mkdir(mode=0o700, exist_ok=True)
        path.write_bytes(data)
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


def _newest_first(file: tuple[os.stat_result, Path]) -> int:
    return -file[0].st_mtime_ns


def _link(path: Path, folder: Path) -> None:
    if not (folder / path.name).exists():
        try:
            (folder / path.name).hardlink_to(path)
        except OSError:  # They are on different disks.
            shutil.copyfile(path, folder / path.name)
