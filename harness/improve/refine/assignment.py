"""What makes a tree of runs a refinement."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING

from harness.improve.edits.citation import Citation
from harness.improve.refine.subject import Subject

if TYPE_CHECKING:
    from harness.runtime.tree import Tree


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


class Desk:
    """`tree.shared(Desk)`. It is empty unless the tree was started to refine."""

    def __init__(self, tree: "Tree") -> None:
        self.assignment: Assignment | None = None
