"""How a host carries out each of `operations.py`. The table at the end lists them."""

import asyncio
import shutil
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec import structs

from harness.base.errors import HarnessError, UsageError
from harness.runtime import start as forking
from harness.runtime import terms
from harness.runtime.policy import Ending
from harness.runtime.request import Goal, Heartbeat, RunRequest, RunResult, result_in
from harness.runtime.run import Run
from harness.service import operations as ops
from harness.service.assembly import controls
from harness.service.daemon import hosted
from harness.service.daemon.recovery import go_on
from harness.service.hosting import Service
from harness.trajectory.event import Event
from harness.trajectory.events import Message, Rated, RunResumed, StatusChanged
from harness.trajectory.store import Store

if TYPE_CHECKING:
    from harness.edits.subject import Subject

_GLANCED = 4000  # characters of a running cell's output; more is masked, so that a long key is seen whole


def _store(harness: str) -> Store:
    return Store(Path(harness, "runs"))


async def start(service: Service, op: ops.Start) -> str:
    store, run = _store(op.request.harness), op.run
    if run and (store.folder / run).exists():
        if store.path(run).exists() and any(isinstance(event, StatusChanged) for event in store.events(run)):
            async with service.opened(run, op.request, op.linger) as live:
                go_on(live.family)
            return run
        shutil.rmtree(store.folder / run)  # It never began to work.
    started = await service.host.start(op.request, run)
    service.keep(started, op.linger)
    return started.id


async def start_chat(service: Service, op: ops.StartChat) -> str:
    run = await start(service, ops.Start(op.request, op.linger))
    service.live(run).family.watched = True
    await tell_asides(service, ops.TellAsides(run, op.asides))
    return run


async def resume(service: Service, op: ops.Resume) -> int:
    async with service.opened(op.run, op.request, op.linger) as live:
        before = live.log.seq
        if op.key not in live.state.keys:
            service.keep(live)  # From here a crash is recovered from.
            await service.host.resume(op.run, op.request, op.wake, op.key)
    return before


async def fork(service: Service, op: ops.Fork) -> str:
    if op.at is None and (live := service.host.find(op.run)) and not live.busy:
        await live.kernel.park()
    return await asyncio.to_thread(forking.fork, _store(op.harness), op.run, op.at, op.name)


async def wait(service: Service, op: ops.Wait) -> RunResult | None:
    if live := service.host.find(op.run):
        return live.result() if await live.until(lambda: not live.busy, op.seconds) else None
    return service.results.get(op.run) or await asyncio.to_thread(result_in, _store(op.harness), op.run)


async def interrupt(service: Service, op: ops.Interrupt) -> None:
    if live := service.host.find(op.run):
        live.halt(Ending("interrupted", "You interrupted it."))


async def stop(service: Service, op: ops.Stop) -> None:
    live = await service.host.open(op.run, op.request) if op.request else service.live(op.run)
    await controls(live).children.stop("You stopped it.")
    hosted.forget(op.run)  # One that waited for its keys is stopped by a host other than the daemon.
    service.keep(live)


async def release(service: Service, op: ops.Release) -> None:
    if live := service.find(op.run):
        service.keep(live, 0.0)


async def send(service: Service, op: ops.Send) -> None:
    if not op.text.strip():
        raise UsageError("The message is empty.")
    message = Message(source="user", text=op.text, mode=op.mode, images=op.images, key=op.key)
    if op.request is None:
        service.live(op.run).post(message)
        return
    async with service.opened(op.run, op.request) as live:
        if not live.active and op.key not in live.state.keys:
            service.keep(live)  # From here a crash is recovered from, so the message cannot lie unread.
            request = replace(op.request, task=op.text, images=op.images)
            await service.host.resume(op.run, request, key=op.key, mode=op.mode)
        else:
            live.post(message)


async def send_tick(service: Service, op: ops.SendTick) -> Literal["unread"] | None:
    live = service.live(op.run)
    if any(message.sender == op.sender for message in live.state.inbox):
        return "unread"
    live.post(Message(source="user", sender=op.sender, text=op.text, key=op.key))
    return None


async def tell_asides(service: Service, op: ops.TellAsides) -> None:
    for text in op.asides:
        service.live(op.run).tell(text, "chat")


async def glance(service: Service, op: ops.Glance) -> ops.Activity | None:
    if not (live := service.host.find(op.run)):
        return None
    live.family.watched = True
    window = (await live.models.model()).info.context_window
    kernel = live.kernel.live if any(live.state.open_calls.values()) else None
    output = printed = await kernel.printing() if kernel else ""
    if printed:  # The dots tell the mask that a value may be cut in two there.
        output = live.redactor.mask(f"…{printed}…").removeprefix("…").removesuffix("…")[-_GLANCED:]
    return ops.Activity(live.active, live.models.partial, live.models.window_used(), window, output)


async def compact(service: Service, op: ops.Compact) -> None:
    live = service.live(op.run)
    if live.busy:
        await controls(live).compaction.request(op.focus)
        return
    try:
        await controls(live).compaction.compact(op.focus, keep_tail=False)
    except Ending as ending:
        raise HarnessError(ending.reason) from ending


async def renew_terms(service: Service, op: ops.RenewTerms) -> None:
    live = service.live(op.run)
    config = live.family.setup.config
    agent = terms.agent_named(live.family.view.compiled, live.start.agent)
    new = terms.for_root(config, agent, replace(op.request, protect=()))
    renewed = structs.replace(
        terms.amended(live.state.terms, op.request),
        limits=new.limits,
        until=new.until,
        min_seconds=new.min_seconds,
        min_tokens=new.min_tokens,
    )
    live.record(RunResumed(model=live.state.model, terms=renewed, since=live.account.spent))


async def decide(service: Service, op: ops.Decide) -> bool:
    async with service.opened(op.run, op.request) as live:
        controls(live).approvals.decide(op.approval, op.granted, op.always, op.note, op.prefix)
    return live.active


async def set_goal(service: Service, op: ops.SetGoal) -> None:
    controls(service.live(op.run)).goals.set(op.text)


async def show_goal(service: Service, op: ops.ShowGoal) -> Goal | None:
    return controls(service.live(op.run)).goals.current()


async def clear_goal(service: Service, op: ops.ClearGoal) -> None:
    controls(service.live(op.run)).goals.clear()


async def create_heartbeat(service: Service, op: ops.CreateHeartbeat) -> Heartbeat:
    async with service.opened(op.run, op.request) as live:
        return controls(live).heartbeats.add(op.prompt, op.interval, "user")


async def list_heartbeats(service: Service, op: ops.ListHeartbeats) -> list[Heartbeat]:
    return await controls(service.live(op.run)).heartbeats.listed()


async def delete_heartbeat(service: Service, op: ops.DeleteHeartbeat) -> None:
    controls(service.live(op.run)).heartbeats.remove(op.id, "user")


async def lend_servers(service: Service, op: ops.LendServers) -> None:
    async with service.opened(op.run, op.request, op.linger) as live:
        controls(live).servers.lent = op.servers


async def rate(service: Service, op: ops.Rate) -> bool:
    if live := service.find(op.run):  # It knows secrets that the command which rates it may not.
        live.record(Rated(rating=op.rating, note=live.redactor.mask(op.note)), durable=True)
    return live is not None


async def undo(service: Service, op: ops.Undo) -> ops.Undone | None:
    from harness.service.undo import take_back

    if (live := service.host.find(op.run)) is None:
        return None
    family, loop = live.family, asyncio.get_running_loop()

    async def logged(event: Event) -> None:
        live.record(event, durable=True)

    def record(event: Event) -> None:
        asyncio.run_coroutine_threadsafe(logged(event), loop).result()

    async with (workspace := controls(live).workspace).lock:  # A run that wakes meanwhile waits for it.
        if family.closing:
            return None
        if workspace.working:
            raise HarnessError(
                f"Run {op.run} is still working. Interrupt it, or `harness stop {op.run}`, and then undo."
            )
        return await asyncio.to_thread(take_back, family.setup.repository, op, record)


async def _refiner(service: Service, request: RunRequest, subject: "Subject", instructions: str) -> Run:
    from harness.edits.refiner import start_refiner

    refiner = await start_refiner(service.host, request, subject, instructions)
    service.keep(refiner, 0.0)
    return refiner


async def start_refine(service: Service, op: ops.StartRefine | ops.Refine) -> str:
    from harness.proof.contrast import with_passing_attempts
    from harness.runtime.host import harness_of

    repository = await asyncio.to_thread(harness_of, op.request)
    subject = await asyncio.to_thread(with_passing_attempts, repository, op.run)
    return (await _refiner(service, op.request, subject, op.instructions)).id


async def refine(service: Service, op: ops.Refine) -> RunResult:
    refiner = service.live(await start_refine(service, op))
    await refiner.idle()
    return refiner.result()


async def start_refine_since(service: Service, op: ops.StartRefineSince) -> str:
    from harness.edits.subject import subject_since

    subject = await asyncio.to_thread(subject_since, _store(op.request.harness), op.seconds)
    refiner = await _refiner(service, op.request, subject, op.instructions)
    refiner.remark(f"Reading {subject.title}.")
    return refiner.id


async def start_refine_from(service: Service, op: ops.StartRefineFrom) -> ops.Started:
    if op.log in ("claude", "codex"):
        return await _refine_from_sessions(service, op)
    reviewed = op.log.startswith(("http://", "https://"))
    return await (_refine_from_review if reviewed else _refine_from_log)(service, op)


async def _refine_from_sessions(service: Service, op: ops.StartRefineFrom) -> ops.Started:
    from harness.features.other_agents.sessions import unread

    sessions = await asyncio.to_thread(
        unread, op.log, op.seconds, Path(op.request.workspace), op.request.environ
    )
    refiner, records = (
        await _refiner(service, op.request, sessions.subject, op.instructions),
        sessions.subject.records,
    )
    refiner.remark(f"Reading {sessions.subject.title}.")
    ended = asyncio.ensure_future(refiner.idle())
    ended.add_done_callback(lambda _: sessions.remember() if refiner.state.status == "done" else None)
    events = sum(len(record.events) for record in records)
    return ops.Started(
        refiner.id, ops.ForeignSource(records[0].origin or op.log, records[0].run, "", events, {})
    )


async def _refine_from_review(service: Service, op: ops.StartRefineFrom) -> ops.Started:
    from harness.features.team.reviews import read_review

    review = await asyncio.to_thread(read_review, op.log, Path(op.request.workspace), op.request.environ)
    refiner, [record] = (
        await _refiner(service, op.request, review.subject, op.instructions),
        review.subject.records,
    )
    refiner.remark(f"Reading {review.subject.title}.")
    return ops.Started(
        refiner.id, ops.ForeignSource("code review", record.run, review.sha256, len(record.events), {})
    )


async def _refine_from_log(service: Service, op: ops.StartRefineFrom) -> ops.Started:
    from harness.features.other_agents.learning import read_subject

    store, workspace = _store(op.request.harness), Path(op.request.workspace)
    log, subject = await asyncio.to_thread(read_subject, Path(op.log), store, workspace)
    refiner = await _refiner(service, op.request, subject, op.instructions)
    return ops.Started(
        refiner.id, ops.ForeignSource(log.agent, log.id, log.sha256, len(log.events), log.skipped)
    )


HANDLERS = (
    ops.Start.served_by(start),
    ops.StartChat.served_by(start_chat),
    ops.Resume.served_by(resume),
    ops.Fork.served_by(fork),
    ops.Wait.served_by(wait),
    ops.Interrupt.served_by(interrupt),
    ops.Stop.served_by(stop),
    ops.Release.served_by(release),
    ops.Send.served_by(send),
    ops.SendTick.served_by(send_tick),
    ops.TellAsides.served_by(tell_asides),
    ops.Glance.served_by(glance),
    ops.Compact.served_by(compact),
    ops.RenewTerms.served_by(renew_terms),
    ops.Decide.served_by(decide),
    ops.SetGoal.served_by(set_goal),
    ops.ShowGoal.served_by(show_goal),
    ops.ClearGoal.served_by(clear_goal),
    ops.CreateHeartbeat.served_by(create_heartbeat),
    ops.ListHeartbeats.served_by(list_heartbeats),
    ops.DeleteHeartbeat.served_by(delete_heartbeat),
    ops.LendServers.served_by(lend_servers),
    ops.Rate.served_by(rate),
    ops.Undo.served_by(undo),
    ops.StartRefine.served_by(start_refine),
    ops.Refine.served_by(refine),
    ops.StartRefineSince.served_by(start_refine_since),
    ops.StartRefineFrom.served_by(start_refine_from),
)
