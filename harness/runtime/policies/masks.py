"""A program that was handed masked text may write it over the real thing. Both sides hear of that."""

import asyncio
import json
import os
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from harness.base.text import instructions
from harness.runtime.policy import Policy
from harness.trajectory.event import Event
from harness.trajectory.events import CellFinished, CellStarted, HostAnswered

if TYPE_CHECKING:
    from harness.runtime.run import Run

_MARK = "[redacted "
_LARGEST_FILE = 8 * 2**20
_CLOCK_TICK = 20_000_000  # nanoseconds by which a file's time may lag


class Masks(Policy):
    observes = (HostAnswered, CellStarted)

    def __init__(self, run: "Run") -> None:
        super().__init__(run)
        self._handed = False  # the kernel may hold a mask
        self._began = 0

    def observe(self, event: Event) -> None:
        if isinstance(event, CellStarted):
            self._handed |= "/cache/output/" in event.code
        elif isinstance(event, HostAnswered) and not self._handed:
            self._handed = _MARK in json.dumps(event.value, default=str)

    async def before_cell(self) -> None:
        self._began = time.time_ns() - _CLOCK_TICK

    async def after_cell(self, cell: CellFinished) -> None:
        run, family = self.run, self.run.family
        if not self._handed:
            return
        top, masks = family.project_at(run.workspace).root, family.redactor.masks
        for path, mask in await asyncio.to_thread(_written, top, family.repository.runs, self._began, masks):
            if (key := f"mask:{path}:{mask}") not in run.state.keys:
                run.tell(instructions("mask_written").format(path=path, mask=mask), "masks", "steer", key)
                run.remark(f"A cell wrote {mask} into {path}, in place of the real value.", warning=True)


def _written(top: Path, skipped: Path, since: int, masks: Collection[str]) -> list[tuple[Path, str]]:
    found = []
    for parent, folders, names in os.walk(top):
        folders[:] = [name for name in folders if name != ".git" and Path(parent, name) != skipped]
        for path in (Path(parent, name) for name in names):
            with suppress(OSError):  # It has gone again.
                status = path.lstat()
                if status.st_ctime_ns >= since and status.st_size <= _LARGEST_FILE and path.is_file():
                    data = b"" if path.is_symlink() else path.read_bytes()
                    found += [(path, mask) for mask in sorted(masks) if mask.encode() in data][:1]
    return found[:10]
