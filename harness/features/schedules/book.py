"""One harness's schedules: those of harness.yaml at HEAD, and this machine's own."""

import contextlib
import datetime
import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo, available_timezones

import msgspec

from harness.base import home
from harness.base.errors import UsageError
from harness.base.files import draft_beside
from harness.base.ids import key_mark
from harness.base.settings import Config, ScheduleSettings
from harness.base.source import upgrade_advice
from harness.entries import trees
from harness.entries.compile import compile_tree
from harness.entries.documents import Unreadable, read_text
from harness.entries.entry import Compiled
from harness.entries.repository import Repository
from harness.runtime.secrets import storable

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_CLOCK = re.compile(r"([01]?\d|2[0-3]):([0-5]\d)")
MAX_SCHEDULES = 100
Moment = Annotated[float, msgspec.Meta(ge=0, le=10**11)]
_SALT = "schedule"


def zone_name(given: str | None) -> str:
    """The zone as the database spells it; by default this machine's."""
    if not (given := (given or "").strip()):
        import tzlocal

        try:
            return zone_name(tzlocal.get_localzone_name() or "UTC")
        except (LookupError, ValueError, OSError) as error:
            raise UsageError(
                "This machine's time zone has no name. Give one, such as Europe/Paris."
            ) from error
    if found := next((name for name in available_timezones() if name.lower() == given.lower()), None):
        return found
    raise UsageError(f"There is no time zone {given!r}. Give a name such as Europe/Paris or UTC.")


def next_tick(cron: str, zone: str, after: float) -> float:
    """A time that daylight saving skips comes just after the gap, and one that it repeats comes once."""
    from cronsim import CronSim, CronSimError

    line = _NICKNAMES.get(cron.strip().lower(), cron)
    advice = 'Give minute, hour, day, month and weekday, such as "30 2 * * 1-5".'
    if len(line) > 500 or len(line.split()) != 5:
        raise UsageError(f"The cron line {cron[:80]!r} does not have five fields. {advice}")
    try:
        ticks = CronSim(" ".join(line.split()), datetime.datetime.fromtimestamp(after, ZoneInfo(zone)))
        return next(tick.timestamp() for tick in ticks if tick.timestamp() > after)
    except (CronSimError, StopIteration) as error:
        raise UsageError(
            f"The cron line {cron!r} is not valid: {str(error) or 'it never comes'}. {advice}"
        ) from error


def moment_of(text: str, zone: str, now: float) -> float:
    """From `2031-05-01 09:00`, with or without an offset, or from `09:00`: the next time that it is."""
    text = text.strip()
    if clock := _CLOCK.fullmatch(text):
        return next_tick(f"{int(clock[2])} {int(clock[1])} * * *", zone, now)
    try:
        given = datetime.datetime.fromisoformat(
            re.sub(r"(?<=[ T])(?=\d:)", "0", " ".join(text.upper().split()))
        )
        moment = (given if given.tzinfo else given.replace(tzinfo=ZoneInfo(zone))).timestamp()
        written = shown(moment, zone)
    except (ValueError, OverflowError) as error:
        raise UsageError(f'{text!r} is not a time. Write it as 09:00 or "2031-05-01 09:00".') from error
    if moment > now + 100 * 366 * 86400:
        raise UsageError(f"{written} is over a century away. Check the year.")
    if moment <= now:
        raise UsageError(f"{written} has passed. Give a later time.")
    return moment


def shown(moment: float, zone: str) -> str:
    return datetime.datetime.fromtimestamp(moment, ZoneInfo(zone)).isoformat(" ", "seconds")


@dataclass(frozen=True)
class Setting:
    """Where and how the person who asked for a schedule was working."""

    workspace: str
    timezone: str
    environ: dict[str, str] = field(default_factory=dict, repr=False)  # with no secrets
    marks: dict[str, str] = field(default_factory=dict)  # for each secret, enough to know it again
    model: str | None = None
    base_url: str | None = None


@dataclass(frozen=True)
class Schedule:
    """It has one of `at`, `every` and `cron`. Moments are seconds since the epoch."""

    prompt: str
    setting: Setting
    after: Moment  # every tick up to here is claimed
    at: Moment | None = None
    every: Annotated[float, msgspec.Meta(ge=1, le=10**9)] | None = None
    cron: str | None = None
    run: str | None = None  # to message, in place of starting one
    agent: str | None = None
    declared: bool = False  # in harness.yaml
    last_run: str | None = None
    problem: str | None = None  # with its last tick

    def due(self) -> float | None:
        if self.cron is not None:
            return next_tick(self.cron, self.setting.timezone, self.after)
        if self.every:
            return self.after + self.every
        return self.at if self.at and self.at > self.after else None


@dataclass
class Book:
    harness: str
    enabled: Setting | None = None  # for the schedules of harness.yaml
    schedules: dict[str, Schedule] = field(default_factory=dict)
    format: Literal[1] = 1


def folder() -> Path:
    return home.home() / "schedules"


def path_of(harness: Path | str) -> Path:
    return folder() / f"{home.key_of(Path(harness))}.json"


def read(path: Path) -> Book | None:
    return _read(path)[0]


@contextlib.contextmanager
def changing(harness: Path | str) -> Iterator[Book]:
    """The book, under a lock. It is on disk when the block has ended."""
    from filelock import FileLock

    path = path_of(harness)
    with FileLock(home.folder("schedules") / "lock"):
        found, written = _read(path)
        book = found or Book(str(harness))
        before = msgspec.to_builtins(book)
        yield book
        if not (book.enabled or book.schedules):
            path.unlink(missing_ok=True)
        elif (after := msgspec.to_builtins(book)) != before:
            _write(path, _with_unknown_keys(after, before, written))


def _read(path: Path) -> tuple[Book | None, Any]:
    try:
        written = json.loads(read_text(path.read_bytes()))
        return msgspec.convert(written, Book), written
    except FileNotFoundError:
        return None, {}
    except (ValueError, RecursionError, Unreadable, msgspec.ValidationError) as error:
        cause = error.cause if isinstance(error, Unreadable) else error
        raise UsageError(
            f"The schedules in {path} cannot be read ({cause}). {upgrade_advice()}, or mend or remove it."
        ) from error


def _with_unknown_keys(after: Any, before: Any, written: Any) -> Any:
    if not all(isinstance(value, dict) for value in (after, before, written)):
        return after
    unknown = {key: value for key, value in written.items() if key not in before}
    return unknown | {
        key: _with_unknown_keys(new, before.get(key), written.get(key)) for key, new in after.items()
    }


def _write(path: Path, fields: object) -> None:
    with draft_beside(path) as draft:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
            json.dump(fields, file, indent=2)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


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
        zone = zone_name(settings.timezone) if settings.timezone else setting.timezone
        next_tick(settings.cron, zone, now)
    except UsageError as error:
        return replace(schedule, problem=str(error))
    return replace(schedule, cron=settings.cron, setting=replace(setting, timezone=zone))


def split(environ: Mapping[str, str], config: Config) -> tuple[dict[str, str], dict[str, str]]:
    """The variables that may be stored, and a mark for each of the others."""
    plain = storable(environ, config.key_variables)
    return plain, {name: key_mark(_SALT, value) for name, value in environ.items() if name not in plain}


class Keyring:
    """The secrets that schedules need, in the memory of the daemon alone."""

    def __init__(self) -> None:
        self._values: dict[tuple[str, str], str] = {}  # by variable and mark

    def __len__(self) -> int:
        return len(self._values)

    def take(self, book: Book, environ: Mapping[str, str]) -> None:
        """Only the values that the schedules were made with, so that none runs on another account."""
        for setting in filter(None, [book.enabled, *(each.setting for each in book.schedules.values())]):
            for name, known in setting.marks.items():
                if name in environ and key_mark(_SALT, environ[name]) == known:
                    self._values[name, known] = environ[name]

    def environ(self, setting: Setting) -> dict[str, str]:
        return setting.environ | {
            key[0]: self._values[key] for key in setting.marks.items() if key in self._values
        }
