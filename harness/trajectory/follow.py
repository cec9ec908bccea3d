"""Reading a tree's logs as they grow. A viewer needs nothing from the host, so a slow one slows nobody."""

import os
from collections.abc import Iterator

from harness.trajectory.event import Event
from harness.trajectory.events import ChildStarted
from harness.trajectory.log import backwards, scan
from harness.trajectory.store import Store


class Follower:
    def __init__(self, store: Store, run: str, after: int = 0) -> None:
        """With `after`, it leaves out that event of the run and all before it, without reading them."""
        self._store = store
        self._offsets = _offsets_after(store, run, after) if after else {run: 0}
        self._paths = {member: str(store.path(member)) for member in self._offsets}

    def poll(self) -> list[tuple[str, Event]]:
        """The events of the run and its descendants since the last call, with their run, oldest first."""
        runs, found = list(self._offsets), []
        for run in runs:
            for event in self._news(run):
                found.append((run, event))
                if isinstance(event, ChildStarted) and event.child not in self._offsets:
                    self._offsets[event.child], self._paths[event.child] = (
                        0,
                        str(self._store.path(event.child)),
                    )
                    runs.append(event.child)
        return sorted(found, key=lambda pair: pair[1].time) if len(runs) > 1 else found

    def _news(self, run: str) -> Iterator[Event]:
        try:
            if os.stat(self._paths[run]).st_size <= self._offsets[run]:  # noqa: PTH116 (5x faster than a Path)
                return
        except FileNotFoundError:
            return
        for event, line in scan(self._store.path(run), self._offsets[run]):
            self._offsets[run] += len(line)
            yield event


def _offsets_after(store: Store, run: str, seq: int) -> dict[str, int]:
    since, offset = next(((e.time, end) for e, end in backwards(store.path(run)) if e.seq <= seq), ("", 0))
    return {run: offset} | {
        member: next((end for event, end in backwards(store.path(member)) if event.time <= since), 0)
        for member in store.family(run)[1:]
    }
