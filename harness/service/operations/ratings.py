"""A person's rating of a run that this host has open."""

from typing import Literal

from harness.service.hosting import Service, operation
from harness.trajectory.events import Rated


@operation
async def rate(service: Service, run: str, rating: Literal["good", "bad"], note: str = "") -> bool:
    """False if the run is no longer here. The model is not told, and an idle run stays idle."""
    live = service.host.find(run)
    if live is None or live.tree.closing:
        return False
    live.record(Rated(rating=rating, note=note), durable=True)
    return True
