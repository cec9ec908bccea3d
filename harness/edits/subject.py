"""What a refiner learns from: one run, the runs of a period, or another agent's log."""

import dataclasses
import json
import re
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from harness.base.durations import spelled
from harness.base.errors import UsageError
from harness.base.redaction import Redactor
from harness.base.run_settings import ModelSettings
from harness.base.text import count, one_line
from harness.edits.edit import Citation, cite_events, cite_run
from harness.entries.project import Project
from harness.entries.words import telling, words
from harness.trajectory import events as ev
from harness.trajectory.event import Event, to_json
from harness.trajectory.events import Message
from harness.trajectory.store import Store

_BULK = ("images", "native", "raw_usage")
What = Literal["failure", "correction", "procedure", "delegation"]
_ALIKE = 0.6  # the share of their terms that two events have in common
_GROUPS = 400  # of one kind; later events may join one, and start no more
_PLACES = 5
_CALL = re.compile(r"([A-Za-z_]\w*)\(")
_SHELL = re.compile(r"(?m)^\s*!(.*)|\A%%(?:ba)?sh\b([\s\S]*)")
_PLAIN = {"print", "len", "str", "int", "range", "list", "finish", "help", "rlm", "result"}
_VARYING = re.compile(r"\S*[/\d]\S*")
_COLOURLESS = {"error", "traceback", "exception"}
MOST_RUNS = 200
MOST_BYTES = 32 * 2**20
_LISTED = 25


@dataclass(frozen=True)
class RunLog:
    """One log. With no `store` it is another agent's, named by `origin`."""

    run: str
    events: Sequence[Event]
    store: Store | None = None
    origin: str | None = None
    project: Project | None = None  # by default the subject's


@dataclass(frozen=True)
class Subject:
    records: tuple[RunLog, ...]  # an edit cites the first unless it names another
    project: Project
    model: ModelSettings | None = None  # that the first record's run used last
    title: str = ""  # what to call several runs
    focus: str | None = None  # a further prompt for the refiner, from `instructions/`
    notes: Mapping[str, Sequence[str]] = field(default_factory=dict)  # further sections of its briefing
    reader: str | None = None  # the other agent that the lessons are for: claude or codex
    passed: Mapping[str, str] = field(default_factory=dict)  # for a failed attempt, one that passed its case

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
        cited = cite_run(record.store, record.run, span or (1, record.events[-1].seq))
        # A rating comes after the run, so the span of what went wrong would leave out the person's note.
        notes = [
            e for e in record.events if isinstance(e, ev.Rated) and e.note and e.seq > cited.events[-1].seq
        ]
        return dataclasses.replace(cited, events=(*cited.events, *notes[-1:]))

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
        check_not_holdout(store, run)
    projects = {run: _project(store.start(run)) for run in runs}
    members = {member: projects[run] for run in runs for member in store.family(run)}
    records = tuple(RunLog(run, tuple(store.events(run)), store, project=of) for run, of in members.items())
    models = [e.model for e in records[0].events if isinstance(e, ev.RunStarted | ev.RunResumed)]
    return Subject(records, projects[runs[0]], models[-1])


def _project(start: ev.RunStarted) -> Project:
    workspace = Path(start.workspace)
    return Project.at(workspace) if workspace.is_dir() else Project(workspace, (), start.project)


def check_not_holdout(store: Store, run: str) -> None:
    """Nor may its children or forks be learned from: they have seen the case too."""
    line = [run]
    for member in line:
        start = store.start(member)
        if start.at_holdout:
            raise UsageError(
                f"Run {run} has seen a holdout case, so learning from it would spoil the gate. "
                "Refine from a `train` case or an ordinary run."
            )
        above = (start.root, (start.forked_from or "").partition("#")[0])
        line += [other for other in above if other and other not in line and store.path(other).exists()]


@dataclass(frozen=True)
class Recurrence:
    what: What
    example: str
    terms: frozenset[str]
    places: dict[str, tuple[str, int]]  # for each root run, one run of its family and a seq

    def __str__(self) -> str:
        places = ", ".join(f"{run}#{seq}" for run, seq in list(self.places.values())[:_PLACES])
        return f"A {self.what} in {count(len(self.places), 'run')} ({places}): {one_line(self.example, 200)}"


def recurrences(records: Sequence[RunLog]) -> list[Recurrence]:
    """Those in the most runs first. Repeats inside one family of runs count once."""
    groups: dict[What, list[Recurrence]] = {}
    for record in records:
        start = record.events[0]
        root = start.root if isinstance(start, ev.RunStarted) else record.run
        for what, seq, text, terms in _happenings(record):
            known = groups.setdefault(what, [])
            alike = (g for g in known if len(g.terms & terms) >= _ALIKE * len(g.terms | terms))
            if group := next(alike, None):
                group.places.setdefault(root, (record.run, seq))
            elif terms and len(known) < _GROUPS:
                known.append(Recurrence(what, text, terms, {root: (record.run, seq)}))
    found = (group for known in groups.values() for group in known if len(group.places) > 1)
    return sorted(found, key=lambda group: -len(group.places))


def _happenings(record: RunLog) -> Iterator[tuple[What, int, str, frozenset[str]]]:
    start, cells = record.events[0], {}
    asked = isinstance(start, ev.RunStarted) and bool(start.forked_from)
    anonymous = isinstance(start, ev.RunStarted) and start.parent and not start.agent
    for event in record.events:
        match event:
            case ev.Message(source="user" | "agent") if not asked:
                asked = True
                if anonymous:
                    yield "delegation", event.seq, event.text, _terms(event.text)
            case ev.Message(source="user"):
                yield "correction", event.seq, event.text, _terms(event.text)
            case ev.CellStarted():
                cells[event.call] = event
            case ev.CellFinished(status="ok") if cell := cells.get(event.call):
                if len(steps := _steps(cell.code)) > 2:
                    yield "procedure", cell.seq, cell.code, steps
            case ev.CellFinished(status="error" | "timeout" | "died"):
                last = event.output.strip().rpartition("\n")[2] or event.status
                yield "failure", event.seq, last, _terms(last) - _COLOURLESS
            case ev.Checked(passed=False):
                yield "failure", event.seq, f"the check {event.command}", _terms(event.command)


def _terms(text: str) -> frozenset[str]:
    """Without paths and numbers, which differ each time."""
    return frozenset(telling(words(" ".join(w for w in text[:1000].split() if not _VARYING.fullmatch(w)))))


def _steps(code: str) -> frozenset[str]:
    """What it calls and runs, whatever its variables and values are."""
    shell = " ".join(line or script for line, script in _SHELL.findall(code[:4000]))
    return frozenset(_CALL.findall(code[:4000])) - _PLAIN | _terms(shell)


def subject_since(store: Store, seconds: float) -> Subject:
    """The tasks and chats that were at work in that time, the latest first, as far as the limits allow."""
    taken, left_out = _read(store, time.time() - seconds)
    if not taken:
        why = f"; {left_out:,} could not be used" if left_out else ""
        raise UsageError(
            f"There is no task or chat of the last {spelled(seconds)}{why}. Try a longer --since."
        )
    title = f"{count(len(taken), 'run')} of the last {spelled(seconds)}"
    limits = (
        f"past the limit of {MOST_RUNS} runs and {MOST_BYTES >> 20} MB, unreadable, or forked from a holdout"
    )
    title += f" (and not {left_out:,} more: {limits})" if left_out else ""
    return dataclasses.replace(with_recurrences(taken, taken[0]), title=title)


def with_recurrences(runs: list[Subject], whole: Subject) -> Subject:
    """`whole`, with the records of all these runs and a list of what recurs in them."""
    found = recurrences([record for subject in runs for record in subject.records])[:_LISTED]
    # The first run is the one that an edit cites by default, and the only one that a small model reads.
    weight = Counter(root for each in found for root in each.places)
    runs = sorted(runs, key=lambda subject: -weight[subject.run])
    return dataclasses.replace(
        whole,
        records=tuple(record for subject in runs for record in subject.records),
        project=runs[0].project,
        focus="refine-period",
        notes={"What recurs, as RUN#SEQ": [*map(str, found)] or ["Matching words found nothing."]},
    )


def _read(store: Store, cutoff: float) -> tuple[list[Subject], int]:
    taken: list[Subject] = []
    room, left_out = MOST_BYTES, 0
    for start in store.conversations():
        if store.path(start.run).stat().st_mtime < cutoff:
            break
        try:
            size = sum(store.path(run).stat().st_size for run in store.family(start.run))
            if len(taken) < MOST_RUNS and size <= room:
                taken.append(_without_copied_events(subject_of(store, start.run)))
                room -= size
                continue
        except UsageError:
            pass  # It is counted, and `harness refine RUN` names the cause.
        left_out += 1
    return taken, left_out


def _without_copied_events(subject: Subject) -> Subject:
    """A fork begins with its source's events, which would all seem to recur."""
    first, *rest = subject.records
    notices = (e.seq for e in first.events if isinstance(e, Message) and e.sender == "fork")
    own = (first.events[0], *first.events[max(notices, default=1) :])
    return dataclasses.replace(subject, records=(dataclasses.replace(first, events=own), *rest))
