"""Which entries past runs were shown, read and called. It is a fold over their logs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from harness.trajectory import events as ev
from harness.trajectory.log import backwards
from harness.trajectory.store import Store
from harness.trajectory.use_events import SkillsUsed

How = Literal["shown", "read", "called"]
_MARKS = (b'"shown"', b'"harness.read"', b'"skills_used"')  # lines with none of these are never parsed


@dataclass(frozen=True)
class Use:
    """The runs that did each. A subagent counts as its root."""

    shown: set[str] = field(default_factory=set)
    read: set[str] = field(default_factory=set)
    called: set[str] = field(default_factory=set)


def uses_in(store: Store, starts: Iterable[ev.RunStarted]) -> dict[str, Use]:
    """By `kind/name`. An entry that none of these runs met is absent."""
    found: dict[str, Use] = {}
    for start in starts:
        for how, entry in _of_run(store, start):
            if entry not in found:
                found[entry] = Use()
            getattr(found[entry], how).add(start.root)
    return found


def _of_run(store: Store, start: ev.RunStarted) -> Iterator[tuple[How, str]]:
    if start.agent:
        yield "called", f"agent/{start.agent}"
    for event in (event for mark in _MARKS for event, _ in backwards(store.path(start.run), mark)):
        match event:
            case ev.RunStarted() | ev.Message():
                yield from (("shown", entry) for entry in event.shown)
            case ev.HostCalled(name="harness.read"):
                yield "read", f"{event.args.get('kind')}/{event.args.get('name')}"
            case SkillsUsed():
                yield from (("read", f"skill/{name}") for name in event.read)
                yield from (("called", f"skill/{name}") for name in event.called)
