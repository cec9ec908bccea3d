"""A host with every policy and operation, which frees each tree when nothing more is due."""

import asyncio
import collections
import contextlib
import importlib
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import cache
from typing import Any, TypeVar

from harness.base.conversation import Json
from harness.base.errors import HarnessError, UsageError
from harness.models.catalog import Models
from harness.runtime.calls import checked_arguments
from harness.runtime.family import Family
from harness.runtime.host import Host
from harness.runtime.request import RunRequest, RunResult
from harness.runtime.run import Run
from harness.service.assembly import POLICIES

Operation = TypeVar("Operation", bound=Callable[..., Awaitable[Any]])
_RESULTS_KEPT = 64


def operation(function: Operation) -> Operation:
    """Let clients call this function by its name. Its first parameter is the `Service`."""
    function.__dict__["operation"] = function.__name__
    return function


def new_host(notice: Callable[[str], None], confirm: Callable[[str], bool] | None = None) -> Host:
    return host_with(Models(notice, confirm))


def host_with(models: Models) -> Host:
    return Host(POLICIES, models)


class Service:
    def __init__(self, host: Host) -> None:
        self.host = host
        self.results: dict[str, RunResult] = {}  # of runs that were freed lately
        self._linger: dict[str, float] = {}
        self._keepers: dict[Family, asyncio.Task[None]] = {}
        self._in_use: collections.Counter[Family] = collections.Counter()

    async def perform(self, name: str, args: dict[str, Json]) -> object:
        if name not in _operations():
            raise UsageError(f"The host has no operation {name!r}. It may be older than this command.")
        function = _operations()[name]
        return await function(self, **checked_arguments(function, args))

    def live(self, run: str) -> Run:
        if (found := self.host.find(run)) and not found.family.closing:
            return found
        raise HarnessError(f"Run {run} is not under way. `harness resume {run}` continues it.")

    @contextlib.asynccontextmanager
    async def opened(self, run: str, request: RunRequest, linger: float | None = None) -> AsyncIterator[Run]:
        """The run, from memory or from its log. Its tree is not freed meanwhile, and is kept afterwards."""
        live = await self.host.open(run, request)
        self._in_use[live.family] += 1
        try:
            yield live
        finally:
            self._in_use -= collections.Counter([live.family])
            if not live.family.closing:
                self.keep(live, linger)

    def idle(self, family: Family) -> None:
        """The tree is about to be freed."""

    def freed(self, family: Family) -> None:
        """The tree has left this host."""

    def keep(self, run: Run, linger: float | None = None) -> None:
        """Free the run's tree once it has been idle for `linger` seconds. A chat lingers for its kernel."""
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


@cache
def _operations() -> dict[str, Callable[..., Awaitable[Any]]]:
    names = (
        "harness.service.operations.runs",
        "harness.service.operations.refine",
        "harness.features.schedules.delivery",
    )
    values = (value for name in names for value in vars(importlib.import_module(name)).values())
    return {
        value.operation: value
        for value in values
        if "operation" in getattr(value, "__dict__", ()) and callable(value)
    }
