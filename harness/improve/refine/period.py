"""The runs of a period, as one subject."""

import dataclasses
import time
from collections import Counter

from harness.errors import UsageError
from harness.improve.refine.recurrences import recurrences
from harness.improve.refine.subject import Record, Subject, subject_of
from harness.runtime.durations import spelled
from harness.text import count
from harness.trajectory.events import Message
from harness.trajectory.store import Store

MOST_RUNS = 200
MOST_BYTES = 32 * 2**20
_LISTED = 25


def subject_since(store: Store, seconds: float) -> Subject:
    """The tasks and chats that were at work in that time, the latest first, as far as the limits allow."""
    taken, left_out = _read(store, time.time() - seconds)
    if not taken:
        why = f"; {left_out:,} could not be used" if left_out else ""
        raise UsageError(
            f"There is no task or chat of the last {spelled(seconds)}{why}. Try a longer --since."
        )
    found = recurrences([record for subject in taken for record in subject.records])
    # The first run is the one that an edit cites by default, and the only one that a small model reads.
    weight = Counter(root for each in found[:_LISTED] for root in each.places)
    latest = taken[0]
    taken.sort(key=lambda subject: -weight[subject.run])
    records: tuple[Record, ...] = tuple(record for subject in taken for record in subject.records)
    title = f"{count(len(taken), 'run')} of the last {spelled(seconds)}"
    limits = (
        f"past the limit of {MOST_RUNS} runs and {MOST_BYTES >> 20} MB, unreadable, or forked from a holdout"
    )
    return dataclasses.replace(
        taken[0],
        records=records,
        model=latest.model,
        title=title + (f" (and not {left_out:,} more: {limits})" if left_out else ""),
        focus="refine-period",
        notes={"What recurs, as RUN#SEQ": [*map(str, found[:_LISTED])] or ["Matching words found nothing."]},
    )


def _read(store: Store, cutoff: float) -> tuple[list[Subject], int]:
    taken: list[Subject] = []
    room, left_out = MOST_BYTES, 0
    for start in store.starts():
        if store.path(start.run).stat().st_mtime < cutoff:
            break
        if start.parent or start.purpose not in ("task", "chat"):
            continue
        try:
            size = sum(store.path(run).stat().st_size for run in store.family(start.run))
            if len(taken) < MOST_RUNS and size <= room:
                taken.append(_without_copied_events(subject_of(store, start.run)))
                room -= size
                continue
        except UsageError:
            pass  # It is counted, and `harness refine RUN` names the cause.
        left_out += 1
    return taken, left_out


def _without_copied_events(subject: Subject) -> Subject:
    """A fork begins with its source's events, which would all seem to recur."""
    first, *rest = subject.records
    notices = (e.seq for e in first.events if isinstance(e, Message) and e.sender == "fork")
    own = (first.events[0], *first.events[max(notices, default=1) :])
    return dataclasses.replace(subject, records=(dataclasses.replace(first, events=own), *rest))
