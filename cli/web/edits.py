"""The queue of edits, and one edit, as the page reads them."""

import hashlib
import threading
from dataclasses import dataclass, field

from harness.base.conversation import Json
from harness.base.text import printable
from harness.cli import edits as view
from harness.cli.web.lists import Page, Wanted, page_of
from harness.cli.web.rows import rows_of
from harness.edits.adoption import FOR_A_PERSON
from harness.edits.decisions import stacked_on
from harness.edits.edit import Edit
from harness.edits.requests import offered, unshared
from harness.edits.reviewing import conflicts, review_of
from harness.edits.states import every_edit, find_edit, stamp
from harness.entries.repository import Repository, layer_named, layers_of
from harness.proof.gate import outdated, recorded


@dataclass(frozen=True)
class _Known:
    stamp: str
    layers: dict[str, Repository]
    edits: list[Edit]  # oldest first
    obstacles: dict[str, str] = field(default_factory=dict)  # of those that have been listed; "" for none


class Queue:
    """It asks Git for the edits again only when one of their refs has moved."""

    def __init__(self, repository: Repository) -> None:
        self._repository, self._lock = repository, threading.Lock()
        self._known: _Known | None = None

    def pulse(self) -> dict[str, Json]:
        known = self._now()
        pending = sum(edit.state == "pending" for edit in known.edits)
        return {"stamp": known.stamp, "pending": pending, "layers": list(self._repository.layers)}

    def listed(self, wanted: Wanted, layer: str, as_queue: bool) -> Page:
        """Oldest first. In a queue, the decided come after the pending, and newest first."""
        known = self._now()
        edits = [edit for edit in known.edits if layer in ("", edit.layer) and _fits(edit, wanted)]
        if as_queue:
            pending = [edit for edit in edits if edit.state == "pending"]
            edits = [*pending, *(edit for edit in reversed(edits) if edit.state != "pending")]
        unchecked = [edit for edit in edits[wanted.start : wanted.end] if edit.id not in known.obstacles]
        for name, repository in known.layers.items():
            if new := [edit for edit in unchecked if edit.layer == name]:
                known.obstacles.update({edit.id: "" for edit in new} | conflicts(repository, new))
        return page_of(
            edits,
            wanted,
            lambda e: {**_brief(known.layers[e.layer], e), "obstacle": known.obstacles.get(e.id)},
        )

    def locate(self, reference: str) -> tuple[Repository, Edit]:
        """The edit, and the harness that it changes."""
        edit = find_edit(self._now().edits, reference)
        return layer_named(self._repository, edit.layer), edit

    def under_review(self, reference: str) -> Json:
        known = self._now()
        edits, edit = known.edits, find_edit(known.edits, reference)
        repository = known.layers[edit.layer]
        header, review = edit.header, review_of(repository, edit)
        need = header.needs_person
        return {
            **_brief(repository, edit),
            "diff": printable(review.diff),
            "rows": list(rows_of(review.events)),
            # A log's first event is never kept, and says nothing of what happened.
            "left_out": max(header.left_out - (header.span is not None and header.span[0] == 1), 0),
            "problems": [printable(problem) for problem in review.problems],
            "obstacle": not review.applies,
            "under": next((_named(other) for other in edits if other.id == header.follows), None),
            "stacked": [_named(other) for other in stacked_on(edit, edits) if edit.state == "pending"],
            "caution": need and f"{FOR_A_PERSON.get(need, need)}.".replace("it ", "It ", 1),
            "unshared": unshared(repository, edit),
            "run_is_here": (header.run or "").startswith("r-")
            and (self._repository.runs / str(header.run)).is_dir(),
            "by_request": view.config_of(repository).adopt.get(header.kind) == "pr",
            "gate": _gate(repository, edit),
        }

    def _now(self) -> _Known:
        layers = {str(each.layer): each for each in layers_of(self._repository)}
        now = hashlib.sha256(str([stamp(each) for each in layers.values()]).encode()).hexdigest()[:16]
        with self._lock:
            if not self._known or self._known.stamp != now:
                self._known = _Known(now, layers, every_edit(self._repository))
            return self._known


def _fits(edit: Edit, wanted: Wanted) -> bool:
    header = edit.header
    return (
        wanted.state in ("", edit.state)
        and wanted.kind in ("", header.kind)
        and (
            not wanted.q
            or wanted.found_in(edit.id, header.entry, header.summary, header.reason, edit.verdict)
        )
    )


def _named(edit: Edit) -> Json:
    return {"id": edit.id, "title": printable(edit.header.summary)}


def _brief(repository: Repository, edit: Edit) -> dict[str, Json]:
    row = {key: printable(v) if isinstance(v, str) else v for key, v in view.as_row(edit).items()}
    return {
        **row,
        "layer": edit.layer,
        "layers": list(repository.layers),
        "request": offered(repository, edit.id),
    }


def _gate(repository: Repository, edit: Edit) -> Json:
    if (report := recorded(repository, edit.id)) is None:
        return None
    levels = [
        {
            "name": name,
            "status": level.status,
            "summary": printable(level.summary),
            "findings": [
                {"severity": each.severity, "text": printable(str(each))} for each in level.findings
            ],
        }
        for name, level in report.levels.named()
    ]
    return {
        "passed": report.passed,
        "head": report.head,
        "outdated": outdated(repository, edit, report),
        "levels": levels,
    }
