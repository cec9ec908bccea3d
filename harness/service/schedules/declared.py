"""The schedules of harness.yaml, as committed at HEAD."""

from dataclasses import replace
from pathlib import Path

from harness.errors import UsageError
from harness.repo import trees
from harness.repo.compile import compile_tree
from harness.repo.entry import Compiled
from harness.repo.repository import Repository
from harness.service.schedules import times
from harness.service.schedules.book import Book, Schedule, Setting
from harness.settings import ScheduleSettings


def committed(repository: Repository) -> Compiled:
    if not (head := repository.head()):
        raise UsageError(f"{repository.folder} has no commit yet. Commit harness.yaml first.")
    return compile_tree(repository, trees.tree_at(repository, head))


def follow(book: Book, repository: Repository, compiled: Compiled, now: float) -> None:
    """Make the book agree with the file. A schedule with new times counts from now."""
    old = {name: book.schedules.pop(name) for name, each in list(book.schedules.items()) if each.declared}
    if book.enabled is None:
        return
    for name, settings in compiled.config.schedules.items():
        new = schedule_for(settings, book.enabled, repository, now)
        if (was := old.get(name)) and new.cron:
            same = (was.cron, was.setting.timezone) == (new.cron, new.setting.timezone)
            new = replace(new, last_run=was.last_run)
            new = replace(new, after=was.after, problem=was.problem) if same else new
        elif was:
            new = replace(new, last_run=was.last_run, after=was.after)
        book.schedules.setdefault(name, new)


def schedule_for(
    settings: ScheduleSettings, setting: Setting, repository: Repository, now: float
) -> Schedule:
    """One that is not valid has a `problem` and no times, and keeps none of the others from running."""
    if settings.workspace:
        setting = replace(
            setting, workspace=str((repository.top / Path(settings.workspace).expanduser()).resolve())
        )
    schedule = Schedule(settings.prompt, setting, now, agent=settings.agent, declared=True)
    try:
        zone = times.zone_name(settings.timezone) if settings.timezone else setting.timezone
        times.next_tick(settings.cron, zone, now)
    except UsageError as error:
        return replace(schedule, problem=str(error))
    return replace(schedule, cron=settings.cron, setting=replace(setting, timezone=zone))
