"""What the daemon keeps on disk about each family that it hosts, so that its successor can go on."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from harness.base import home
from harness.base.ids import key_mark

FORMAT = 1


@dataclass(frozen=True)
class Hosted:
    run: str
    harness: str
    trust: bool
    environ: dict[str, str] = field(repr=False)  # with no secrets
    marks: dict[str, str] = field(default_factory=dict)  # variable -> `key_mark` of the key that it held
    linger: float = 0.0
    problem: str | None = None  # why it could not go on
    format: int = FORMAT

    def keys_in(self, environ: Mapping[str, str]) -> dict[str, str]:
        """The run's own keys, as far as `environ` has them. Another account's key is not taken."""
        return {
            name: environ[name]
            for name, known in self.marks.items()
            if name in environ and key_mark(self.run, environ[name]) == known
        }


def path_of(run: str) -> Path:
    return home.home() / "daemon" / "runs" / f"{run}.json"


def save(record: Hosted) -> None:
    home.folder("daemon", "runs")
    path = path_of(record.run)
    draft = path.with_suffix(".draft")
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        json.dump(_fields(path) | msgspec.to_builtins(record), file)
    draft.replace(path)


def forget(run: str) -> None:
    path_of(run).unlink(missing_ok=True)


def load(run: str) -> Hosted | None:
    """None too if it is damaged or a later version's. The run then shows as interrupted, and resumes."""
    try:
        record = msgspec.convert(_fields(path_of(run)), Hosted)
    except msgspec.ValidationError:
        return None
    return record if record.format == FORMAT and record.run == run else None


def everything() -> list[Hosted]:
    return [record for path in sorted(path_of("").parent.glob("*.json")) if (record := load(path.stem))]


def _fields(path: Path) -> dict[str, object]:
    try:
        found = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}
