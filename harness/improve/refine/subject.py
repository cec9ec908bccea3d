"""What a refiner learns from: any number of logs, ours or another agent's turned into our events."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.errors import UsageError
from harness.improve.edits.citation import Citation, cite_events, cite_run
from harness.repo.project import Project
from harness.settings import ModelSettings
from harness.trajectory import events as ev
from harness.trajectory.event import Event, to_json
from harness.trajectory.redaction import Redactor
from harness.trajectory.store import Store

HOLDOUT = "holdout:"
_BULK = ("images", "native", "raw_usage")


@dataclass(frozen=True)
class Record:
    """One log. With no `store` it is another agent's, named by `origin`."""

    run: str
    events: Sequence[Event]
    store: Store | None = None
    origin: str | None = None
    project: Project | None = None  # by default the subject's


@dataclass(frozen=True)
class Subject:
    records: tuple[Record, ...]  # an edit cites the first unless it names another
    project: Project
    model: ModelSettings | None = None  # that the first record's run used last
    title: str = ""  # what to call several runs
    focus: str | None = None  # a further prompt for the refiner, from `instructions/`
    notes: Mapping[str, Sequence[str]] = field(default_factory=dict)  # further sections of its briefing

    @property
    def run(self) -> str:
        return self.records[0].run

    def project_of(self, run: str | None) -> Project:
        return next((each.project for each in self.records if each.run == run), None) or self.project

    def cite(self, run: str | None, span: tuple[int, int] | None) -> Citation:
        record = next((each for each in self.records if each.run == (run or self.run)), None)
        if record is None:
            raise UsageError(
                f"{run!r} is not a run in `context`. Give the `run` of the events that you cite."
            )
        if record.store is None:
            return cite_events(record.run, record.events, span, record.origin)
        # A live run's log has grown since the refiner was given it.
        return cite_run(record.store, record.run, span or (1, record.events[-1].seq))

    def write(self, path: Path, redactor: Redactor) -> None:
        """As the refiner's `context`: an event to a line, each with its `run`."""
        with path.open("w", encoding="utf-8", errors="replace") as file:
            for record in self.records:
                for event in record.events:
                    data = {key: value for key, value in to_json(event).items() if key not in _BULK}
                    line = json.dumps(redactor.json({"run": record.run, **data}), ensure_ascii=False)
                    # `splitlines` would break a line at these.
                    for mark in "\x85\u2028\u2029":
                        line = line.replace(mark, f"\\u{ord(mark):04x}")
                    file.write(line + "\n")


def subject_of(store: Store, *runs: str) -> Subject:
    """These runs of ours, each with its descendants."""
    for run in runs:
        _check_not_holdout(store, run)
    projects = {run: _project(store.start(run)) for run in runs}
    members = {member: projects[run] for run in runs for member in store.family(run)}
    records = tuple(Record(run, tuple(store.events(run)), store, project=of) for run, of in members.items())
    models = [e.model for e in records[0].events if isinstance(e, ev.RunStarted | ev.RunResumed)]
    return Subject(records, projects[runs[0]], models[-1])


def _project(start: ev.RunStarted) -> Project:
    workspace = Path(start.workspace)
    return Project.at(workspace) if workspace.is_dir() else Project(workspace, (), start.project)


def _check_not_holdout(store: Store, run: str) -> None:
    """Nor may its children or forks be learned from: they have seen the case too."""
    line = [run]
    for member in line:
        start = store.start(member)
        if start.purpose == "eval" and (start.name or "").startswith(HOLDOUT):
            raise UsageError(
                f"Run {run} has seen a holdout case, so learning from it would spoil the gate. "
                "Refine from a `train` case or an ordinary run."
            )
        above = (start.root, (start.forked_from or "").partition("#")[0])
        line += [other for other in above if other and other not in line and store.path(other).exists()]
