"""Refinements that harness.yaml asked for."""

from typing import Literal

from harness.trajectory.event import Event

Trigger = Literal["failed-check", "compaction", "turns"]


class AutoRefineStarted(Event, frozen=True, kw_only=True, tag="auto_refine"):
    """Logged first, so that a crash during the refinement does not repeat it."""

    trigger: Trigger
