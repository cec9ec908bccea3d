"""Sending one tick that has been claimed."""

import asyncio
from pathlib import Path

from harness.errors import HarnessError
from harness.models.interface import MissingKey
from harness.models.keys import KEY_VARIABLES
from harness.repo import trust
from harness.repo.repository import Repository
from harness.runtime.request import RunRequest
from harness.service.client import host_of
from harness.service.hosting import Service
from harness.service.schedules import declared
from harness.service.schedules.book import Schedule
from harness.service.schedules.keys import keyring_of
from harness.trajectory.events import ACTIVE, Message
from harness.trajectory.store import Store


class RunGone(HarnessError):
    """The run that a schedule messages was deleted."""


class Skipped(HarnessError):
    """The tick was left out on purpose, which is no fault."""


async def deliver(service: Service, harness: str, name: str, schedule: Schedule) -> str:
    """The run that got it. Raises, with the cause, if none did."""
    setting, store = schedule.setting, Store(Path(harness, "runs"))
    request = RunRequest(
        harness,
        setting.workspace,
        keyring_of(service).environ(setting),
        task=schedule.prompt,
        name=name,
        agent=schedule.agent,
        model=setting.model,
        base_url=setting.base_url,
        approvals="deny",
    )
    if schedule.run:
        await _message(service, store, schedule.run, request, key=f"{name}:{schedule.after}")
        return schedule.run
    if schedule.last_run and _working(store, schedule.last_run):
        raise Skipped(f"A tick was skipped, because {schedule.last_run} was still working.")
    await asyncio.to_thread(_require_fit, schedule, request)
    run = await service.host.start(request)
    service.keep(run)
    return run.id


def _working(store: Store, run: str) -> bool:
    return store.path(run).exists() and store.summary(store.start(run)).status in ACTIVE


def _require_fit(schedule: Schedule, request: RunRequest) -> None:
    if not Path(request.workspace).is_dir():
        raise HarnessError(f"Its workspace, {request.workspace}, is gone.")
    repository = Repository.open(request.harness)
    lost = sorted((schedule.setting.marks.keys() - request.environ.keys()) & KEY_VARIABLES)
    if schedule.declared or lost:
        compiled = declared.committed(repository)
        if schedule.declared:
            trust.require(repository, compiled)
        if lost and not (request.model or compiled.config.model):  # The key was what chose the model.
            raise MissingKey(f"{lost[0]} is not set.")


async def _message(service: Service, store: Store, run: str, request: RunRequest, key: str) -> None:
    if not store.path(run).exists():
        raise RunGone(f"Run {run} was deleted.")
    if store.summary(store.start(run)).status == "stopped":
        raise Skipped(f"A tick was skipped, because {run} is stopped.")
    if not service.host.find(run) and (owner := host_of(store, run)):
        await asyncio.to_thread(
            owner.call, "send_tick", run=run, text=request.task, sender=request.name, key=key
        )
        return
    async with service.opened(run, request) as live:
        await live.tree.model(live.state.model)  # Without its key, the tick waits and the run is spared.
        post_tick(service, run, request.task or "", request.name or "", key)


def post_tick(service: Service, run: str, text: str, sender: str, key: str) -> None:
    live = service.live(run)
    if any(message.sender == sender for message in live.state.inbox):
        raise Skipped(f"A tick was skipped, because {run} had not read the last.")
    live.post(Message(source="user", sender=sender, text=text, key=key))
