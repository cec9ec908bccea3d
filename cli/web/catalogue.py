"""Which runs there are, and what they ask for. A look costs what has changed, not what has piled up."""

import contextlib
import os
import threading
import time
from pathlib import Path
from typing import NamedTuple

import msgspec

from harness.base.conversation import Json, Usage
from harness.base.errors import UsageError
from harness.base.text import printable, spelled_out
from harness.cli.values import money
from harness.cli.web.lists import Page, Wanted, page_of
from harness.trajectory import events as ev
from harness.trajectory.descriptions import QUESTIONS, allowed_by
from harness.trajectory.store import Pending, Store, Summary, open_families, pending_approvals

_SWEEP_SECONDS = 30.0  # between looks at every run, which find what the quick signs miss
_SETTLED_NS = 50_000_000  # a folder changed again within one tick of its clock looks unchanged


class _Summed(NamedTuple):
    size: int  # of the log
    summary: Summary


class Catalogue:
    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.Lock()
        self._starts: dict[str, ev.RunStarted] = {}
        self._unread: set[str] = set()  # folders whose first event is not written yet, or is damaged
        self._roots: list[ev.RunStarted] = []  # newest first
        self._families: dict[str, list[str]] = {}
        self._summed: dict[str, _Summed] = {}
        self._asking: set[str] = set()
        self._listed: int | None = None  # when the folder had last changed
        self._swept = -_SWEEP_SECONDS

    def listed(self, wanted: Wanted) -> Page:
        self._refresh()
        roots = self._roots
        if wanted.q or wanted.kind:
            roots = [
                s for s in roots if wanted.kind in ("", s.purpose) and wanted.found_in(s.run, s.name, s.title)
            ]
            # What is named exactly comes first, so that Enter opens it.
            word = wanted.q.strip()
            roots.sort(
                key=lambda s: bool(word) and not (s.name == word or s.run.startswith((word, f"r-{word}")))
            )
        if wanted.state:
            roots = [start for start in roots if self._summary(start).status == wanted.state]
        return page_of(roots, wanted, self.heading)

    def resolve(self, reference: str) -> str:
        """An id, the beginning of one, or a name."""
        self._refresh()
        if reference in self._starts:
            return reference
        if reference.startswith("r-") and not any(
            run.startswith(reference) or (run in self._starts and self._starts[run].name == reference)
            for run in (*self._starts, *self._unread)
        ):
            raise UsageError(f"The log of {reference} is not on this machine.")
        return self._store.resolve(reference)

    def start(self, run: str) -> ev.RunStarted:
        return self._starts.get(run) or self._store.start(run)

    def heading(self, start: ev.RunStarted, own: Usage | None = None) -> dict[str, Json]:
        """`own` is what the run has used, which a log adds up only when the status changes."""
        summary = self._summary(start)
        usage = own if own and own.tokens > summary.usage.tokens else summary.usage
        return {
            **{
                key: getattr(summary, key)
                for key in ("run", "status", "parent", "purpose", "model", "started")
            },
            "name": printable(summary.name or ""),
            "title": printable(summary.title),
            "tokens": usage.tokens,
            "cost": None if usage.cost_usd is None else money(usage.cost_usd),
        }

    def approvals(self) -> list[Json]:
        swept = self._refresh(may_sweep=True)
        roots = [root for store, root in open_families() if store.folder == self._store.folder]
        among = self._asking.union(*(self._families.get(root, ()) for root in roots))
        waiting = pending_approvals(self._store, None if swept else among)
        self._asking = {each.run for each in waiting}
        return [self._card(each) for each in waiting]

    def _card(self, pending: Pending) -> Json:
        start, parent = self.start(pending.run), None
        with contextlib.suppress(UsageError):  # Its log was deleted.
            parent = self.heading(self.start(start.parent)) if start.parent else None
        return {
            **msgspec.structs.asdict(pending),
            "question": QUESTIONS[pending.kind],
            "allows": allowed_by(pending.kind, pending.subject),
            "subject": spelled_out(pending.subject),
            "reason": printable(pending.reason),
            "name": pending.name and printable(pending.name),
            "root": start.root,
            "title": printable(start.title),
            "parent": parent,
        }

    def _summary(self, start: ev.RunStarted) -> Summary:
        size, known = os.stat(self._store.path(start.run)).st_size, self._summed.get(start.run)  # noqa: PTH116
        # Whether a run works or was cut off depends on a lock, and not on its log alone.
        if not known or known.size != size or known.summary.status in (*ev.ACTIVE, "interrupted"):
            known = self._summed[start.run] = _Summed(size, self._store.summary(start))
        return known.summary

    def _refresh(self, may_sweep: bool = False) -> bool:
        """Whether it is time to look at every run."""
        with self._lock:
            if sweep := may_sweep and time.monotonic() - self._swept > _SWEEP_SECONDS:
                self._swept = time.monotonic()
            changed, gone = _changed(self._store.folder), set[str]()
            if sweep or changed is None or changed != self._listed:
                names = set(self._store.names())
                gone, self._unread = self._starts.keys() - names, names - self._starts.keys()
                self._listed = changed
            new = {run: start for run in self._unread if (start := self._first_event(run))}
            if new or gone:
                self._unread -= new.keys()
                self._index({run: start for run, start in (self._starts | new).items() if run not in gone})
            return sweep

    def _first_event(self, run: str) -> ev.RunStarted | None:
        try:  # The prompt is most of its size.
            return msgspec.structs.replace(self._store.start(run), system_prompt=(), shown=())
        except UsageError:
            return None

    def _index(self, starts: dict[str, ev.RunStarted]) -> None:
        families: dict[str, list[str]] = {}
        for run, start in starts.items():
            families.setdefault(start.root, []).append(run)
        roots = sorted((s for s in starts.values() if s.parent is None), key=lambda s: s.time, reverse=True)
        self._starts, self._families, self._roots = starts, families, roots


def _changed(folder: Path) -> int | None:
    """None if that cannot be relied on."""
    try:
        changed = folder.stat().st_mtime_ns
    except FileNotFoundError:
        return None
    return changed if time.time_ns() - changed > _SETTLED_NS else None
