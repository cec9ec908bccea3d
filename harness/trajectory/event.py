"""What every event has: a number, a time and a type."""

import threading
import time
from datetime import UTC, datetime

import msgspec

from harness.base.conversation import Json

FORMAT = 1


class Event(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="type"):
    """The log sets `seq`, from 1, and `time`, which also orders the events of one family of runs."""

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


def to_json(event: Event) -> dict[str, Json]:
    data: dict[str, Json] = event.data if isinstance(event, Unknown) else msgspec.to_builtins(event)
    return data
