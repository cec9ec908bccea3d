"""Starting, steering and ending runs."""

import asyncio
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from harness.conversation import Image
from harness.errors import HarnessError, UsageError
from harness.runtime import fork as forking
from harness.runtime.policies import family
from harness.runtime.policies.compaction import Compaction
from harness.runtime.policy import Ending
from harness.runtime.request import RunRequest, RunResult, result_in
from harness.service.daemon import hosted
from harness.service.daemon.recovery import go_on
from harness.service.hosting import Service, operation
from harness.trajectory.events import Message, StatusChanged
from harness.trajectory.store import Store

RunId = Annotated[str, Meta(pattern=r"^r-[0-9a-f]{16}\Z")]


@dataclass(frozen=True)
class Glance:
    """What is true of a live run just now, and is not in its log."""

    active: bool
    partial: str  # the reply that is being written
    window_used: int
    context_window: int


@operation
async def start(service: Service, request: RunRequest, linger: float = 0.0, run: RunId | None = None) -> str:
    """A client that chooses the id `run` can safely ask again after a crash."""
    store = Store(Path(request.harness, "runs"))
    if run and (store.folder / run).exists():
        if store.path(run).exists() and any(isinstance(event, StatusChanged) for event in store.events(run)):
            async with service.opened(run, request, linger) as live:
                go_on(live.tree)
            return run
        shutil.rmtree(store.folder / run)  # It never began to work.
    started = await service.host.start(request, run)
    service.keep(started, linger)
    return started.id


@operation
async def resume(
    service: Service,
    run: str,
    request: RunRequest,
    linger: float | None = None,
    wake: bool = True,
    key: str | None = None,
) -> int:
    """Returns the number of the run's last event before this. With no `wake`, it only changes the terms."""
    async with service.opened(run, request, linger) as live:
        before = live.log.seq
        if key not in live.state.keys:
            service.keep(live)  # From here a crash is recovered from.
            await service.host.resume(run, request, wake, key)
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
    request: RunRequest | None = None,
) -> None:
    """A message from the person. It is on disk when this returns; `key` makes sending it again safe.

    With a `request`, a run that is not working is resumed for it.
    """
    if not text.strip():
        raise UsageError("The message is empty.")
    message = Message(source="user", text=text, mode=mode, images=images, key=key)
    if request is None:
        service.live(run).post(message)
        return
    async with service.opened(run, request) as live:
        if not live.active and key not in live.state.keys:
            service.keep(live)  # From here a crash is recovered from, so the message cannot lie unread.
            await service.host.resume(run, replace(request, task=text, images=images), key=key, mode=mode)
        else:
            live.post(message)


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
    hosted.forget(run)  # One that waited for its keys is stopped by a host other than the daemon.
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
