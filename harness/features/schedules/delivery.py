"""Firing schedules. A tick is claimed on disk before it is sent, so none is ever sent twice."""

import asyncio
import dataclasses
import logging
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from harness.base.errors import HarnessError
from harness.base.settings import Config
from harness.base.text import one_line
from harness.entries import trust
from harness.entries.discovery import layers_around
from harness.entries.repository import CONFIG, Repository
from harness.features.schedules import book as books
from harness.features.schedules.book import Book, Keyring, Schedule
from harness.models.interface import MissingKey
from harness.models.providers import KEY_VARIABLES
from harness.runtime.policies import notify
from harness.runtime.request import RunRequest
from harness.runtime.secrets import redactor_for
from harness.trajectory.events import ACTIVE
from harness.trajectory.store import Store

_logger = logging.getLogger(__name__)
_LOOK = 1.0  # seconds. It reads the wall clock each time, since timers stand still while a machine sleeps
_FOLLOW = 30.0  # seconds between looks at HEAD, when nothing is due
_RETRY = 300.0  # seconds after which a tick that lacked a key is tried again, for `api_key_command`
_WRONG_CLOCK = 86400.0  # a claim that is this far ahead was made by a clock that was wrong


class Runs(Protocol):
    """What schedules need of the daemon."""

    async def start(self, request: RunRequest) -> str: ...

    async def send_tick(self, run: str, request: RunRequest, key: str) -> bool:
        """False if the run has not read the last."""

    def environs(self) -> list[Mapping[str, str]]:
        """The variables of the runs that it hosts, which may hold keys that a schedule waits for."""


async def announce(harness: str, name: str, schedule: Schedule, environ: dict[str, str], event: str) -> None:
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
    compiled = books.committed(repository)
    trust.require(repository, compiled)
    return repository, compiled.config


class RunGone(HarnessError):
    """The run that a schedule messages was deleted."""


class Skipped(HarnessError):
    """The tick was left out on purpose, which is no fault."""


async def deliver(runs: Runs, harness: str, name: str, schedule: Schedule, environ: dict[str, str]) -> str:
    """The run that got it. Raises, with the cause, if none did."""
    setting, store = schedule.setting, Store(Path(harness, "runs"))
    request = RunRequest(
        harness,
        setting.workspace,
        environ,
        task=schedule.prompt,
        name=name,
        agent=schedule.agent,
        model=setting.model,
        base_url=setting.base_url,
        approvals="deny",
    )
    if schedule.run:
        await _message(runs, store, schedule.run, request, key=f"{name}:{schedule.after}")
        return schedule.run
    if schedule.last_run and _working(store, schedule.last_run):
        raise Skipped(f"A tick was skipped, because {schedule.last_run} was still working.")
    await asyncio.to_thread(_require_fit, schedule, request)
    layers = await asyncio.to_thread(layers_around, Path(harness), Path(request.workspace))
    return await runs.start(dataclasses.replace(request, layers=layers))


def _working(store: Store, run: str) -> bool:
    return store.path(run).exists() and store.summary(store.start(run)).status in ACTIVE


def _require_fit(schedule: Schedule, request: RunRequest) -> None:
    if not Path(request.workspace).is_dir():
        raise HarnessError(f"Its workspace, {request.workspace}, is gone.")
    repository = Repository.open(request.harness)
    lost = sorted((schedule.setting.marks.keys() - request.environ.keys()) & KEY_VARIABLES)
    if schedule.declared or lost:
        compiled = books.committed(repository)
        if schedule.declared:
            trust.require(repository, compiled)
        if lost and not (request.model or compiled.config.model):  # The key was what chose the model.
            raise MissingKey(f"{lost[0]} is not set.")


async def _message(runs: Runs, store: Store, run: str, request: RunRequest, key: str) -> None:
    if not store.path(run).exists():
        raise RunGone(f"Run {run} was deleted.")
    if store.summary(store.start(run)).status == "stopped":
        raise Skipped(f"A tick was skipped, because {run} is stopped.")
    if not await runs.send_tick(run, request, key):
        raise Skipped(f"A tick was skipped, because {run} had not read the last.")


class Schedules:
    """A duty of the daemon."""

    def __init__(self, runs: Runs) -> None:
        self._runs, self._keyring = runs, Keyring()
        self._pending = any(books.folder().glob("*.json"))
        self._followed: dict[str, float] = {}
        self._starved: dict[tuple[str, str], tuple[int, float]] = {}  # -> keys in hand at the time
        self._troubles: dict[Path, str] = {}

    def has_work(self) -> bool:
        return self._pending

    def take_keys(self, harness: str, environ: Mapping[str, str]) -> None:
        if book := books.read(books.path_of(harness)):
            self._keyring.take(book, environ)

    async def serve(self) -> None:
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
        harness, keyring = book.harness, self._keyring
        for environ in self._runs.environs():
            keyring.take(book, environ)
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
        event, environ = None, self._keyring.environ(schedule.setting)
        try:
            run = await deliver(self._runs, harness, name, schedule, environ)
            outcome = None if schedule.at else replace(schedule, after=now, last_run=run, problem=None)
        except RunGone:
            outcome = None
        except MissingKey as error:  # Nothing was sent, so the tick is still owed.
            self._starved[harness, name] = (len(self._keyring), now)
            advice = "Run `harness schedule` where it is set, or give the model an `api_key_command`."
            outcome = replace(schedule, problem=f"It waits for its key. {error} {advice}")
            event = "blocked"
        except (HarnessError, OSError) as error:
            outcome = replace(schedule, after=now, problem=str(error))
            event = None if isinstance(error, Skipped) else "failed"
        await asyncio.to_thread(_settle, harness, name, outcome)
        if event and outcome and outcome.problem != schedule.problem:  # Once, while the cause stays.
            await announce(harness, name, outcome, environ, event)


def _ripe(schedule: Schedule, now: float) -> bool:
    return _ahead(schedule, now) or ((due := schedule.due()) is not None and due <= now)


def _ahead(schedule: Schedule, now: float) -> bool:
    return not schedule.at and schedule.after > now + _WRONG_CLOCK


def _follow(harness: str, now: float) -> bool:
    """False if HEAD's harness.yaml cannot be read, which `harness schedule` explains."""
    try:
        repository = Repository.open(harness)
        compiled = books.committed(repository)
    except HarnessError:
        return False
    with books.changing(harness) as book:
        books.follow(book, repository, compiled, now)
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
