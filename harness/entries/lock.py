"""`harness.lock`: where the entries that were added or imported came from.

It is YAML with one record to a line, sorted and set apart by blank lines, so that Git merges changes to
different records. Where two branches insert at one place, keeping both lines is always right.
"""

import json
from dataclasses import dataclass, field, fields
from typing import Literal, Required, TypedDict

import msgspec

from harness.base.conversation import Json
from harness.base.errors import UsageError
from harness.base.run_settings import Kind
from harness.base.source import upgrade_advice
from harness.entries.documents import Unreadable, load_yaml, read_text
from harness.entries.repository import Repository

LOCK = "harness.lock"
FORMAT = 1
_MEND = "Mend it, or restore it with Git."


@dataclass(frozen=True)
class Pin:
    kind: Kind | Literal["case"]
    name: str  # in this harness
    url: str  # for an import, an opaque id of the folder
    origin: str  # its file in the source, from `path`
    hash: str  # of the files as they were taken, before any local change
    commit: str = ""
    ref: str = ""  # what `update` follows; empty for the default branch
    path: str = ""
    evidence: tuple[str, ...] = ()  # files of the source, at `commit`
    serves: tuple[str, ...] = ()  # a case's entries, as "kind/name"
    # The files and folders that a case names, from evals/: each one's place here, by its place in the source.
    fixtures: dict[str, str] = field(default_factory=dict)
    unknown: dict[str, Json] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return f"{self.kind}/{self.name}"


@dataclass(frozen=True)
class Lock:
    added: tuple[Pin, ...] = ()
    imported: tuple[Pin, ...] = ()  # these are the harness's own; the record makes a second import safe
    unknown: dict[str, Json] = field(default_factory=dict)


class LockFile(TypedDict, total=False):
    format: Required[int]
    added: list[Pin] | None
    imported: list[Pin] | None


_KEYS = [item.name for item in fields(Pin) if item.name != "unknown"]


def added_entries(repository: Repository, tree: str) -> set[tuple[Kind, str]]:
    """The entries of a harness tree that `harness add` brought in."""
    return {(pin.kind, pin.name) for pin in lock_at(repository, tree).added if pin.kind != "case"}


def lock_at(repository: Repository, tree: str) -> Lock:
    return read_lock(repository.git.blobs([f"{tree}:{LOCK}"])[0] or b"")


def read_lock(data: bytes) -> Lock:
    try:
        return parse_lock(data)
    except Unreadable as error:
        raise UsageError(f"{LOCK}, line {error.line or 1}: {error}") from error


def parse_lock(data: bytes) -> Lock:
    document = load_yaml(read_text(data)) if data else None
    if document is None or document.value is None:
        return Lock()
    given = document.value
    if not isinstance(given, dict) or not str(given.get("format")).isdigit():
        raise Unreadable(1, f"The file has no `format: {FORMAT}`.", _MEND)
    if str(given["format"]) != str(FORMAT):
        cause = f"The file is in format {given['format']}, and this version reads format {FORMAT}."
        raise Unreadable(document.line(("format",)), cause, f"{upgrade_advice()}.")

    def section(name: str) -> tuple[Pin, ...]:
        records = given.get(name) or []
        if not isinstance(records, list):
            raise Unreadable(document.line((name,)), f"`{name}` is not a list.", _MEND)
        pins = [_pin(record, document.line((name, n))) for n, record in enumerate(records)]
        return tuple({pin.label: pin for pin in pins}.values())

    unknown = {key: value for key, value in given.items() if key not in LockFile.__annotations__}
    return Lock(section("added"), section("imported"), unknown)


def write_lock(lock: Lock) -> bytes:
    lines = ["# Written by `harness add`, `update`, `remove` and `import`.", f"format: {FORMAT}"]
    lines += [f"{_json(key)}: {_json(value)}" for key, value in lock.unknown.items()]
    for name, pins in (("added", lock.added), ("imported", lock.imported)):
        lines += ["", f"{name}:"]
        for pin in sorted(pins, key=lambda pin: (pin.url, pin.label)):
            record = {key: value for key in _KEYS if (value := getattr(pin, key))}
            lines += ["", f"- {_json(record | pin.unknown)}"]
    return "\n".join([*lines, ""]).encode()


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _pin(record: Json, line: int | None) -> Pin:
    if isinstance(record, dict):
        unknown = {key: value for key, value in record.items() if key not in _KEYS}
        record = record | {"unknown": unknown}
    try:
        pin = msgspec.convert(record, Pin)
    except msgspec.ValidationError as error:
        raise Unreadable(line, f"{error}.", _MEND) from error
    parts = [part for place in pin.fixtures.values() for part in place.split("/")]
    if ("/" in pin.name and pin.kind != "case") or {"", ".", ".."} & {*pin.name.split("/"), *parts}:
        raise Unreadable(line, "The record names a path outside its folder.", _MEND)
    return pin
