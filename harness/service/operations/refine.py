"""Learning from a run, from the runs of a period, or from another agent's log."""

import asyncio
import os
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING

from harness.base.errors import UsageError
from harness.entries.project import Project
from harness.runtime.request import RunRequest, RunResult
from harness.service.hosting import Service, operation
from harness.trajectory.events import RunStarted
from harness.trajectory.store import Store

if TYPE_CHECKING:
    from harness.edits.subject import Subject
    from harness.features.other_agents import ForeignLog


@operation
async def start_refine(service: Service, request: RunRequest, run: str, instructions: str = "") -> str:
    """The refiner's run, to follow like any other. If `run` is open here, it uses the edits."""
    from harness.edits.refiner import start_refiner
    from harness.edits.subject import subject_of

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


@operation
async def start_refine_since(
    service: Service, request: RunRequest, seconds: float, instructions: str = ""
) -> str:
    """As `start_refine`."""
    from harness.edits.refiner import start_refiner
    from harness.edits.subject import subject_since

    subject = await asyncio.to_thread(subject_since, Store(Path(request.harness, "runs")), seconds)
    refiner = await start_refiner(service.host, request, subject, instructions)
    refiner.remark(f"Reading {subject.title}.")
    service.keep(refiner, 0.0)
    return refiner.id


@dataclass(frozen=True)
class Source:
    agent: str
    id: str
    sha256: str
    events: int
    skipped: dict[str, int]


@dataclass(frozen=True)
class Started:
    refiner: str
    source: Source


@operation
async def start_refine_from(
    service: Service, request: RunRequest, log: str, instructions: str = ""
) -> Started:
    """As `start_refine`. `log` is an absolute path."""
    from harness.edits.refiner import start_refiner
    from harness.features.other_agents import read_foreign

    read = await asyncio.to_thread(read_foreign, Path(log))
    subject = await asyncio.to_thread(_subject, read, request)
    refiner = await start_refiner(service.host, request, subject, instructions)
    service.keep(refiner, 0.0)
    return Started(refiner.id, Source(read.agent, read.id, read.sha256, len(read.events), read.skipped))


def _subject(log: "ForeignLog", request: RunRequest) -> "Subject":
    """Anyone may have written the log, so it does not choose the model."""
    from harness.edits.subject import HOLDOUT, Record, Subject, subject_of

    store, start = Store(Path(request.harness, "runs")), log.events[0]
    assert isinstance(start, RunStarted)
    if log.id in store.ids():
        subject_of(store, log.id)  # It refuses a run that has seen a holdout case.
    elif start.purpose == "eval" and (start.parent or (start.name or "").startswith(HOLDOUT)):
        raise UsageError(
            f"Run {log.id} may have seen a holdout case, so learning from it would spoil the gate. "
            "Refine from a `train` case or an ordinary run."
        )
    return Subject((Record(log.id, log.events, origin=log.agent),), _project(start, Path(request.workspace)))


def _project(start: RunStarted, current: Path) -> Project:
    """That of the folder which the log names. Of another machine's folder, only the name is known."""
    folder = Path(start.workspace)
    if folder.is_absolute() and os.path.isdir(folder):  # noqa: PTH112 (it never raises)
        return Project.at(folder)
    here, name = Project.at(current), start.project or PureWindowsPath(start.workspace).name  # either slash
    if not name or here.matches([name]) or name == current.name:
        return here
    return Project(Path(os.devnull), (), "").known_as(name)
