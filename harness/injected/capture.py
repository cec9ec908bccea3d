"""What a process prints. The template reads the pipe, so output outlives a kernel that dies."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

SPILL_LIMIT = 32 * 2**20  # bytes of one cell's output that are kept on disk
WINDOW = 2**17  # and of its head and its tail, in memory
RECENT = 2**13  # and of its end, for someone who watches it run

_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def clean(raw: bytes | bytearray) -> str:
    """The text that a terminal would be left showing: no escape codes, a progress bar's last state."""
    text = _ESCAPE.sub("", raw.decode("utf-8", "replace"))
    if "\r" in text:
        text = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))
    return _CONTROL.sub("\ufffd", text)


class Capture:
    def __init__(self, pipe: int, folder: Path) -> None:
        os.set_blocking(pipe, False)
        self.pipe = pipe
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
        room = WINDOW - len(self._head)
        self._head += data[:room]
        if rest := data[room:]:
            self._tail += rest
            del self._tail[:-WINDOW]
            self._keep(rest[: max(SPILL_LIMIT - max(self._total, WINDOW), 0)])
        self._total += len(data)

    def _keep(self, data: bytes) -> None:
        with suppress(OSError):  # With a full disk the head and the tail are still worth having.
            if self._spill is None:
                self._spill = self._partial.open("wb", buffering=0)
                self._spill.write(self._head)
            self._spill.write(data)

    def peek(self) -> dict[str, object]:
        """The end of what `collect` would give, which stays."""
        return {"total": self._total, "text": clean((self._head[-RECENT:] + self._tail[-RECENT:])[-RECENT:])}

    def collect(self) -> dict[str, object]:
        """All since the last call. The host masks it and cuts it, in that order."""
        self.read()
        printed: dict[str, object] = {"total": self._total}
        if self._total == len(self._head) + len(self._tail):
            printed["text"] = clean(self._head + self._tail)
        else:
            printed |= {"text": clean(self._head), "tail": clean(self._tail)}
            with suppress(OSError):
                if self._partial.stat().st_size == min(self._total, SPILL_LIMIT):
                    printed["file"] = self._partial.replace(self._partial.with_suffix(".done")).name
        self.drop()
        return printed

    def drop(self) -> None:
        if self._spill:
            self._spill.close()
            with suppress(OSError):
                self._partial.unlink()
        self._reset()
