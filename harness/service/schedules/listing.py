"""All that is due in a harness: its schedules, and the heartbeats of its live runs."""

import contextlib
import time
from dataclasses import dataclass
from typing import Literal

from harness.conversation import Json
from harness.errors import HarnessError, UsageError
from harness.repo.repository import Repository
from harness.runtime.durations import spelled
from harness.service.client import host_of
from harness.service.schedules import book as books
from harness.service.schedules import declared, times
from harness.service.schedules.book import Book, Schedule, Setting
from harness.trajectory.log import Lock
from harness.trajectory.store import Store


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
        declared.follow(book, repository, declared.committed(repository), time.time())
    found = [row_of(name, each, enabled) for name, each in book.schedules.items()]
    return found + _heartbeats(Store(repository.runs))


def find(repository: Repository, reference: str) -> Row:
    """By its id, or the beginning of one."""
    known = rows(repository)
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
        None if due is None else times.shown(due, zone),
        schedule.prompt,
        schedule.run,
        schedule.last_run,
        schedule.problem or ("It is off on this machine: `harness schedule enable`." if off else None),
    )


def heartbeat_row(run: str, beat: Json) -> Row:
    due = times.shown(beat["due"], times.zone_name(None))
    return Row(beat["id"], "heartbeat", f"every {spelled(beat['interval'])}", due, beat["prompt"], run)


def _heartbeats(store: Store) -> list[Row]:
    found: list[Row] = []
    for run in store.ids():
        with contextlib.suppress(HarnessError):  # It left its host a moment ago.
            if Lock.held(store.folder / run) and (host := host_of(store, run)):
                found += [heartbeat_row(run, beat) for beat in host.call("list_heartbeats", run=run)]
    return found
