"""Starting, steering and ending runs."""

import asyncio
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from harness.base.conversation import Image
from harness.base.errors import HarnessError, UsageError
from harness.base.settings import McpServer
from harness.runtime import start as forking
from harness.runtime import terms
from harness.runtime.mcp.servers import Servers
from harness.runtime.policies import children
from harness.runtime.policies.approvals import Approvals
from harness.runtime.policies.checkpoints import workspace_of
from harness.runtime.policies.compaction import Compaction
from harness.runtime.policies.goals import Goal, Goals
from harness.runtime.policies.heartbeats import Heartbeat, Heartbeats
from harness.runtime.policy import Ending
from harness.runtime.request import RunRequest, RunResult, result_in
from harness.service.daemon import hosted
from harness.service.daemon.recovery import go_on
from harness.service.hosting import Service, operation
from harness.service.undo import Asked, Undone, take_back
from harness.trajectory.event import Event
from harness.trajectory.events import Message, Rated, RunResumed, StatusChanged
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
                go_on(live.family)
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
        return live.result() if await live.family.until(lambda: not live.busy, seconds) else None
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
    await children.stop(live, "You stopped it.")
    hosted.forget(run)  # One that waited for its keys is stopped by a host other than the daemon.
    service.keep(live)


@operation
async def release(service: Service, run: str) -> None:
    """Stop lingering: the tree is freed as soon as it is idle."""
    if (live := service.host.find(run)) and not live.family.closing:
        service.keep(live, 0.0)


@operation
async def glance(service: Service, run: str) -> Glance | None:
    """Asking is what turns streaming on."""
    if not (live := service.host.find(run)):
        return None
    live.family.watched = True
    window = (await live.models.model()).info.context_window
    return Glance(live.active, live.models.partial, live.models.window_used(), window)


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


@operation
async def start_chat(
    service: Service, request: RunRequest, linger: float, asides: tuple[str, ...] = ()
) -> str:
    """As `start`, but the first reply is streamed too, and is written with the `asides` in view."""
    run = await start(service, request, linger)
    service.live(run).family.watched = True
    await tell_asides(service, run, asides)
    return run


@operation
async def tell_asides(service: Service, run: str, asides: tuple[str, ...]) -> None:
    """Files and output that the person showed. They are not the person's words, and cause no turn."""
    for text in asides:
        service.live(run).tell(text, "chat")


@operation
async def renew_terms(service: Service, run: str, request: RunRequest) -> None:
    """Checks and limits become those of a new run with this request, and count from now.

    A resume cannot do that, since what it leaves unset stays.
    """
    live = service.live(run)
    config = live.family.config
    agent = terms.agent_named(live.family.view.compiled, live.start.agent)
    new = terms.for_root(config, agent, replace(request, protect=()))
    renewed = replace(
        terms.amended(live.state.terms, request),
        limits=new.limits,
        until=new.until,
        min_seconds=new.min_seconds,
        min_tokens=new.min_tokens,
    )
    live.record(RunResumed(model=live.state.model, terms=renewed, since=live.account.spent))


@operation
async def decide(
    service: Service,
    run: str,
    approval: str,
    granted: bool,
    always: bool = False,
    note: str = "",
    request: RunRequest | None = None,
) -> bool:
    """With a `request`, a run that no host has open is opened. False if the answer waits for a resume."""
    live = await service.host.open(run, request) if request else service.live(run)
    try:
        live.policy(Approvals).decide(approval, granted, always, note)
    finally:
        if request:
            service.keep(live)
    return live.active


@operation
async def set_goal(service: Service, run: str, text: str) -> None:
    """It replaces any other, and an idle run starts on it."""
    service.live(run).policy(Goals).set(text)


@operation
async def show_goal(service: Service, run: str) -> Goal | None:
    return service.live(run).policy(Goals).current()


@operation
async def clear_goal(service: Service, run: str) -> None:
    service.live(run).policy(Goals).clear()


@operation
async def create_heartbeat(
    service: Service, run: str, prompt: str, interval: float | str, request: RunRequest | None = None
) -> Heartbeat:
    """With a `request`, a run that no host has open is opened for it."""
    if request is None:
        return service.live(run).policy(Heartbeats).add(prompt, interval, "user")
    async with service.opened(run, request) as live:
        return live.policy(Heartbeats).add(prompt, interval, "user")


@operation
async def list_heartbeats(service: Service, run: str) -> list[Heartbeat]:
    """The agent's too."""
    return await service.live(run).policy(Heartbeats).listed()


@operation
async def delete_heartbeat(service: Service, run: str, id: str) -> None:
    service.live(run).policy(Heartbeats).remove(id, "user")


@operation
async def lend_servers(
    service: Service, run: str, request: RunRequest, servers: dict[str, McpServer], linger: float
) -> None:
    """They last while the run is in memory, so lend them before each resume."""
    async with service.opened(run, request, linger) as live:
        live.family.shared(Servers).lent = servers


@operation
async def rate(service: Service, run: str, rating: Literal["good", "bad"], note: str = "") -> bool:
    """False if the run is no longer here. The model is not told, and an idle run stays idle."""
    live = service.host.find(run)
    if live is None or live.family.closing:
        return False
    live.record(Rated(rating=rating, note=note), durable=True)
    return True


@operation
async def undo(service: Service, run: str, asked: Asked) -> Undone | None:
    """None if the run is no longer here. An idle run stays idle."""
    if (live := service.host.find(run)) is None:
        return None
    family, loop = live.family, asyncio.get_running_loop()

    async def logged(event: Event) -> None:
        live.record(event, durable=True)

    def record(event: Event) -> None:
        asyncio.run_coroutine_threadsafe(logged(event), loop).result()

    async with (workspace := workspace_of(live)).lock:  # A run that wakes meanwhile waits for it.
        if family.closing:
            return None
        if workspace.working:
            raise HarnessError(
                f"Run {run} is still working. Interrupt it, or `harness stop {run}`, and then undo."
            )
        return await asyncio.to_thread(take_back, family.repository, run, asked, record)
