"""What a person does with schedules, and the list of all that is due. None of it needs the daemon."""

import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from harness.base.durations import seconds_in, spelled
from harness.base.errors import UsageError
from harness.base.ids import new_id
from harness.base.settings import Config
from harness.entries import trees, trust
from harness.entries.compile import compile_tree
from harness.entries.repository import Repository
from harness.features.schedules import book as books
from harness.features.schedules.book import MAX_SCHEDULES, Book, Schedule, Setting
from harness.runtime.request import Heartbeat
from harness.runtime.terms import agent_named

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
    now, zone = time.time(), books.zone_name(wish.timezone)
    at = None if wish.at is None else books.moment_of(wish.at, zone, now)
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
    compiled, now = books.committed(repository), time.time()
    setting = _setting(compiled.config, workspace, books.zone_name(None), model, base_url)
    for name, settings in compiled.config.schedules.items():
        if problem := books.schedule_for(settings, setting, repository, now).problem:
            raise UsageError(f"`schedules.{name}` in harness.yaml: {problem}")
    trust.require(repository, compiled)
    with books.changing(repository.folder) as book:
        book.enabled = setting
        books.follow(book, repository, compiled, now)


def disable(repository: Repository) -> None:
    with books.changing(repository.folder) as book:
        book.enabled = None
        book.schedules = {name: each for name, each in book.schedules.items() if not each.declared}


def _setting(config: Config, workspace: Path, zone: str, model: str | None, base_url: str | None) -> Setting:
    return Setting(str(workspace), zone, *books.split(os.environ, config), model, base_url)


@dataclass(frozen=True)
class Row:
    id: str
    kind: Literal["schedule", "declared", "heartbeat"]
    when: str
    next: str | None  # None: it will not fire as things stand
    prompt: str
    run: str | None = None  # that it messages
    last_run: str | None = None
    problem: str | None = None


def rows(repository: Repository) -> list[Row]:
    book = books.read(books.path_of(repository.folder)) or Book(str(repository.folder))
    enabled = book.enabled is not None
    if repository.head():
        book.enabled = book.enabled or Setting("", "UTC")
        books.follow(book, repository, books.committed(repository), time.time())
    return [row_of(name, each, enabled) for name, each in book.schedules.items()]


def find(known: list[Row], reference: str) -> Row:
    """By its id, or the beginning of one."""
    matches = [row for row in known if row.id == reference] or [
        row for row in known if reference and row.id.startswith(reference)
    ]
    if len(matches) != 1:
        cause = (
            f"{reference!r} fits {len(matches)} schedules"
            if matches
            else f"There is no schedule {reference!r}"
        )
        raise UsageError(f"{cause}. `harness schedule` lists them.")
    return matches[0]


def row_of(name: str, schedule: Schedule, enabled: bool = True) -> Row:
    zone, off = schedule.setting.timezone, schedule.declared and not enabled
    due = None if off else schedule.due()
    when = f"every {spelled(schedule.every)}" if schedule.every else "once" if schedule.at else "never"
    return Row(
        name,
        "declared" if schedule.declared else "schedule",
        schedule.cron or when,
        None if due is None else books.shown(due, zone),
        schedule.prompt,
        schedule.run,
        schedule.last_run,
        schedule.problem or ("It is off on this machine: `harness schedule enable`." if off else None),
    )


def heartbeat_row(run: str, beat: Heartbeat) -> Row:
    due = books.shown(beat.due, books.zone_name(None))
    return Row(beat.id, "heartbeat", f"every {spelled(beat.interval)}", due, beat.prompt, run)
