"""Entries whose date has passed, and entries that no run uses."""

import datetime
import itertools
import re
import time
from bisect import bisect_right
from dataclasses import dataclass
from pathlib import Path

from harness.improve.evals.cases import load_cases
from harness.improve.prune.findings import Finding, Stock
from harness.improve.uses import Use, uses_in
from harness.repo import trees
from harness.repo.entry import Entry
from harness.repo.names import python_name
from harness.repo.project import Project
from harness.runtime.durations import spelled
from harness.text import count
from harness.trajectory.event import moment
from harness.trajectory.store import Store

_DAY = 86_400


@dataclass(frozen=True)
class Patience:
    """What it takes to call an entry unused."""

    since: float = 90 * _DAY  # how far back runs are read
    min_age: float = 30 * _DAY
    min_runs: int = 20


def expired(stock: Stock) -> list[Finding]:
    today = datetime.date.today().isoformat()
    return [
        Finding(key, "expired", f"It expired on {entry.expires}.")
        for key, entry in stock.entries.items()
        if entry.expires and entry.expires < today and key not in stock.protected
    ]


def unused(stock: Stock, patience: Patience) -> tuple[list[Finding], str]:
    """The findings, and a sentence on what they rest on."""
    store, now = Store(stock.repository.runs), time.time()
    recent = itertools.takewhile(
        lambda s: store.path(s.run).stat().st_mtime >= now - patience.since, store.starts()
    )
    starts = [start for start in recent if start.purpose != "refine"]
    # An attempt at a case can show that an entry is used, and not that daily work does without it.
    work = sorted(
        (moment(s.time), s.project) for s in starts if not s.parent and s.purpose in ("task", "chat")
    )
    uses, named = uses_in(store, starts), _named(stock)
    chances: dict[tuple[str, ...], list[float]] = {}
    found, spared = [], 0
    for key, entry in stock.entries.items():
        if key in stock.protected or entry.kind == "prompt" or entry.pinned or _used(entry, uses.get(key)):
            continue
        if entry.repos not in chances:
            chances[entry.repos] = [at for at, name in work if Project(Path(), (), name).matches(entry.repos)]
        changed, times = stock.changed.get(key, now), chances[entry.repos]
        times = times[bisect_right(times, changed) :]
        if now - changed < patience.min_age or len(times) < patience.min_runs:
            spared += 1
        elif entry.kind == "memory" or python_name(entry.name) not in named:
            how = "shown it or read it" if entry.kind == "memory" else "seen to read or call it"
            runs = f"the {count(len(times), 'run')} that it applied to, {_day(times[0])} to {_day(times[-1])}"
            found.append(
                Finding(key, "unused", f"Of {runs}, none was {how}. Only one machine's logs were read.")
            )
    basis = (
        f"Use is judged from {count(len(work), 'run')} of the last {spelled(patience.since)} on this machine"
    )
    too_soon = (
        f" Spared, with no recorded use: {count(spared, 'entry', 'entries')} younger than "
        f"{spelled(patience.min_age)} or with fewer than {count(patience.min_runs, 'run')} to go by."
    )
    return found, f"{basis}; other people's are not seen.{too_soon if spared else ''}"


def _used(entry: Entry, use: Use | None) -> bool:
    """Every run is shown the index of skills and agents, so for them that says nothing."""
    return bool(use and (use.read or use.called or (entry.kind == "memory" and use.shown)))


def _named(stock: Stock) -> set[str]:
    """The skills and agents that an entry, a schedule or a case refers to, and would fail without."""
    repository, compiled = stock.repository, stock.compiled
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
