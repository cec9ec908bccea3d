"""What makes a tree of runs a refinement."""

import dataclasses
import json
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from harness.errors import UsageError
from harness.improve.edits.citation import Citation
from harness.improve.refine.subject import Subject
from harness.repo.storage import write_whole
from harness.runtime.context import OWN_COPY
from harness.trajectory.event import Event, from_json
from harness.trajectory.store import Store

if TYPE_CHECKING:
    from harness.runtime.tree import Tree

SAVED = "assignment.json"  # in the refiner's folder, for as long as another host may have to take it up


@dataclasses.dataclass(frozen=True)
class Assignment:
    subject: Subject
    instructions: str
    by_person: bool  # whose words the instructions are
    small: bool
    scratch: Path

    def cite(self, refiner: str, run: str | None, span: tuple[int, int] | None) -> Citation:
        said = self.instructions if self.by_person else ""
        return dataclasses.replace(self.subject.cite(run, span), refiner=refiner, instructions=said)

    def save(self, folder: Path) -> None:
        """Without the subject's events, which the refiner's `context` holds."""
        records = tuple(dataclasses.replace(record, events=()) for record in self.subject.records)
        bare = dataclasses.replace(self, subject=dataclasses.replace(self.subject, records=records))
        write_whole(folder / SAVED, json.dumps(msgspec.to_builtins(bare, enc_hook=str)).encode())

    @classmethod
    def load(cls, folder: Path) -> "Assignment":
        events: dict[str, list[Event]] = defaultdict(list)
        try:
            saved = json.loads((folder / SAVED).read_bytes())
            bare = msgspec.convert(saved, cls, dec_hook=lambda kind, text: kind(text))
            for data in map(json.loads, (folder / OWN_COPY).read_bytes().splitlines()):
                events[data["run"]].append(from_json(data))
        except (OSError, ValueError, msgspec.ValidationError) as error:
            raise UsageError(
                f"The refinement in {folder} cannot go on: {error}. Start another with `harness refine`."
            ) from error
        records = tuple(
            dataclasses.replace(
                record, events=events[record.run], store=record.store and Store(folder.parent)
            )
            for record in bare.subject.records
        )
        return dataclasses.replace(bare, subject=dataclasses.replace(bare.subject, records=records))


class Desk:
    """`tree.shared(Desk)`. It is empty unless the tree was started to refine."""

    def __init__(self, tree: "Tree") -> None:
        self.assignment: Assignment | None = None
