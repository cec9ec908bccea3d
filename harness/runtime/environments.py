"""The variables that a task or a chat last worked with, so that a view can continue it as it was.

They are kept with the person's own state, since a run's folder can come from anywhere. Secrets are not kept.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

from harness.base import home
from harness.base.errors import UsageError
from harness.base.files import write_whole
from harness.base.ids import key_mark
from harness.base.settings import Config
from harness.runtime.secrets import storable

FORMAT = 1


@dataclass(frozen=True)
class Environment:
    environ: dict[str, str] = field(repr=False)  # with no secrets
    marks: dict[str, str]  # for each secret that `sandbox.env` passed to cells, its `key_mark`
    format: int = FORMAT


def path_of(run: str) -> Path:
    return home.home() / "environments" / f"{run}.json"


def remember(run: str, environ: Mapping[str, str], config: Config) -> None:
    plain = storable(environ, config.key_variables)
    marks = {n: key_mark(run, value) for n, value in environ.items() if n not in plain and _passed(n, config)}
    with suppress(OSError, UnicodeError):  # Whoever continues the run is told that it was not kept.
        home.folder("environments")
        write_whole(path_of(run), msgspec.json.encode(Environment(plain, marks)))


def restored(run: str, mine: Mapping[str, str], config: Config) -> dict[str, str] | None:
    """The run's own variables, with the keys among `mine`. None if they were not kept."""
    try:
        kept = msgspec.json.decode(path_of(run).read_bytes(), type=Environment)
    except (OSError, ValueError, msgspec.MsgspecError):
        return None
    if kept.format != FORMAT:
        return None
    if lost := [n for n, mark in kept.marks.items() if n not in mine or key_mark(run, mine[n]) != mark]:
        raise UsageError(
            f"The cells of run {run} had a value of {', '.join(lost)} that this command does not have, and "
            f"secrets are never stored. Use `harness resume {run}` in a shell that has it."
        )
    plain = storable(mine, config.key_variables)
    keys = {n: v for n, v in mine.items() if n in kept.marks or not (n in plain or _passed(n, config))}
    return keys | kept.environ


def _passed(name: str, config: Config) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in config.sandbox.env)
