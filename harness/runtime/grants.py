"""What a person has granted for always, with one harness in one project, and what a prefix covers."""

import json
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NotRequired, TypeAlias, TypedDict

import msgspec

from harness.base import home
from harness.base.conversation import Json
from harness.base.errors import UsageError
from harness.base.files import write_whole
from harness.base.hosts import read_host
from harness.base.run_settings import PROFILES, Profile

# One program and its arguments, of which the shell makes nothing more.
_PLAIN = re.compile(r"""(?:[\w@%+=:,./ -]|'[^']*'|"[^"$`\\!]*")+""")


@dataclass(frozen=True)
class Grant:
    """Leave to go from one profile to a wider one. An agent that was held tighter must ask for itself."""

    profile: Profile
    asked_from: Profile

    def covers(self, wanted: "Grant") -> bool:
        rank = PROFILES.index
        return rank(wanted.profile) <= rank(self.profile) and rank(wanted.asked_from) >= rank(self.asked_from)

    def __str__(self) -> str:
        return f"{self.profile} (from {self.asked_from})"


@dataclass(frozen=True)
class HostGrant:
    """Leave to reach a host, as if `sandbox.hosts` listed it."""

    host: str

    def __post_init__(self) -> None:
        read_host(self.host)

    def covers(self, wanted: "HostGrant") -> bool:
        return read_host(self.host).covers(read_host(wanted.host))

    def __str__(self) -> str:
        return f"the host {self.host}"


@dataclass(frozen=True)
class CommandGrant:
    """Leave to run, outside the sandbox, each plain command that starts with these words."""

    prefix: str

    def covers(self, wanted: "CommandGrant") -> bool:
        words = plain_words(self.prefix)
        return bool(words) and plain_words(wanted.prefix)[: len(words)] == words

    def __str__(self) -> str:
        return f"commands that start with `{self.prefix}`"


AnyGrant: TypeAlias = Grant | HostGrant | CommandGrant


class GrantsRecord(TypedDict):
    format: int
    harness: str
    project: str
    grants: list[Grant]
    hosts: NotRequired[list[HostGrant]]
    commands: NotRequired[list[CommandGrant]]


_LISTS: dict[type[AnyGrant], str] = {Grant: "grants", HostGrant: "hosts", CommandGrant: "commands"}


def is_covered(wanted: AnyGrant, grants: Iterable[AnyGrant]) -> bool:
    return any(type(grant) is type(wanted) and grant.covers(wanted) for grant in grants)  # type: ignore[arg-type]


def plain_words(command: str) -> list[str]:
    """None, if it has a pipe, a second command, a redirection, a variable or a pattern."""
    return shlex.split(command) if _PLAIN.fullmatch(command.strip()) else []


def denied_by(command: str, prefixes: Iterable[str]) -> str | None:
    """The prefix whose words some part of the command has, in order. So `git push` fits `git -C a push`."""

    def words(text: str) -> list[str]:
        return [word.rpartition("/")[2] or word for word in re.sub(r"['\"\\]", "", text).split()]

    parts = [words(part) for part in re.split(r"[;&|()`\n]", command.replace("\\\n", ""))]
    for prefix in filter(words, prefixes):
        for rest in map(iter, parts):
            if all(word in rest for word in words(prefix)):
                return prefix
    return None


def standing(harness: Path, project: Path) -> list[AnyGrant]:
    return stored_at(path_for(harness, project))


def stored_at(path: Path) -> list[AnyGrant]:
    record, found = _record(path), list[AnyGrant]()
    for kind, key in _LISTS.items():
        for item in _items(record, key):
            with suppress(msgspec.ValidationError):
                found.append(msgspec.convert(item, kind))
    return found


def listed(harness: Path, project: Path) -> list[AnyGrant]:
    """For a person, who should hear of a damaged record. To a run it only grants less."""
    found, record = stored_at(path := path_for(harness, project)), _record(path)
    stored = sum(len(_items(record, key)) for key in _LISTS.values())
    if path.exists() and not (isinstance(record.get("grants"), list) and stored == len(found)):
        raise UsageError(f"{path} is not a valid record of grants. Clear it: `harness approve --revoke`.")
    return found


def remember(harness: Path, project: Path, grant: AnyGrant) -> None:
    if grant not in standing(harness, project):
        record, key = _record(path_for(harness, project)), _LISTS[type(grant)]
        before = _items(record, "grants")
        record |= GrantsRecord(format=1, harness=str(harness), project=str(project), grants=before)
        record[key] = [*_items(record, key), vars(grant)]
        home.folder("grants")
        write_whole(path_for(harness, project), json.dumps(record, indent=2).encode())


def _items(record: dict[str, Json], key: str) -> list[Json]:
    return items if isinstance(items := record.get(key), list) else []


def revoke(harness: Path, project: Path) -> list[AnyGrant]:
    revoked = standing(harness, project)
    path_for(harness, project).unlink(missing_ok=True)
    return revoked


def path_for(harness: Path, project: Path) -> Path:
    return home.home() / "grants" / f"{home.key_of(harness)}-{home.key_of(project)}.json"


def _record(path: Path) -> dict[str, Json]:
    """A record that cannot be read grants nothing."""
    try:
        record = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    return record if isinstance(record, dict) and record.get("format") == 1 else {}
