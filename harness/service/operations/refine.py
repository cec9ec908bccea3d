"""Learning from a run."""

import asyncio
from pathlib import Path

from harness.runtime.request import RunRequest, RunResult
from harness.service.hosting import Service, operation
from harness.trajectory.store import Store


@operation
async def start_refine(service: Service, request: RunRequest, run: str, instructions: str = "") -> str:
    """The refiner's run, to follow like any other. If `run` is open here, it uses the edits."""
    from harness.improve.refine.refiner import start_refiner
    from harness.improve.refine.subject import subject_of

    subject = await asyncio.to_thread(subject_of, Store(Path(request.harness, "runs")), run)
    refiner = await start_refiner(service.host, request, subject, instructions)
    service.keep(refiner, 0.0)
    return refiner.id


@operation
async def refine(service: Service, request: RunRequest, run: str, instructions: str = "") -> RunResult:
    """As `start_refine`, but waits for the end."""
    refiner = service.live(await start_refine(service, request, run, instructions))
    await refiner.idle()
    return refiner.result()
