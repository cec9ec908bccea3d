"""A host that answers clients, and frees each family of runs when nothing more is due."""

import asyncio
import collections
import contextlib
from collections.abc import AsyncIterator, Iterable, Mapping
from pathlib import Path
from typing import Any

from harness.base.conversation import Json
from harness.base.errors import HarnessError, UsageError
from harness.runtime.host import Host
from harness.runtime.request import RunRequest, RunResult
from harness.runtime.run import Family, Run
from harness.service.client import host_of
from harness.service.operations import Operation, Result, SendTick, Served
from harness.trajectory.store import Store

_RESULTS_KEPT = 64


class Service:
    def __init__(self, host: Host, handlers: Iterable[Served]) -> None:
        self.host = host
        self.handlers = {kind.tag(): (kind, handler) for kind, handler in handlers}
        self.results: dict[str, RunResult] = {}  # of runs that were freed lately
        self._linger: dict[str, float] = {}
        self._keepers: dict[Family, asyncio.Task[None]] = {}
        self._in_use: collections.Counter[Family] = collections.Counter()

    def read(self, tag: str, args: dict[str, Json]) -> Operation[Any]:
        if tag not in self.handlers:
            raise UsageError(f"The host has no operation {tag!r}. It may be older than this command.")
        return self.handlers[tag][0].from_json(args)

    async def perform(self, operation: Operation[Result]) -> Result:
        result: Result = await self.handlers[operation.tag()][1](self, operation)
        return result

    def find(self, run: str) -> Run | None:
        """The run, if it is here and not on its way out."""
        found = self.host.find(run)
        return found if found and not found.family.closing else None

    def live(self, run: str) -> Run:
        if found := self.find(run):
            return found
        raise HarnessError(f"Run {run} is not under way. `harness resume {run}` continues it.")

    @contextlib.asynccontextmanager
    async def opened(
        self, run: str, request: RunRequest | None, linger: float | None = None
    ) -> AsyncIterator[Run]:
        """The run, from memory or, with a `request`, from its log. It is not freed meanwhile."""
        live = await self.host.open(run, request) if request else self.live(run)
        self._in_use[live.family] += 1
        try:
            yield live
        finally:
            self._in_use -= collections.Counter([live.family])
            if request and not live.closing:
                self.keep(live, linger)

    async def start(self, request: RunRequest) -> str:
        self.keep(run := await self.host.start(request))
        return run.id

    async def send_tick(self, run: str, request: RunRequest, key: str) -> bool:
        """Send the request's task under its name, wherever the run is. False if the last one is unread."""
        tick = SendTick(run, request.task or "", request.name or "", key)
        if not self.host.find(run) and (owner := host_of(Store(Path(request.harness, "runs")), run)):
            return await asyncio.to_thread(owner.call, tick) != "unread"
        async with self.opened(run, request) as live:
            await live.models.model()  # Without its key, the tick waits and the run is spared.
            return await self.perform(tick) != "unread"

    def environs(self) -> list[Mapping[str, str]]:
        return [family.setup.environ for family in self.host.families.values()]

    def idle(self, family: Family) -> None:
        """The family is about to be freed."""

    def freed(self, family: Family) -> None:
        """The family has left this host."""

    def keep(self, run: Run, linger: float | None = None) -> None:
        """Free the run's family once it has been idle for `linger` seconds. A chat lingers for its kernel."""
        family = run.family
        if linger is not None:
            self._linger[family.id] = linger
        if family not in self._keepers:
            self._keepers[family] = asyncio.create_task(self._free_when_idle(family))
        family.changed()

    async def close(self) -> None:
        await self.host.close()
        await asyncio.gather(*self._keepers.values())

    async def _free_when_idle(self, family: Family) -> None:
        def needed() -> bool:
            roots = family.root.policies
            used = family in self._in_use or family.busy
            return not family.closing and (used or any(policy.holds_open() for policy in roots))

        try:
            while not family.closing:
                await family.until(lambda: not needed())
                linger = self._linger.get(family.id, 0.0)
                await family.until(
                    lambda: family.closing or needed() or self._linger.get(family.id, 0.0) != linger,  # noqa: B023
                    linger,
                )
                if not needed() and self._linger.get(family.id, 0.0) == linger:
                    break
            self.results.pop(family.id, None)
            self.results[family.id] = family.root.result()
            for stale in list(self.results)[:-_RESULTS_KEPT]:
                del self.results[stale]
            self._linger.pop(family.id, None)
            self.idle(family)
            await self.host.release(family)
            self.freed(family)
        finally:
            del self._keepers[family]
