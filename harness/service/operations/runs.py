"""Starting, steering and ending runs."""

import asyncio
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from harness.conversation import Image
from harness.errors import HarnessError, UsageError
from harness.runtime import fork as forking
from harness.runtime.policies import family
from harness.runtime.policies.compaction import Compaction
from harness.runtime.policy import Ending
from harness.runtime.request import RunRequest, RunResult, result_in
from harness.service.hosting import Service, operation
from harness.trajectory.events import Message
from harness.trajectory.store import Store


@dataclass(frozen=True)
class Glance:
    """What is true of a live run just now, and is not in its log."""

    active: bool
    partial: str  # the reply that is being written
    window_used: int
    context_window: int


@operation
async def start(service: Service, request: RunRequest, linger: float = 0.0) -> str:
    run = await service.host.start(request)
    service.keep(run, linger)
    return run.id


@operation
async def resume(
    service: Service, run: str, request: RunRequest, linger: float | None = None, wake: bool = True
) -> int:
    """Returns the number of the run's last event before this. With no `wake`, it only changes the terms."""
    opened = await service.host.open(run, request)
    before = opened.log.seq
    try:
        await service.host.resume(run, request, wake)
    finally:
        service.keep(opened, linger)
    return before


@operation
async def wait(service: Service, harness: str, run: str, seconds: float | None = None) -> RunResult | None:
    """The result, or None if the run is still working after `seconds`."""
    if live := service.host.find(run):
        return live.result() if await live.tree.until(lambda: not live.busy, seconds) else None
    return service.results.get(run) or await asyncio.to_thread(result_in, Store(Path(harness, "runs")), run)


@operation
async def send(
    service: Service,
    run: str,
    text: str,
    mode: Literal["steer", "follow_up"] = "steer",
    images: tuple[Image, ...] = (),
    key: str | None = None,
) -> None:
    """A message from the person. It is on disk when this returns; `key` makes sending it again safe."""
    if not text.strip():
        raise UsageError("The message is empty.")
    service.live(run).post(Message(source="user", text=text, mode=mode, images=images, key=key))


@operation
async def interrupt(service: Service, run: str) -> None:
    """Pause the run and its descendants. Their variables are kept."""
    if live := service.host.find(run):
        live.halt(Ending("interrupted", "You interrupted it."))


@operation
async def stop(service: Service, run: str, request: RunRequest | None = None) -> None:
    """With a `request`, a run that no host has open is opened so as to be marked stopped."""
    live = await service.host.open(run, request) if request else service.live(run)
    await family.stop(live, "You stopped it.")
    service.keep(live)


@operation
async def release(service: Service, run: str) -> None:
    """Stop lingering: the tree is freed as soon as it is idle."""
    if (live := service.host.find(run)) and not live.tree.closing:
        service.keep(live, 0.0)


@operation
async def glance(service: Service, run: str) -> Glance | None:
    """Asking is what turns streaming on."""
    if not (live := service.host.find(run)):
        return None
    live.tree.watched = True
    window = (await live.voice.model()).info.context_window
    return Glance(live.active, live.voice.partial, live.voice.window_used(), window)


@operation
async def compact(service: Service, run: str, focus: str = "") -> None:
    live = service.live(run)
    if live.busy:
        await live.policy(Compaction).request(focus)
        return
    try:
        await live.policy(Compaction).compact(focus, keep_tail=False)
    except Ending as ending:
        raise HarnessError(ending.reason) from ending


@operation
async def fork(
    service: Service, harness: str, run: str, at: int | None = None, name: str | None = None
) -> str:
    if at is None and (live := service.host.find(run)) and not live.busy:
        await live.kernel.park()
    return await asyncio.to_thread(forking.fork, Store(Path(harness, "runs")), run, at, name)
