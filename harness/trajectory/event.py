"""What every event has, and how one becomes a line of JSON and back."""

import json
import threading
import time
from datetime import UTC, datetime
from functools import cache
from typing import Any

import msgspec

from harness.base.conversation import Json
from harness.base.text import encodable

FORMAT = 1


class Event(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="type"):
    """The log sets `seq`, from 1, and `time`, which also orders the events of one tree of runs."""

    seq: int = 0
    time: str = ""

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)


class Unknown(Event, frozen=True, kw_only=True, tag="unknown"):
    """An event of a type that a later version wrote."""

    data: dict[str, Json]

    @property
    def type(self) -> str:
        return str(self.data["type"])


class _Clock:
    """UTC to the microsecond, never giving the same time twice or stepping back."""

    def __init__(self) -> None:
        self._last = 0
        self._lock = threading.Lock()

    def __call__(self) -> str:
        with self._lock:
            self._last = micros = max(self._last + 1, time.time_ns() // 1000)
        seconds, fraction = divmod(micros, 1_000_000)
        return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{fraction:06d}Z"


now = _Clock()


def moment(stamp: str) -> float:
    """Seconds since the epoch."""
    parsed = datetime.fromisoformat(stamp)
    return (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp()


@cache
def event_types() -> dict[str, type[Event]]:
    """Every type that a module of this package named `*events` defines."""
    import importlib
    import pkgutil

    from harness import trajectory

    for module in pkgutil.iter_modules(trajectory.__path__):
        if module.name.endswith("events"):
            importlib.import_module(f"{trajectory.__name__}.{module.name}")
    return {str(kind.__struct_config__.tag): kind for kind in Event.__subclasses__() if kind is not Unknown}


@cache
def _decoder() -> "msgspec.json.Decoder[Any]":
    import functools
    import operator

    return msgspec.json.Decoder(functools.reduce(operator.or_, event_types().values()))


def to_json(event: Event) -> dict[str, Json]:
    data: dict[str, Json] = event.data if isinstance(event, Unknown) else msgspec.to_builtins(event)
    return data


def from_json(data: Json) -> Event:
    """Raises ValueError, saying what is wrong with it."""
    if not isinstance(data, dict) or not isinstance(data.get("type"), str):
        raise ValueError("it is not an object with a `type`")
    try:
        if kind := event_types().get(data["type"]):
            return msgspec.convert(data, kind)
        known = {"seq": data.get("seq", 0), "time": data.get("time", ""), "data": data}
        return msgspec.convert(known, Unknown)
    except msgspec.ValidationError as error:
        raise ValueError(f"it is not a valid `{data['type']}` event: {error}") from error


def encode(event: Event) -> bytes:
    """One line, with its newline."""
    try:
        return msgspec.json.encode(event.data if isinstance(event, Unknown) else event) + b"\n"
    except UnicodeEncodeError:
        return encodable(json.dumps(to_json(event), ensure_ascii=False)).encode() + b"\n"


def decode(line: bytes) -> Event:
    """Raises ValueError, saying what is wrong with it."""
    try:
        event: Event = _decoder().decode(line)
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError):
        try:
            data = json.loads(line.decode("utf-8-sig"))
        except (ValueError, RecursionError) as error:
            raise ValueError(f"it is not JSON in UTF-8 ({error})") from error
        return from_json(data)
    return event


def schema() -> dict[str, Json]:
    """The JSON Schema of one line, as published in `schemas/event.json`."""
    kinds = dict(sorted(event_types().items()))
    references, definitions = msgspec.json.schema_components(list(kinds.values()))
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"One line of a trajectory, format {FORMAT}. Readers keep other types and keys.",
        "type": "object",
        "required": ["type", "seq", "time"],
        "allOf": [
            {"if": {"properties": {"type": {"const": tag}}}, "then": reference}
            for tag, reference in zip(kinds, references, strict=True)
        ],
        "$defs": definitions,
    }
