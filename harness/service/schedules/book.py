"""One harness's schedules on this machine, as `schemas/schedules.json` describes them."""

import contextlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from harness import home
from harness.errors import UsageError
from harness.repo.documents import Unreadable, read_text
from harness.repo.storage import draft_beside
from harness.service.schedules.times import next_tick
from harness.source import upgrade_advice

MAX_SCHEDULES = 100
Moment = Annotated[float, msgspec.Meta(ge=0, le=10**11)]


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
