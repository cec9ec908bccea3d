"""Rating a run, whether or not a host has it open."""

import contextlib
import time
from typing import Literal

from harness.base.text import encodable
from harness.service.client import HostAbsent, host_of
from harness.trajectory.events import Rated
from harness.trajectory.log import RunBusy
from harness.trajectory.rating import append_rating
from harness.trajectory.store import Store

_PATIENCE = 10.0  # seconds for a host that is just opening or closing the run


def rate(store: Store, run: str, rating: Literal["good", "bad"], note: str = "") -> None:
    """The latest rating is the one that counts."""
    deadline, note = time.monotonic() + _PATIENCE, encodable(note)
    while True:
        with contextlib.suppress(HostAbsent):
            if (host := host_of(store, run)) and host.call("rate", run=run, rating=rating, note=note):
                return None
        try:
            return append_rating(store, run, Rated(rating=rating, note=note))
        except RunBusy:
            if time.monotonic() > deadline:
                raise
