"""Firing schedules. A tick is claimed on disk before it is sent, so none is ever sent twice."""

import asyncio
import logging
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from harness.base.errors import HarnessError
from harness.base.settings import Config
from harness.base.text import one_line
from harness.entries import trust
from harness.entries.repository import CONFIG, Repository
from harness.features.schedules import book as books
from harness.features.schedules import book as declared
from harness.features.schedules.book import Book, Schedule, keyring_of
from harness.models.interface import MissingKey
from harness.models.providers import KEY_VARIABLES
from harness.runtime.policies import notify
from harness.runtime.request import RunRequest
from harness.runtime.secrets import redactor_for
from harness.service.client import host_of
from harness.service.duties import Duty
from harness.service.hosting import Service, operation
from harness.trajectory.events import ACTIVE, Message
from harness.trajectory.store import Store

if TYPE_CHECKING:
    from harness.service.hosting import Service

_logger = logging.getLogger(__name__)
_LOOK = 1.0  # seconds. It reads the wall clock each time, since timers stand still while a machine sleeps
_FOLLOW = 30.0  # seconds between looks at HEAD, when nothing is due
_RETRY = 300.0  # seconds after which a tick that lacked a key is tried again, for `api_key_command`
_WRONG_CLOCK = 86400.0  # a claim that is this far ahead was made by a clock that was wrong


async def sound(harness: str, name: str, schedule: Schedule, environ: dict[str, str], event: str) -> None:
    """`schedule.problem` is the cause."""
    try:
        repository, config = await asyncio.to_thread(_trusted, harness)
    except (HarnessError, OSError):
        return  # `harness schedule` still shows the cause.
    redact = redactor_for(config, schedule.setting.workspace, environ).text
    task, detail = one_line(redact(schedule.prompt), 80), redact(schedule.problem or "")
    text = f"Schedule {name} could not run: {task}\n{detail}"
    workspace = redact(schedule.setting.workspace)
    notice = notify.Notice(event, schedule.run or "", name, task, workspace, detail, text, None, None)
    targets = [target for target in config.notify if event in target.when]
    warnings = await asyncio.gather(*notify.deliveries(targets, notice, repository.folder, environ))
    for warning in filter(None, warnings):
        _logger.warning("Schedule %s: %s", name, warning)


def _trusted(harness: str) -> tuple[Repository, Config]:
    """`notify:` runs commands outside the sandbox, so an untrusted harness sends nothing."""
    repository = Repository.open(harness)
    compiled = declared.committed(repository)
    trust.require(repository, compiled)
    return repository, compiled.config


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
        await live.family.model(live.state.model)  # Without its key, the tick waits and the run is spared.
        post_tick(service, run, request.task or "", request.name or "", key)


def post_tick(service: Service, run: str, text: str, sender: str, key: str) -> None:
    live = service.live(run)
    if any(message.sender == sender for message in live.state.inbox):
        raise Skipped(f"A tick was skipped, because {run} had not read the last.")
    live.post(Message(source="user", sender=sender, text=text, key=key))


class Schedules(Duty):
    def __init__(self, service: "Service") -> None:
        super().__init__(service)
        self._pending = any(books.folder().glob("*.json"))
        self._followed: dict[str, float] = {}
        self._starved: dict[tuple[str, str], tuple[int, float]] = {}  # -> keys in hand at the time
        self._troubles: dict[Path, str] = {}

    def has_work(self) -> bool:
        return self._pending

    async def serve(self) -> None:
        # Any operation waits for the runs of a daemon that died, one of which a tick might overlap.
        await self.service.perform("glance", {"run": ""})
        while True:
            await self.sweep(time.time())
            await asyncio.sleep(_LOOK)

    async def sweep(self, now: float) -> None:
        pending = False
        for path in sorted(books.folder().glob("*.json")):
            try:
                if (book := books.read(path)) and Path(book.harness, CONFIG).exists():
                    pending |= bool(book.enabled) or any(each.due() for each in book.schedules.values())
                    self._pending |= pending
                    await self._attend(book, now)
            except (HarnessError, OSError, KeyError) as error:  # One harness must not hold up the others.
                if self._troubles.get(path) != str(error):
                    self._troubles[path] = str(error)
                    _logger.warning("The schedules in %s cannot run: %s", path, error)
        self._pending = pending

    async def _attend(self, book: Book, now: float) -> None:
        harness, keyring = book.harness, keyring_of(self.service)
        for family in self.service.host.families.values():
            keyring.take(book, family.environ)
        for key, (known, since) in list(self._starved.items()):
            if known != len(keyring) or abs(now - since) > _RETRY:
                del self._starved[key]
        due = [
            name
            for name, each in book.schedules.items()
            if _ripe(each, now) and (harness, name) not in self._starved
        ]
        if book.enabled and (due or abs(now - self._followed.get(harness, 0.0)) > _FOLLOW):
            self._followed[harness] = now
            if not await asyncio.to_thread(_follow, harness, now):
                due = [name for name in due if not book.schedules[name].declared]
        for name in due:
            if schedule := await asyncio.to_thread(_claim, harness, name, now):
                await self._fire(harness, name, schedule, now)

    async def _fire(self, harness: str, name: str, schedule: Schedule, now: float) -> None:
        event = None
        try:
            run = await deliver(self.service, harness, name, schedule)
            outcome = None if schedule.at else replace(schedule, after=now, last_run=run, problem=None)
        except RunGone:
            outcome = None
        except MissingKey as error:  # Nothing was sent, so the tick is still owed.
            self._starved[harness, name] = (len(keyring_of(self.service)), now)
            advice = "Run `harness schedule` where it is set, or give the model an `api_key_command`."
            outcome = replace(schedule, problem=f"It waits for its key. {error} {advice}")
            event = "blocked"
        except (HarnessError, OSError) as error:
            outcome = replace(schedule, after=now, problem=str(error))
            event = None if isinstance(error, Skipped) else "failed"
        await asyncio.to_thread(_settle, harness, name, outcome)
        if event and outcome and outcome.problem != schedule.problem:  # Once, while the cause stays.
            await sound(harness, name, outcome, keyring_of(self.service).environ(schedule.setting), event)


def _ripe(schedule: Schedule, now: float) -> bool:
    return _ahead(schedule, now) or ((due := schedule.due()) is not None and due <= now)


def _ahead(schedule: Schedule, now: float) -> bool:
    return not schedule.at and schedule.after > now + _WRONG_CLOCK


def _follow(harness: str, now: float) -> bool:
    """False if HEAD's harness.yaml cannot be read, which `harness schedule` explains."""
    try:
        repository = Repository.open(harness)
        compiled = declared.committed(repository)
    except HarnessError:
        return False
    with books.changing(harness) as book:
        declared.follow(book, repository, compiled, now)
    return True


def _claim(harness: str, name: str, now: float) -> Schedule | None:
    """The schedule as it was, if a tick is due. However many were missed, this claims them all."""
    with books.changing(harness) as book:
        if not ((schedule := book.schedules.get(name)) and _ripe(schedule, now)):
            return None
        if _ahead(schedule, now):
            book.schedules[name] = replace(schedule, after=now)
            return None
        unsettled = "Its last tick was being sent. If this stays, the daemon ended then: see `harness runs`."
        book.schedules[name] = replace(schedule, after=now, problem=unsettled)
        return schedule


def _settle(harness: str, name: str, outcome: Schedule | None) -> None:
    with books.changing(harness) as book:
        if outcome is None:
            book.schedules.pop(name, None)
        elif present := book.schedules.get(name):
            book.schedules[name] = replace(
                present, after=outcome.after, last_run=outcome.last_run, problem=outcome.problem
            )


@operation
async def lend_keys(service: Service, harness: str, environ: dict[str, str]) -> None:
    """Keep in memory those of a client's secrets that the harness's schedules were made with."""
    if book := books.read(books.path_of(harness)):
        keyring_of(service).take(book, environ)


@operation
async def send_tick(service: Service, run: str, text: str, sender: str, key: str) -> None:
    """From the daemon, for a run that another process hosts."""
    post_tick(service, run, text, sender, key)
