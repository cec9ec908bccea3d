"""Undoing the changes of a run that this host has open."""

import asyncio

from harness.errors import HarnessError
from harness.runtime.policies.checkpoints import workspace_of
from harness.service.hosting import Service, operation
from harness.service.undo import Asked, Undone, take_back
from harness.trajectory.event import Event


@operation
async def undo(service: Service, run: str, asked: Asked) -> Undone | None:
    """None if the run is no longer here. An idle run stays idle."""
    if (live := service.host.find(run)) is None:
        return None
    tree, loop = live.tree, asyncio.get_running_loop()

    async def logged(event: Event) -> None:
        live.record(event, durable=True)

    def record(event: Event) -> None:
        asyncio.run_coroutine_threadsafe(logged(event), loop).result()

    async with (workspace := workspace_of(live)).lock:  # A run that wakes meanwhile waits for it.
        if tree.closing:
            return None
        if workspace.working:
            raise HarnessError(
                f"Run {run} is still working. Interrupt it, or `harness stop {run}`, and then undo."
            )
        return await asyncio.to_thread(take_back, tree.repository, run, asked, record)
