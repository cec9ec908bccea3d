"""Noticing a person's changes to the harness on disk while a tree of runs is open."""

import asyncio
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING

from harness.errors import HarnessError
from harness.git.switch import stamp
from harness.repo import trees, trust, unreviewed
from harness.repo.compile import compile_tree

if TYPE_CHECKING:
    from harness.runtime.tree import Tree

_CHEAP = 0.002  # seconds: a look that costs no more is taken at every turn
_SHARE = 50  # a dearer one is taken on a hint, or after this many times its cost


class Watch:
    """File events are only hints, since some mounts lose them. The hash of the files decides."""

    def __init__(self, tree: "Tree") -> None:
        self._tree = tree
        self._seen: object = None
        self._disk = tree.view.base
        self._exposed: dict[str, set[str]] = {}  # run -> the harness's paths that its running cell can write
        self._held: dict[str, tuple[str, str] | None] = {}  # path -> what it was before a cell changed it
        self._asked: tuple[object, str] = (None, "")
        self._branch = self._told = self._head()
        self._next_look = 0.0
        self._hints: asyncio.Task[None] | None = None
        self._stop = asyncio.Event()
        self._lock = asyncio.Lock()
        if look := tree.first_look:  # so the first turn need not repeat it
            self._seen, tree.first_look = look.fingerprint, None
            self._pace(look)

    async def cell_begins(self, run: str, exposed: set[str]) -> None:
        """Until it ends, a change under these top-level names is taken for the cell's, and not loaded."""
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
            if self._switched() or (not now and time.monotonic() < self._next_look):
                return
            look = trees.look_at(self._tree.repository)
            self._pace(look)
            if look.fingerprint != self._seen:
                await self._load(look)
                self._seen = look.fingerprint

    def _pace(self, look: trees.Look) -> None:
        if look.cost > _CHEAP:
            self._next_look = time.monotonic() + look.cost * _SHARE
            self._hints = self._hints or asyncio.create_task(self._listen())

    async def close(self) -> None:
        self._stop.set()
        if self._hints:
            await self._hints

    async def _load(self, look: trees.Look) -> None:
        tree = self._tree
        try:
            found = await asyncio.to_thread(trees.snapshot, tree.repository, look)
            if self._held or self._exposed:
                found = await self._without_cells_changes(found)
            else:
                self._disk = found
            if found == tree.view.base:
                return
            compiled = await asyncio.to_thread(compile_tree, tree.repository, found)
            await asyncio.to_thread(trust.require, tree.repository, compiled, tree.trusted)
            await tree.view.rebase(found)
        except HarnessError as error:
            tree.root.remark(f"The harness changed on disk, but was not loaded: {error}", warning=True)

    def _any_there(self, names: set[str]) -> bool:
        """A path that was missing when the sandbox began has no mount, and it is usually missing still."""
        unprotected = self._tree.sandboxes.unenforced
        return unprotected or any(os.path.lexists(self._tree.repository.folder / name) for name in names)

    async def _without_cells_changes(self, found: str) -> str:
        tree, exposed = self._tree, set().union(*self._exposed.values())
        before, now, committed = await asyncio.to_thread(self._listings, found)
        self._disk, caught = found, []
        for path in sorted(before.keys() | now.keys()):
            if (item := now.get(path)) == before.get(path):
                continue
            adopted = (path, item) in tree.view.applied and committed.get(path) == item
            good = self._held.pop(path, before.get(path))
            if path.partition("/")[0] in exposed and item != good and not adopted:
                self._held[path] = good
                caught.append(path)
        if caught:
            written = [unreviewed.version(path, now[path]) for path in caught if path in now]
            unreviewed.expose(tree.repository.folder, written)
            named = ", ".join(caught[:10]) + (f" and {len(caught) - 10} more" if len(caught) > 10 else "")
            text = f"Harness files changed during a cell, and were not loaded: {named}."
            tree.root.remark(f"{text} Check them with `git status`: the next run will ask about them.", True)
            for run in self._exposed:
                tree.runs[run].tell(f"{text} Undo that if it was you, and use `harness.update`.", "guard")
        return await asyncio.to_thread(trees.overlay, tree.repository, found, self._held)

    def _listings(self, found: str) -> list[dict[str, tuple[str, str]]]:
        """The files of the disk as it was, of the disk as it is, and of HEAD."""
        repository = self._tree.repository
        head = trees.tree_at(repository, "HEAD") if repository.head() else None
        return [trees.files(repository, tree) if tree else {} for tree in (self._disk, found, head)]

    def _head(self) -> str:
        """Git is asked only when a file that may hold HEAD has changed, since this runs at every turn."""
        repository = self._tree.repository
        stamps = [stamp(repository.git_dir / name) for name in ("HEAD", "reftable/tables.list")]
        if stamps != self._asked[0]:
            ref = repository.git.maybe("symbolic-ref", "--quiet", "HEAD")
            self._asked = stamps, ref.removeprefix("refs/heads/") if ref else "a detached HEAD"
        return self._asked[1]

    def _switched(self) -> bool:
        if (now := self._head()) != self._told:
            self._told = now
            keeps = (
                "" if now == self._branch else f" This run keeps the harness that it had on {self._branch}."
            )
            text = f"The repository at {self._tree.repository.top} was switched to {now}.{keeps}"
            self._tree.root.tell(text, "harness")
        return now != self._branch

    async def _listen(self) -> None:
        from watchfiles import awatch

        repository = self._tree.repository
        paths = [path for path in repository.paths if path.exists() and path != repository.runs]
        try:
            async for _ in awatch(*map(Path, paths), stop_event=self._stop, debounce=50, step=10):
                self._next_look = 0.0
        except (OSError, RuntimeError) as error:
            self._tree.root.remark(f"Cannot watch the harness ({error}); changes arrive a little later.")
