"""What a sharing command did, item by item."""

from dataclasses import dataclass, field
from typing import Literal

Outcome = Literal[
    "added", "renamed", "unchanged", "updated", "merged", "conflict", "removed", "written", "left out"
]


@dataclass(frozen=True)
class Item:
    outcome: Outcome
    origin: str
    kind: str = ""
    name: str = ""
    notes: tuple[str, ...] = ()
    diff: str = ""  # what changed upstream
    conflict: str = ""  # the lines that both sides changed


@dataclass(frozen=True)
class Report:
    items: list[Item]
    commit: str | None = None
    untrusted: list[str] = field(default_factory=list)  # what now waits for `harness trust`
    warnings: list[str] = field(default_factory=list)


def left_out(origin: str, cause: str) -> Item:
    return Item("left out", origin, notes=(cause,))
