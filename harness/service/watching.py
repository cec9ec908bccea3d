"""Watching runs that other processes host. Only logs and locks are read, so no host needs to answer."""

import time
from collections.abc import Callable

from msgspec.structs import replace

from harness.base.errors import UsageError
from harness.runtime.request import RunResult, result_in
from harness.service.client import await_recovery
from harness.service.daemon import hosted
from harness.trajectory.event import Event
from harness.trajectory.events import ACTIVE
from harness.trajectory.log import Lock
from harness.trajectory.store import Follower, Store, Summary


def watch(store: Store, run: str, show: Callable[[str, Event], None]) -> RunResult:
    """Show every event, past and new, until the run is at rest."""
    start, follower = store.start(run), Follower(store, run)
    while True:
        if store.summary(start).status == "interrupted" and hosted.load(start.root):
            await_recovery()
        resting = store.summary(start).status not in ACTIVE
        for source, event in follower.poll():
            show(source, event)
        if resting:
            return result_in(store, run)
        time.sleep(0.05)


def family_of(store: Store, root: str) -> list[Summary]:
    """An open family, each parent before its children; or, if its host died, one that was cut off."""
    try:
        members = [store.summary(start) for start in store.family_starts(store.start(root))]
    except (UsageError, FileNotFoundError):
        return []  # It is just being made or removed.
    if Lock.held(store.folder / root):
        return [] if members[0].status == "stopped" else members
    if (record := hosted.load(root)) and members[0].status != "stopped":
        reason = record.problem or "The daemon died. It goes on when the daemon is back."
        return [replace(members[0], reason=reason), *members[1:]]
    if not record and (path := hosted.path_of(root)).exists() and members[0].status == "interrupted":
        reason = f"Use `harness resume`: {path} is damaged, or from a later version."
        return [replace(members[0], reason=reason), *members[1:]]
    return members if members[0].status == "interrupted" else []
