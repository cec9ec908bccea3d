"""What pruning finds, the entries that it may act on, and those that have expired or that no run uses."""

import datetime
import re
import time
from bisect import bisect_right
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from harness.base.durations import spelled
from harness.base.text import count
from harness.edits.edit import NO_VERDICT
from harness.edits.states import all_edits
from harness.edits.usage import Counts, Use, runs_with, shared_counts, uses_in
from harness.entries import trees
from harness.entries.cases import load_cases
from harness.entries.compile import compile_tree
from harness.entries.entry import Compiled, Entry
from harness.entries.lock import added_entries
from harness.entries.names import python_name, root_of
from harness.entries.project import Project
from harness.entries.repository import Repository
from harness.git.history import log
from harness.proof.statistics import Comparison
from harness.trajectory.event import moment

Cause = Literal["expired", "unused", "duplicate", "contradiction", "harmful"]
FOLLOW = "Agents follow "  # what a deletion expects, before the entry that stays
_DAY = 86_400


@dataclass(frozen=True)
class Removal:
    entry: str  # kind/name
    cause: Cause
    reason: str
    other: str | None = None  # the entry that stays
    held: str = ""  # why no deletion is proposed
    ablation: Comparison | None = None  # the harness without it, against the harness with it
    model: str | None = None  # the judge on whose word it rests


@dataclass(frozen=True)
class Inventory:
    """A harness as it is on disk."""

    repository: Repository
    compiled: Compiled
    entries: Mapping[str, Entry]  # by kind/name, without those that have a pending edit
    changed: Mapping[str, float]  # when each last changed on this branch; absent if it is uncommitted
    protected: Collection[str]  # locked, added, kept by a person, or relied on by a deletion
    decided: Collection[frozenset[str]]  # pairs that a person chose to keep both of


def key_of(entry: Entry) -> str:
    return f"{entry.kind}/{entry.name}"


def inventory_of(repository: Repository) -> Inventory:
    compiled, edits = compile_tree(repository, trees.snapshot(repository)), all_edits(repository)
    pending = {edit.header.entry for edit in edits if edit.state == "pending"}
    entries = {
        key: entry for entry in compiled.entries if (key := key_of(entry)) not in pending and not entry.guide
    }
    deletions = [e for e in edits if e.header.action == "delete" and e.rejected_by != NO_VERDICT]
    refused = [edit.header for edit in deletions if edit.state in ("rejected", "reverted")]
    decided = {frozenset((header.entry, header.expect.removeprefix(FOLLOW))) for header in refused}
    protected = {header.entry for header in refused}
    protected |= {edit.header.expect.removeprefix(FOLLOW) for edit in deletions if edit.state == "pending"}
    protected |= {f"{kind}/{name}" for kind, name in added_entries(repository, compiled.tree)}
    protected |= {key for key, entry in entries.items() if entry.locked}
    times = _last_changes(repository)
    changed = {key: times[root] for key, entry in entries.items() if (root := root_of(entry.path)) in times}
    return Inventory(repository, compiled, entries, changed, protected, decided)


def _last_changes(repository: Repository) -> dict[str, float]:
    if repository.head() is None:
        return {}
    folders = repository.entry_paths
    times: dict[str, float] = {}
    for commit in log(repository.git, ["HEAD"], folders, files=True, first_parent=True):
        when = datetime.datetime.fromisoformat(commit.committed).timestamp()
        for path in (repository.inner(name) for name in commit.files):
            times.setdefault(root_of(path), when)
    return times


@dataclass(frozen=True)
class Thresholds:
    """What it takes to call an entry unused."""

    since: float = 90 * _DAY  # how far back runs are read
    min_age: float = 30 * _DAY
    min_runs: int = 20


def expired(inventory: Inventory) -> list[Removal]:
    today = datetime.date.today().isoformat()
    return [
        Removal(key, "expired", f"It expired on {entry.expires}.")
        for key, entry in inventory.entries.items()
        if entry.expires and entry.expires < today and key not in inventory.protected
    ]


def unused(inventory: Inventory, thresholds: Thresholds) -> tuple[list[Removal], str]:
    """The findings, and a sentence on what they rest on."""
    repository, now = inventory.repository, time.time()
    recent = [each for each in runs_with(repository, thresholds.since) if not each[1].kind.refiner]
    # An attempt at a case can show that an entry is used, and not that daily work does without it.
    work = sorted((moment(s.time), s.project) for _, s in recent if not s.parent and s.kind.own_work)
    uses, named, shared = uses_in(recent), _named(inventory), shared_counts(repository)
    whose = "Nor do teammates' counts have it." if shared.people else "Only one machine's logs were read."
    chances: dict[tuple[str, ...], list[float]] = {}
    found, spared = [], 0
    for key, entry in inventory.entries.items():
        if (
            key in inventory.protected
            or entry.kind == "prompt"
            or entry.pinned
            or entry.in_place  # Other agents use it, and their logs are not read.
            or _used(entry, uses.get(key))
            or _used(entry, shared.entries.get(key))
        ):
            continue
        if entry.repos not in chances:
            chances[entry.repos] = [at for at, name in work if Project(Path(), (), name).matches(entry.repos)]
        changed, times = inventory.changed.get(key, now), chances[entry.repos]
        times = times[bisect_right(times, changed) :]
        if now - changed < thresholds.min_age or len(times) < thresholds.min_runs:
            spared += 1
        elif entry.kind == "memory" or python_name(entry.name) not in named:
            how = "shown it or read it" if entry.kind == "memory" else "seen to read or call it"
            runs = f"the {count(len(times), 'run')} that it applied to, {_day(times[0])} to {_day(times[-1])}"
            found.append(Removal(key, "unused", f"Of {runs}, none was {how}. {whose}"))
    period = spelled(thresholds.since)
    basis = f"Use is judged from {count(len(work), 'run')} of the last {period} on this machine"
    too_soon = (
        f" Spared, with no recorded use: {count(spared, 'entry', 'entries')} younger than "
        f"{spelled(thresholds.min_age)} or with fewer than {count(thresholds.min_runs, 'run')} to go by."
    )
    others = (
        f", and {count(shared.runs, 'run')} counted by {count(shared.people, 'teammate')}"
        if shared.people
        else "; other people's are not seen"
    )
    return found, f"{basis}{others}.{too_soon if spared else ''}"


def _used(entry: Entry, use: Use | Counts | None) -> bool:
    """Every run is shown the index of skills and agents, so for them that says nothing."""
    return bool(use and (use.read or use.called or (entry.kind == "memory" and use.shown)))


def _named(inventory: Inventory) -> set[str]:
    """The skills and agents that an entry, a schedule or a case refers to, and would fail without."""
    repository, compiled = inventory.repository, inventory.compiled
    code = (oid for path, (_, oid) in trees.files(repository, compiled.tree).items() if path.endswith(".py"))
    scripts = [(data or b"").decode(errors="replace") for data in repository.git.blobs(code)]
    names = [schedule.agent for schedule in compiled.config.schedules.values()]
    names += [case.agent for case in load_cases(repository).cases]
    mention = re.compile(r"""\b(?:skills|agents)(?:\.|\[["'])([\w-]+)""")
    names += [name for script in scripts for name in mention.findall(script)]
    for entry in compiled.entries:
        others = (
            name for name in mention.findall(entry.body) if python_name(name) != python_name(entry.name)
        )
        names += [*others, *(entry.skills or ()), *entry.agents]
    return {python_name(name) for name in names if name}


def _day(when: float) -> str:
    return datetime.date.fromtimestamp(when).isoformat()
