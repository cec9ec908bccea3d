"""Learning from all the runs of a period."""

import asyncio
from pathlib import Path

from harness.runtime.request import RunRequest
from harness.service.hosting import Service, operation
from harness.trajectory.store import Store


@operation
async def start_refine_since(
    service: Service, request: RunRequest, seconds: float, instructions: str = ""
) -> str:
    """As `start_refine`."""
    from harness.improve.refine.period import subject_since
    from harness.improve.refine.refiner import start_refiner

    subject = await asyncio.to_thread(subject_since, Store(Path(request.harness, "runs")), seconds)
    refiner = await start_refiner(service.host, request, subject, instructions)
    refiner.remark(f"Reading {subject.title}.")
    service.keep(refiner, 0.0)
    return refiner.id
