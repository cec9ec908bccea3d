"""Prompts that a run is sent again and again. Each tick is a `message` whose sender is the heartbeat."""

from typing import Literal

from harness.trajectory.event import Event

Owner = Literal["agent", "user"]


class HeartbeatSet(Event, frozen=True, kw_only=True, tag="heartbeat_set"):
    """A heartbeat was made or changed. Its next tick is `seconds` from now."""

    id: str
    prompt: str
    seconds: float
    owner: Owner


class HeartbeatDeleted(Event, frozen=True, kw_only=True, tag="heartbeat_deleted"):
    id: str
