"""Learning from a log that is in no store of ours."""

import asyncio
import os
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING

from harness.errors import UsageError
from harness.repo.project import Project
from harness.runtime.request import RunRequest
from harness.service.hosting import Service, operation
from harness.trajectory.events import RunStarted
from harness.trajectory.store import Store

if TYPE_CHECKING:
    from harness.improve.refine.subject import Subject
    from harness.trajectory.foreign import ForeignLog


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
    from harness.improve.refine.refiner import start_refiner
    from harness.trajectory.foreign import read_foreign

    read = await asyncio.to_thread(read_foreign, Path(log))
    subject = await asyncio.to_thread(_subject, read, request)
    refiner = await start_refiner(service.host, request, subject, instructions)
    service.keep(refiner, 0.0)
    return Started(refiner.id, Source(read.agent, read.id, read.sha256, len(read.events), read.skipped))


def _subject(log: "ForeignLog", request: RunRequest) -> "Subject":
    """Anyone may have written the log, so it does not choose the model."""
    from harness.improve.refine.subject import HOLDOUT, Record, Subject, subject_of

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
