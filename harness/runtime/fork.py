"""A new run that begins with a copy of another's conversation."""

import shutil
from collections.abc import Iterable, Iterator

import msgspec

from harness.conversation import Usage
from harness.errors import UsageError
from harness.ids import new_id
from harness.runtime.context import OWN_COPY
from harness.runtime.kernels import SNAPSHOT
from harness.trajectory import events as ev
from harness.trajectory import outputs
from harness.trajectory.event import Event
from harness.trajectory.log import Log
from harness.trajectory.store import Store

_CONVERSATION = (ev.Message, ev.Delivered, ev.Reply, ev.CellStarted, ev.CellFinished, ev.Compacted)


def fork(store: Store, source: str, at: int | None = None, name: str | None = None) -> str:
    """Copy the events up to number `at`. Only a fork from the end can take the variables along."""
    start, events = store.start(source), list(store.events(source))
    if at is not None and not 1 <= at <= len(events):
        raise UsageError(f"Run {source} has events 1 to {len(events)}. `harness show {source}` numbers them.")
    taken, run = events[:at], new_id("r")
    folder, origin = store.make(run), store.folder / source
    resumed = _last(taken, ev.RunResumed) or start
    assert isinstance(resumed, ev.RunResumed | ev.RunStarted)
    log = Log(store.path(run))
    own = {"run": run, "root": run, "parent": None, "depth": 0, "name": name}
    log.append(
        msgspec.structs.replace(
            start, **own, model=resumed.model, terms=resumed.terms, forked_from=f"{source}#{len(taken)}"
        )
    )
    if (origin / OWN_COPY).exists():
        shutil.copyfile(origin / OWN_COPY, folder / OWN_COPY)
    if (kept := store.folder / start.root / outputs.FOLDER).exists():
        shutil.copytree(kept, folder / outputs.FOLDER)
    for event in _renumbered(taken):
        log.append(event)
    parked, cell = _last(events, ev.KernelParked), _last(events, ev.CellFinished)
    whole = (
        parked and cell and cell.seq <= len(taken) and parked.seq > cell.seq and (origin / SNAPSHOT).exists()
    )
    if whole and parked:
        shutil.copyfile(origin / SNAPSHOT, folder / SNAPSHOT)
        log.append(parked)
    variables = "Your variables came along." if whole else "Only the history was copied: the kernel is new."
    text = f"This run is a fork. {variables} Files are as they are now, and earlier subagents are not yours."
    log.append(ev.Message(source="runner", sender="fork", text=text, mode="notice"))
    log.append(ev.StatusChanged(status="interrupted", reason=f"Forked from {source}."))
    log.close()
    return run


def _last(events: list[Event], kind: type[Event]) -> Event | None:
    return next((event for event in reversed(events) if isinstance(event, kind)), None)


def _renumbered(events: Iterable[Event]) -> Iterator[Event]:
    numbers: dict[int, int] = {}
    for number, event in enumerate((event for event in events if isinstance(event, _CONVERSATION)), 2):
        numbers[event.seq] = number
        if isinstance(event, ev.Delivered):
            yield ev.Delivered(messages=tuple(numbers[message] for message in event.messages))
        elif isinstance(event, ev.Reply):  # The source paid for it.
            yield msgspec.structs.replace(event, usage=Usage(), raw_usage={}, seconds=0.0)
        else:
            yield event
