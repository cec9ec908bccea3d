"""How this clone's runs fared, and which version of an entry each one saw."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from harness.trajectory import events as ev
from harness.trajectory.event import Event
from harness.trajectory.log import backwards
from harness.trajectory.store import Store

AnyEvent = TypeVar("AnyEvent", bound=Event)


@dataclass(frozen=True)
class Outcome:
    """Of a task or a chat, with its subagents."""

    run: str
    trees: tuple[str, ...]  # the harness trees from which it was shown the entry
    passed: bool | None  # the last result of each of its checks; None if it had none
    rating: str | None
    note: str


@dataclass(frozen=True)
class Tally:
    runs: int
    passed: int
    failed: int
    good: int
    bad: int


def tally(outcomes: Iterable[Outcome]) -> Tally:
    found = list(outcomes)
    checks, ratings = [each.passed for each in found], [each.rating for each in found]
    return Tally(
        len(found), checks.count(True), checks.count(False), ratings.count("good"), ratings.count("bad")
    )


def outcomes(store: Store, entry: str) -> list[Outcome]:
    """Latest first. `entry` is kind/name."""
    families: dict[str, list[ev.RunStarted]] = {}
    for start in store.starts():
        if start.purpose in ("task", "chat"):
            families.setdefault(start.root, []).append(start)
    found = []
    for root, members in families.items():
        members.sort(key=lambda start: start.depth)
        trees = tuple(tree for start in members for tree in _shown_from(store.path(start.run), start, entry))
        checks: dict[str, bool] = {}
        for check in _latest_first(store.path(members[0].run), ev.Checked):
            checks.setdefault(check.command, check.passed)
        rated = next((r for start in members for r in _latest_first(store.path(start.run), ev.Rated)), None)
        passed = all(checks.values()) if checks else None
        found.append(
            Outcome(root, trees, passed, rated.rating if rated else None, rated.note if rated else "")
        )
    return found


def _shown_from(path: Path, start: ev.RunStarted, entry: str) -> Iterator[str]:
    if entry in start.shown:
        yield start.tree
    for event, _ in backwards(path, entry.encode() if entry.isascii() else b'"shown"'):
        if isinstance(event, ev.Message) and entry in event.shown:
            changes = _latest_first(path, ev.HarnessChanged)
            yield next((change.tree for change in changes if change.seq < event.seq), start.tree)


def _latest_first(path: Path, kind: type[AnyEvent]) -> Iterator[AnyEvent]:
    found = backwards(path, f'"{kind.__struct_config__.tag}"'.encode())
    return (event for event, _ in found if isinstance(event, kind))
