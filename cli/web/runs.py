"""One run for the page. Its log is read once, as it grows, and then only the rows that are in view."""

import bisect
import contextlib
import functools
import hashlib
import itertools
import re
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from harness.base.conversation import Json, Usage
from harness.base.errors import HarnessError, UsageError
from harness.base.text import count, printable
from harness.cli.web.catalogue import Catalogue
from harness.cli.web.rows import Row, rows_of, unlogged
from harness.entries.repository import Repository
from harness.service import operations as ops
from harness.service.client import host_of
from harness.trajectory import events as ev
from harness.trajectory.descriptions import describe
from harness.trajectory.event import Event
from harness.trajectory.log import scan
from harness.trajectory.outputs import FOLDER, made_whole
from harness.trajectory.store import Store

_CHILDREN = 200  # the latest, in a run's heading; its events link to every one


@dataclass
class _Index:
    read: int = 0  # bytes
    offsets: list[int] = field(default_factory=list)  # of each row's event
    seqs: list[int] = field(default_factory=list)
    children: list[str] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    changes: int = 0  # the latest event that changed files


class Runs:
    def __init__(self, store: Store) -> None:
        self._store, self._lock, self.catalogue = store, threading.Lock(), Catalogue(store)
        self._kept: Callable[[str], _Index] = functools.lru_cache(maxsize=256)(lambda _: _Index())

    def about(self, run: str, at: int = 0) -> Json:
        """`at` comes back as the position of the row that shows this event, or the next."""
        live, index, children = self._unlogged(run), self._index(run), []
        for child in index.children[-_CHILDREN:]:
            with contextlib.suppress(
                UsageError, OSError
            ):  # It was deleted, or has not written its first event.
                children.append(self.catalogue.heading(self.catalogue.start(child)))
        return {
            **self.catalogue.heading(self.catalogue.start(run), index.usage),
            "children": children,
            "earlier_children": max(len(index.children) - _CHILDREN, 0),
            "total": len(index.offsets),
            "at": bisect.bisect_left(index.seqs, at),
            "live": live,
            # It differs whenever the run's files may. A child's changes are in its own log.
            "changes": index.changes + (index.read if index.children else 0),
        }

    def rows(self, run: str, start: int, end: int) -> list[Row]:
        above = min(start, 1)  # A row may depend on the one above it.
        if not (offsets := self._index(run).offsets[start - above : end]):
            return []
        return list(itertools.islice(rows_of(self._events(run, offsets[0])), above, len(offsets)))

    def find(self, run: str, query: str) -> list[int]:
        """The positions of the rows that hold the text. `#12` finds event 12."""
        if re.fullmatch(r"#\d{1,12}", query):
            seqs = self._index(run).seqs
            return [min(bisect.bisect_left(seqs, int(query[1:])), len(seqs) - 1)] if seqs else []
        described = filter(None, map(describe, self._events(run, 0)))
        texts = (f"{each.label}\n{each.subject}\n{each.text}\n{each.detail}" for each in described)
        return [position for position, text in enumerate(texts) if query.lower() in text.lower()]

    def output(self, run: str, name: str) -> Path:
        path = self._root_folder(run) / FOLDER / name
        if not path.is_file():
            raise UsageError("That output is no longer kept: newer ones have taken its room.")
        return path

    def _events(self, run: str, offset: int) -> Iterator[Event]:
        return made_whole((event for event, _ in scan(self._store.path(run), offset)), self._root_folder(run))

    def _root_folder(self, run: str) -> Path:
        return self._store.folder / self.catalogue.start(run).root

    def _unlogged(self, run: str) -> list[Row]:
        with contextlib.suppress(HarnessError):  # Its host has just ended, and the log says the rest.
            if (host := host_of(self._store, run)) and (now := host.call(ops.Glance(run))):
                return unlogged(now.partial, now.output)
        return []

    def _index(self, run: str) -> _Index:
        with self._lock:
            index = self._kept(run)
            for event, line in scan(self._store.path(run), index.read):
                if describe(event):
                    index.offsets.append(index.read)
                    index.seqs.append(event.seq)
                if isinstance(event, ev.ChildStarted) and event.child not in index.children:
                    index.children.append(event.child)
                elif isinstance(event, ev.Reply | ev.ModelCalled):
                    index.usage += event.usage
                elif isinstance(event, ev.WorkspaceChanged):
                    index.changes = event.seq
                index.read += len(line)
            return index


def changes(repository: Repository, run: str) -> str:
    from harness.service.undo import diff

    return printable(diff(repository, run))


def undo_plan(repository: Repository, run: str, to: int) -> dict[str, Json]:
    """What an undo would do. `plan` names just that, at this point of the run."""
    from harness.service.undo import undo

    would = msgspec.to_builtins(undo(repository, ops.Undo(run, to or None, dry_run=True)))
    changed = [e.seq for e in Store(repository.runs).events(run) if isinstance(e, ev.WorkspaceChanged)]
    what = [would[key] for key in ("to", "restored", "removed", "clashes")]
    return {**would, "plan": hashlib.sha256(ascii((what, changed)).encode()).hexdigest()[:16]}


def undo_as_planned(repository: Repository, run: str, to: int, plan: str) -> str:
    from harness.service.undo import undo

    if undo_plan(repository, run, to)["plan"] != plan:
        raise UsageError("The run or its files have changed since the page listed them. Look again.")
    done = undo(repository, ops.Undo(run, to or None))
    return f"Restored {count(len(done.restored), 'file')}, and removed {len(done.removed):,}."
