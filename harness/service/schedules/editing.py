"""What a person does with schedules. None of it needs the daemon."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

from harness.errors import UsageError
from harness.ids import new_id
from harness.repo import trees, trust
from harness.repo.compile import compile_tree
from harness.repo.repository import Repository
from harness.runtime.durations import seconds_in
from harness.runtime.terms import agent_named
from harness.service.schedules import book as books
from harness.service.schedules import declared, keys, times
from harness.service.schedules.book import MAX_SCHEDULES, Schedule, Setting
from harness.settings import Config

_YEAR = 366 * 86400
_LEAST_EVERY = 60  # seconds between new runs


@dataclass(frozen=True)
class Wish:
    """A schedule as it was typed."""

    prompt: str
    at: str | None = None
    delay: float | None = None
    every: float | None = None
    cron: str | None = None
    timezone: str | None = None
    run: str | None = None
    agent: str | None = None
    model: str | None = None
    base_url: str | None = None


def add(repository: Repository, workspace: Path, wish: Wish) -> tuple[str, Schedule]:
    if not wish.prompt.strip():
        raise UsageError("The prompt is empty. Say what to do.")
    compiled = compile_tree(repository, trees.snapshot(repository))
    agent_named(compiled, wish.agent)
    now, zone = time.time(), times.zone_name(wish.timezone)
    at = None if wish.at is None else times.moment_of(wish.at, zone, now)
    schedule = Schedule(
        wish.prompt,
        _setting(compiled.config, workspace, zone, wish.model, wish.base_url),
        after=now,
        at=now + seconds_in(wish.delay, 0, 10 * _YEAR) if wish.delay else at,
        every=wish.every and seconds_in(wish.every, _LEAST_EVERY, _YEAR),
        cron=wish.cron,
        run=wish.run,
        agent=wish.agent,
    )
    schedule.due()  # Refuses a bad cron line.
    trust.require(repository, compiled)
    with books.changing(repository.folder) as book:
        if len(book.schedules) >= MAX_SCHEDULES:
            raise UsageError(f"A harness has at most {MAX_SCHEDULES} schedules. Remove one first.")
        book.schedules[name := new_id("s")] = schedule
    return name, schedule


def remove(repository: Repository, name: str) -> None:
    with books.changing(repository.folder) as book:
        if name in book.schedules and not book.schedules[name].declared:
            del book.schedules[name]
            return
    raise UsageError(
        f"{name} is in harness.yaml. Take it out there and commit, or use `harness schedule disable`."
    )


def enable(repository: Repository, workspace: Path, model: str | None, base_url: str | None) -> None:
    compiled, now = declared.committed(repository), time.time()
    setting = _setting(compiled.config, workspace, times.zone_name(None), model, base_url)
    for name, settings in compiled.config.schedules.items():
        if problem := declared.schedule_for(settings, setting, repository, now).problem:
            raise UsageError(f"`schedules.{name}` in harness.yaml: {problem}")
    trust.require(repository, compiled)
    with books.changing(repository.folder) as book:
        book.enabled = setting
        declared.follow(book, repository, compiled, now)


def disable(repository: Repository) -> None:
    with books.changing(repository.folder) as book:
        book.enabled = None
        book.schedules = {name: each for name, each in book.schedules.items() if not each.declared}


def _setting(config: Config, workspace: Path, zone: str, model: str | None, base_url: str | None) -> Setting:
    return Setting(str(workspace), zone, *keys.split(os.environ, config), model, base_url)
