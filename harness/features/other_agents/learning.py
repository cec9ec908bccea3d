"""Another agent's log as the subject of a refiner."""

import os
from pathlib import Path, PureWindowsPath

from harness.base.errors import UsageError
from harness.edits.subject import RunLog, Subject, subject_of
from harness.entries.project import Project
from harness.features.other_agents import ForeignLog, read_foreign
from harness.trajectory.events import RunStarted
from harness.trajectory.store import Store


def read_subject(path: Path, store: Store, workspace: Path) -> tuple[ForeignLog, Subject]:
    """Anyone may have written the log, so it does not choose the model."""
    log = read_foreign(path)
    start = log.events[0]
    assert isinstance(start, RunStarted)
    if log.id in store.ids():
        subject_of(store, log.id)  # It refuses a run that has seen a holdout case.
    elif start.at_holdout or (start.kind.attempt and start.parent):
        raise UsageError(
            f"Run {log.id} may have seen a holdout case, so learning from it would spoil the gate. "
            "Refine from a `train` case or an ordinary run."
        )
    return log, Subject((RunLog(log.id, log.events, origin=log.agent),), _project(start, workspace))


def _project(start: RunStarted, current: Path) -> Project:
    """That of the folder which the log names. Of another machine's folder, only the name is known."""
    folder = Path(start.workspace)
    if folder.is_absolute() and os.path.isdir(folder):  # noqa: PTH112 (it never raises)
        return Project.at(folder)
    here, name = Project.at(current), start.project or PureWindowsPath(start.workspace).name  # either slash
    if not name or here.matches([name]) or name == current.name:
        return here
    return Project(Path(os.devnull), (), "").known_as(name)
