"""What a refiner is told first: the runs that it reads, the harness as it is, and what was decided."""

import json
from collections.abc import Sequence

from harness.base.text import count, instructions, one_line
from harness.edits.edit import Edit
from harness.edits.evidence import evidence_of
from harness.edits.patches import added_text
from harness.edits.states import every_edit
from harness.edits.subject import Subject
from harness.entries.entry import Compiled, Entry
from harness.entries.repository import Repository, layer_named
from harness.entries.search import search
from harness.trajectory import events as ev
from harness.trajectory.event import Event

_ENTRIES, _DECIDED, _RUNS, _PLACES = 150, 40, 20, 12


def briefing(repository: Repository, compiled: Compiled, subject: Subject, small: bool = False) -> str:
    edits = every_edit(repository)[::-1]
    share = 10 if small else 1
    refused = [e for e in edits if e.turned_down]
    waiting = [e for e in edits if e.state == "pending"]
    sections = {
        "The runs in `context`": [] if small else _runs(subject),
        **{title: lines[:3] if small else lines for title, lines in subject.notes.items()},
        "The team's rules, which no edit may break": list(compiled.config.rules),
        "Layers": [instructions("layers")] if compiled.layers and not small else [],
        "The harness's entries": _index(repository, compiled, subject, _ENTRIES // share) or ["None yet."],
        "Edits that wait for review. Do not repeat them": [_line(e) for e in waiting[: _DECIDED // share]],
        "Edits that were turned down. Do not propose them again, in any words": [
            _turned_down(repository, edit) for edit in refused[: _DECIDED // share]
        ],
    }
    return "\n\n".join(
        "\n".join([f"{title}:", *(f"- {line}" for line in lines)])
        for title, lines in sections.items()
        if lines
    )


def _runs(subject: Subject) -> list[str]:
    lines = []
    for record in subject.records[:_RUNS]:
        events = record.events
        places: dict[str, Sequence[Event]] = {
            "the person speaks": [e for e in events if isinstance(e, ev.Message) and e.source == "user"],
            "cells fail": [e for e in events if isinstance(e, ev.CellFinished) and e.status != "ok"],
            "checks fail": [e for e in events if isinstance(e, ev.Checked) and not e.passed],
            "it is rated": [e for e in events if isinstance(e, ev.Rated)],
        }
        facts = [count(len(events), "event")]
        facts += [
            f"{what} at seq {_numbers([e.seq for e in found])}" for what, found in places.items() if found
        ]
        facts += [f"status {e.status}" for e in events if isinstance(e, ev.StatusChanged)][-1:]
        lines.append(f"{record.run}: {'; '.join(facts)}")
    rest = len(subject.records) - _RUNS
    return [*lines, f"And {rest:,} more."] if rest > 0 else lines


def _numbers(numbers: Sequence[int]) -> str:
    return ", ".join(map(str, numbers[:_PLACES])) + (", …" if len(numbers) > _PLACES else "")


def _index(repository: Repository, compiled: Compiled, subject: Subject, most: int) -> list[str]:
    projects = {record.project or subject.project for record in subject.records}
    entries = [entry for entry in compiled.entries if any(p.matches(entry.repos) for p in projects)]
    if len(entries) > most:
        said = (e.text for e in subject.records[0].events if isinstance(e, ev.Message) and e.source == "user")
        hits = search(repository, compiled, " ".join(said)[:4000], most)
        ranks = {hit.entry.path: rank for rank, hit in enumerate(hits)}
        entries.sort(key=lambda entry: ranks.get(entry.path, most))
    lines = [f"{e.kind} {e.name}{_marks(e)}: {one_line(e.description, 160)}" for e in entries[:most]]
    return [*lines, f"And {len(entries) - most:,} less relevant ones."] if len(entries) > most else lines


def _marks(entry: Entry) -> str:
    marks = ", ".join(filter(None, [entry.layer, "locked" if entry.locked else ""]))
    return marks and f" ({marks})"


def _line(edit: Edit) -> str:
    return f"{edit.header.action} {edit.header.entry} ({edit.header.summary})"


def _turned_down(repository: Repository, edit: Edit) -> str:
    patch = "" if edit.damaged else evidence_of(layer_named(repository, edit.layer), edit).header.patch
    # What the rules refused is withheld, or the refiner would be handed the very cheat.
    written = "" if edit.rejected_by == "the rules" else added_text(patch).rpartition("\n---\n")[2]
    wrote = f" It wrote {json.dumps(one_line(written, 300), ensure_ascii=False)}." if written.strip() else ""
    return (
        f"{_line(edit)}.{wrote} It was {edit.state}: {one_line(edit.verdict, 400) or 'no reason was given.'}"
    )
