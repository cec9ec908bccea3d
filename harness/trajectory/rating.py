"""A person's rating of a run that no host has open."""

import contextlib
import os

from harness.trajectory.events import Rated
from harness.trajectory.log import Lock, Log
from harness.trajectory.store import Store


def append_rating(store: Store, run: str, rated: Rated) -> None:
    """Raises `RunBusy` if a host has the run open."""
    path = store.path(run)
    lock = Lock(store.folder / store.start(run).root)
    try:
        before = path.stat()
        with contextlib.closing(Log(path)) as log:
            for _ in log.load():
                pass
            log.append(rated)
            log.sync()
        # `last` goes by this time, and rating an old run must not make it the latest.
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    finally:
        lock.release()
