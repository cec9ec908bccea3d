"""What happened in several runs. These are pointers for a refiner, who reads the events and decides."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from harness.improve.refine.subject import Record
from harness.repo.words import telling, words
from harness.text import count, one_line
from harness.trajectory import events as ev

What = Literal["failure", "correction", "procedure", "delegation"]
_ALIKE = 0.6  # the share of their terms that two events have in common
_GROUPS = 400  # of one kind; later events may join one, and start no more
_PLACES = 5
_CALL = re.compile(r"([A-Za-z_]\w*)\(")
_SHELL = re.compile(r"(?m)^\s*!(.*)|\A%%(?:ba)?sh\b([\s\S]*)")
_PLAIN = {"print", "len", "str", "int", "range", "list", "finish", "help", "rlm", "result"}
_VARYING = re.compile(r"\S*[/\d]\S*")
_COLOURLESS = {"error", "traceback", "exception"}


@dataclass(frozen=True)
class Recurrence:
    what: What
    example: str
    terms: frozenset[str]
    places: dict[str, tuple[str, int]]  # for each root run, one run of its tree and a seq

    def __str__(self) -> str:
        places = ", ".join(f"{run}#{seq}" for run, seq in list(self.places.values())[:_PLACES])
        return f"A {self.what} in {count(len(self.places), 'run')} ({places}): {one_line(self.example, 200)}"


def recurrences(records: Sequence[Record]) -> list[Recurrence]:
    """Those in the most runs first. Repeats inside one tree of runs count once."""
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


def _happenings(record: Record) -> Iterator[tuple[What, int, str, frozenset[str]]]:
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
