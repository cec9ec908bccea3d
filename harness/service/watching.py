"""Watching a run that some other process hosts. It reads only the logs, so it costs the host nothing."""

import time
from collections.abc import Callable

from harness.runtime.request import RunResult, result_in
from harness.service.daemon import hosted, reach
from harness.trajectory.event import Event
from harness.trajectory.events import ACTIVE
from harness.trajectory.follow import Follower
from harness.trajectory.store import Store


def watch(store: Store, run: str, show: Callable[[str, Event], None]) -> RunResult:
    """Show every event, past and new, until the run is at rest."""
    start, follower = store.start(run), Follower(store, run)
    while True:
        if store.summary(start).status == "interrupted" and hosted.load(start.root):
            reach.await_recovery()
        resting = store.summary(start).status not in ACTIVE
        for source, event in follower.poll():
            show(source, event)
        if resting:
            return result_in(store, run)
        time.sleep(0.05)
