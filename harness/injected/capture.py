"""What a process prints. The template reads the pipe, so output outlives a kernel that dies."""

import hashlib
import os
import re
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

SPILL_LIMIT = 32 * 2**20  # bytes of one cell's output that are kept on disk
SPILLS_KEPT = 512 * 2**20  # and of all cells' together

_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_spills: deque[tuple[Path, int]] = deque()


def clean(raw: bytes | bytearray) -> str:
    """The text that a terminal would be left showing: no escape codes, a progress bar's last state."""
    text = _ESCAPE.sub("", raw.decode("utf-8", "replace"))
    if "\r" in text:
        text = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))
    return _CONTROL.sub("\ufffd", text)


class Capture:
    def __init__(self, pipe: int, limit: int, folder: Path) -> None:
        os.set_blocking(pipe, False)
        self.pipe = pipe
        self._limit = limit
        self._window = max(limit * 4, 2**17)
        self._folder = folder
        self._partial = folder / f"partial-{pipe}"
        self._reset()

    def _reset(self) -> None:
        self._head, self._tail = bytearray(), bytearray()
        self._total = 0
        self._spill: BinaryIO | None = None

    def read(self) -> bool:
        """Take what waits in the pipe, but not for ever. False once every writer has gone."""
        for _ in range(32):
            try:
                data = os.read(self.pipe, 2**16)
            except BlockingIOError:
                break
            if not data:
                return False
            self._add(data)
        return True

    def _add(self, data: bytes) -> None:
        room = self._window - len(self._head)
        self._head += data[:room]
        if rest := data[room:]:
            self._tail += rest
            del self._tail[: -self._window]
            self._keep(rest[: max(SPILL_LIMIT - max(self._total, self._window), 0)])
        self._total += len(data)

    def _keep(self, data: bytes) -> None:
        with suppress(OSError):  # With a full disk the head and the tail are still worth having.
            if self._spill is None:
                self._spill = self._partial.open("wb", buffering=0)
                self._spill.write(self._head)
            self._spill.write(data)

    def collect(self) -> str:
        """All since the last call: whole, or its head, its tail and where the rest is."""
        self.read()
        whole = self._total == len(self._head) + len(self._tail)
        text = clean(self._head + (b"" if whole else b"\n") + self._tail)
        if len(text) > self._limit or not whole:
            half = min(self._limit, len(text)) // 2
            text = f"{text[:half]}\n[… cut: {self._total:,} bytes in all{self._file()} …]\n{text[-half:]}"
        if self._spill:
            self._spill.close()
            with suppress(OSError):
                self._partial.unlink()
        self._reset()
        return text

    def _file(self) -> str:
        self._keep(b"")
        # Named for its content, so that a replay prints the same line.
        path = self._folder / f"{hashlib.sha256(self._head + self._tail).hexdigest()[:12]}.txt"
        try:
            self._partial.replace(path)
            _spills.append((path, min(self._total, SPILL_LIMIT)))
            while sum(size for _, size in _spills) > SPILLS_KEPT:
                _spills.popleft()[0].unlink(missing_ok=True)
        except OSError as error:
            return f"; the rest could not be saved ({error.strerror})"
        return (
            f"; the {'whole' if self._total <= SPILL_LIMIT else f'first {SPILL_LIMIT >> 20} MB'} is in {path}"
        )
