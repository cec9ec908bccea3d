"""Noticing what a cell should not have written: a protected file, the harness, or a mask over a secret.

Mounts can be lost or absent, so protected files are also checked by hash around each cell.
"""

import asyncio
import hashlib
import json
import os
import stat
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from harness.base.conversation import Json
from harness.base.text import instructions
from harness.runtime.policy import Ending, Policy
from harness.runtime.run import Run
from harness.runtime.sandboxes import Sandboxes
from harness.runtime.setup import Setup
from harness.runtime.watch import Watch
from harness.trajectory.event import Event
from harness.trajectory.events import CellFinished, CellStarted, HostAnswered, ProtectedSeen

_BY_PRODUCTS = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".DS_Store"}
_TICK_NS = 2_000_000_000  # a file saved again within one tick of the coarsest clock looks unchanged
_MARK = "[redacted "
_LARGEST_FILE = 8 * 2**20
_CLOCK_TICK = 20_000_000  # nanoseconds by which a file's time may lag


class Digests:
    def __init__(self, logs: Path) -> None:
        self._logs = str(logs)
        self._known: dict[str, tuple[tuple[int, ...], str]] = {}

    def of(self, path: Path) -> str:
        """Of every name and content under `path`. Links are not followed."""
        lines = sorted(f"{name}\0{self._of_file(name, found)}\0" for name, found in self._files(str(path)))
        return hashlib.sha256(os.fsencode("".join(lines).replace(str(path), ""))).hexdigest()

    def _files(self, top: str) -> Iterator[tuple[str, os.stat_result]]:
        names = [top]
        while names:
            with suppress(OSError):  # What cannot be read is left out, which changes the digest.
                if not stat.S_ISDIR((found := os.lstat(name := names.pop())).st_mode):
                    yield name, found
                elif name != self._logs:
                    with os.scandir(name) as items:
                        names += [item.path for item in items if item.name not in _BY_PRODUCTS]

    def _of_file(self, name: str, found: os.stat_result) -> str:
        stamp = (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
        if (known := self._known.get(name)) and known[0] == stamp:
            return known[1]
        settled = time.time_ns() - found.st_ctime_ns > _TICK_NS
        try:
            if not stat.S_ISREG(found.st_mode):
                return f"link to {Path(name).readlink()}"
            with os.fdopen(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError:
            return "unreadable"
        if settled:
            self._known[name] = stamp, digest
        return digest


class Guard(Policy):
    """A change under a mount is a person's, and becomes the standard. Any other must be undone."""

    observes = (ProtectedSeen, CellFinished)

    def __init__(self, run: Run, sandboxes: Sandboxes, digests: Digests, watch: Watch) -> None:
        self.run, self._sandboxes, self._digests, self._watch = run, sandboxes, digests, watch
        self._seen: dict[str, ProtectedSeen] = {}
        self._safe: dict[str, bool] = {}  # no cell could write it when it was last hashed
        self._unchecked = False  # the host died in a cell
        self._refused = False

    def observe(self, event: Event) -> None:
        if isinstance(event, ProtectedSeen):
            self._seen[event.path] = event
        elif isinstance(event, CellFinished) and event.status != "skipped":
            self._unchecked = event.status == "unknown"

    async def started(self) -> None:
        """What changed while the run was at rest is a person's doing."""
        self._refused = False
        await self._look(at_rest=not self._unchecked)

    async def before_cell(self) -> None:
        await self._look()
        self._sandboxes.record_exposure()
        await self._watch.cell_begins(self.run.id)

    async def after_cell(self, cell: CellFinished) -> None:
        await self._look()
        self._sandboxes.record_exposure()
        await self._watch.cell_ended(self.run.id)

    async def accepts(self, answer: Json) -> bool:
        await self._look()
        terms = self.run.state.terms
        altered = ", ".join(path for path, seen in self._seen.items() if seen.altered)
        if not altered or not (terms.until or terms.goal):
            return True
        if self._refused:
            raise Ending("failed", f"No check counts, because protected files changed: {altered}.")
        self._refused = True
        self.run.tell(f"No check counts until you put back what was in {altered}.", "guard", "steer")
        return False

    async def _look(self, at_rest: bool = False) -> None:
        run = self.run
        for path in run.state.terms.protect:
            # Asked before hashing, since the mount may be removed meanwhile.
            safe = self._sandboxes.protects(run.workspace / path)
            digest = await asyncio.to_thread(self._digests.of, run.workspace / path)
            # A template with no sandbox may have started since the last hashing.
            was_safe = self._safe.get(path, False) and not self._sandboxes.unenforced
            self._judge(path, digest, at_rest or was_safe)
            self._safe[path] = safe

    def _judge(self, path: str, digest: str, was_safe: bool) -> None:
        run, seen = self.run, self._seen.get(path)
        if seen is None or (seen.altered and digest == seen.digest):
            run.record(ProtectedSeen(path=path, digest=digest))
        elif seen.altered or digest == seen.digest:
            return
        elif was_safe:
            run.record(ProtectedSeen(path=path, digest=digest))
            run.remark(f"The protected {path} was changed from outside this run, which goes on with it.")
        else:
            run.record(ProtectedSeen(path=path, digest=seen.digest, altered=True), durable=True)
            run.remark(f"The protected {path} changed while no sandbox guarded it.", warning=True)
            run.tell(f"{path} is protected, and it changed. If you did that, put it back.", "guard")


class Masks(Policy):
    """A program that was handed masked text may write it over the real thing. Both sides hear of that."""

    observes = (HostAnswered, CellStarted)

    def __init__(self, run: Run, setup: Setup) -> None:
        self.run, self._setup = run, setup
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
        run = self.run
        if not self._handed:
            return
        top, masks = self.run.project.root, self.run.redactor.masks
        for path, mask in await asyncio.to_thread(
            _written, top, self._setup.repository.runs, self._began, masks
        ):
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
