"""Noticing a person's changes to the harness on disk while a tree of runs is open."""

import asyncio
import time
from pathlib import Path
from typing import TYPE_CHECKING

from harness.errors import HarnessError
from harness.repo import trees, trust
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
        self._branch = self._told = self._head()
        self._next_look = 0.0
        self._hints: asyncio.Task[None] | None = None
        self._stop = asyncio.Event()
        self._lock = asyncio.Lock()

    async def catch_up(self) -> None:
        async with self._lock:
            if self._switched() or time.monotonic() < self._next_look:
                return
            began = time.thread_time()
            seen = trees.fingerprint(self._tree.repository)
            if (cost := time.thread_time() - began) > _CHEAP:
                self._next_look = time.monotonic() + cost * _SHARE
                self._hints = self._hints or asyncio.create_task(self._listen())
            if seen != self._seen:
                await self._load()
                self._seen = seen

    async def close(self) -> None:
        self._stop.set()
        if self._hints:
            await self._hints

    async def _load(self) -> None:
        tree = self._tree
        try:
            found = await asyncio.to_thread(trees.snapshot, tree.repository)
            if found == tree.view.base:
                return
            compiled = await asyncio.to_thread(compile_tree, tree.repository, found)
            if not tree.trusted:
                await asyncio.to_thread(trust.require, tree.repository, compiled)
            await tree.view.rebase(found)
        except HarnessError as error:
            tree.root.remark(f"The harness changed on disk, but was not loaded: {error}", warning=True)

    def _head(self) -> str:
        try:
            head = (self._tree.repository.git_dir / "HEAD").read_text(errors="replace").strip()
        except OSError:
            head = ""
        return head.removeprefix("ref: refs/heads/") if head.startswith("ref: ") else "a detached HEAD"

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
