"""Following the harness on disk while a family of runs works, without loading what a cell wrote there."""

import asyncio
import os
import time
from collections.abc import Mapping
from pathlib import Path

from harness.base.errors import HarnessError
from harness.entries import in_place, trees, trust, unreviewed
from harness.entries.compile import compile_tree
from harness.entries.repository import Repository
from harness.git.refs import current_branch, head_files
from harness.git.switch import stamp
from harness.runtime.run import Family

_CHEAP = 0.002  # seconds: a scan that costs no more is taken at every turn
_SHARE = 50  # a dearer one is taken on a hint, or after this many times its cost


class Watch:
    """Of every layer."""

    def __init__(self, family: Family, fixed: bool, first_scans: Mapping[Repository, trees.Scan]) -> None:
        """A `fixed` harness follows nothing. The view was made from `first_scans`, which no turn repeats."""
        self._family = family
        self._layers = (
            [] if fixed else [_Layer(family, each, first_scans.get(each)) for each in family.view.bases]
        )

    def open(self) -> None:
        for layer in self._layers:
            layer.open()

    async def include(self, repository: Repository) -> None:
        """The personal harness may be made while the family works."""
        family = self._family
        if repository not in family.view.bases:
            compiled = await asyncio.to_thread(lambda: compile_tree(repository, trees.snapshot(repository)))
            await asyncio.to_thread(trust.require, repository, compiled, family.setup.trusted)
            family.setup.parts = {**family.setup.parts, repository: compiled}
            await family.view.rebase(repository, compiled.tree)
            self._layers.append(_Layer(family, repository, None))

    async def cell_begins(self, run: str) -> None:
        """Until it ends, a change to what it can write is taken for the cell's, and not loaded."""
        for layer in self._layers:
            await layer.cell_begins(run)

    async def cell_ended(self, run: str) -> None:
        for layer in self._layers:
            await layer.cell_ended(run)

    async def catch_up(self) -> None:
        for layer in self._layers:
            await layer.catch_up()

    async def close(self) -> None:
        for layer in self._layers:
            await layer.close()


class _Layer:
    """File events are only hints, since some mounts lose them. The hash of the files decides."""

    def __init__(self, family: Family, repository: Repository, first_scan: trees.Scan | None) -> None:
        self._family, self._repository, self._first_scan = family, repository, first_scan
        self._seen: object = first_scan and first_scan.fingerprint
        self._disk = family.view.bases[repository]
        self._exposed: dict[str, set[str]] = {}  # run -> the harness's paths that its running cell can write
        self._held: dict[str, tuple[str, str] | None] = {}  # path -> what it was before a cell changed it
        self._asked: tuple[object, str] = (None, "")
        self._branch = self._told = self._head()
        self._next_scan = 0.0
        self._hints: asyncio.Task[None] | None = None
        self._stop = asyncio.Event()
        self._lock = asyncio.Lock()

    def open(self) -> None:
        if self._first_scan:
            self._pace(self._first_scan)
            self._first_scan = None

    async def cell_begins(self, run: str) -> None:
        protects, folder = self._family.sandboxes.protects, self._repository.folder
        if protects(folder):
            return
        exposed = {name for name in self._repository.own if not protects(folder / name)}
        if self._any_there(exposed):
            await self.catch_up(now=True)
        self._exposed[run] = exposed

    async def cell_ended(self, run: str) -> None:
        try:
            if run in self._exposed and self._any_there(self._exposed[run]):
                await self.catch_up(now=True)
        finally:
            self._exposed.pop(run, None)

    async def catch_up(self, now: bool = False) -> None:
        async with self._lock:
            if self._switched() or (not now and time.monotonic() < self._next_scan):
                return
            scan = trees.scan(self._repository)
            self._pace(scan)
            if scan.fingerprint != self._seen:
                await self._load(scan)
                self._seen = scan.fingerprint

    def _pace(self, scan: trees.Scan) -> None:
        if scan.cost > _CHEAP:
            self._next_scan = time.monotonic() + scan.cost * _SHARE
            self._hints = self._hints or asyncio.create_task(self._listen())

    async def close(self) -> None:
        self._stop.set()
        if self._hints:
            await self._hints

    async def _load(self, scan: trees.Scan) -> None:
        family = self._family
        try:
            found = await asyncio.to_thread(trees.snapshot, self._repository, scan)
            found, _ = await asyncio.to_thread(in_place.vetted, self._repository, found, family.setup.trusted)
            if self._held or self._exposed:
                found = await self._without_cells_changes(found)
            else:
                self._disk = found
            if found == family.view.bases[self._repository]:
                return
            compiled = await asyncio.to_thread(compile_tree, self._repository, found)
            await asyncio.to_thread(trust.require, self._repository, compiled, family.setup.trusted)
            await family.view.rebase(self._repository, found)
        except HarnessError as error:
            family.root.remark(f"The harness changed on disk, but was not loaded: {error}", warning=True)

    def _any_there(self, names: set[str]) -> bool:
        """A path that was missing when the sandbox began has no mount, and it is usually missing still."""
        unprotected = self._family.sandboxes.unenforced
        return unprotected or any(os.path.lexists(self._repository.folder / name) for name in names)

    async def _without_cells_changes(self, found: str) -> str:
        family, exposed = self._family, set().union(*self._exposed.values())
        before, now, committed = await asyncio.to_thread(self._listings, found)
        self._disk, caught = found, []
        for path in sorted(before.keys() | now.keys()):
            if (item := now.get(path)) == before.get(path):
                continue
            adopted = (path, item) in family.view.applied and committed.get(path) == item
            good = self._held.pop(path, before.get(path))
            if path.partition("/")[0] in exposed and item != good and not adopted:
                self._held[path] = good
                caught.append(path)
        if caught:
            written = [unreviewed.version(path, now[path]) for path in caught if path in now]
            unreviewed.expose(self._repository.folder, written)
            named = ", ".join(caught[:10]) + (f" and {len(caught) - 10} more" if len(caught) > 10 else "")
            text = f"Harness files changed during a cell, and were not loaded: {named}."
            family.root.remark(
                f"{text} Check them with `git status`: the next run will ask about them.", True
            )
            for run in self._exposed:
                family.runs[run].tell(f"{text} Undo that if it was you, and use `harness.update`.", "guard")
        return await asyncio.to_thread(trees.overlay, self._repository, found, self._held)

    def _listings(self, found: str) -> list[dict[str, tuple[str, str]]]:
        """The files of the disk as it was, of the disk as it is, and of HEAD."""
        repository = self._repository
        head = trees.tree_at(repository, "HEAD") if repository.head() else None
        return [trees.files(repository, tree) if tree else {} for tree in (self._disk, found, head)]

    def _head(self) -> str:
        """Git is asked only when a file that may hold HEAD has changed, since this runs at every turn."""
        repository = self._repository
        stamps = [stamp(path) for path in head_files(repository.git_dir)]
        if stamps != self._asked[0]:
            self._asked = stamps, current_branch(repository.git) or "a detached HEAD"
        return self._asked[1]

    def _switched(self) -> bool:
        if (now := self._head()) != self._told:
            self._told = now
            keeps = (
                "" if now == self._branch else f" This run keeps the harness that it had on {self._branch}."
            )
            text = f"The repository at {self._repository.top} was switched to {now}.{keeps}"
            self._family.root.tell(text, "harness")
        return now != self._branch

    async def _listen(self) -> None:
        from watchfiles import awatch

        repository = self._repository
        paths = [path for path in repository.paths if path.exists() and path != repository.runs]
        try:
            async for _ in awatch(*map(Path, paths), stop_event=self._stop, debounce=50, step=10):
                self._next_scan = 0.0
        except (OSError, RuntimeError) as error:
            self._family.root.remark(f"Cannot watch the harness ({error}); changes arrive a little later.")
