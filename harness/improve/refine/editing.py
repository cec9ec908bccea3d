"""A refiner's edits. It works in an empty folder, so each edit takes its project from the cited run."""

import asyncio
import dataclasses
import json
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from harness.improve.edits.adoption import Outcome
from harness.improve.edits.citation import Citation
from harness.improve.edits.edit import Draft
from harness.improve.edits.live import LiveEdits
from harness.improve.edits.states import all_edits
from harness.improve.refine.assignment import Desk
from harness.repo.documents import Unreadable, load_yaml
from harness.trajectory.events import EditMade

if TYPE_CHECKING:
    from harness.runtime.run import Run
    from harness.runtime.tree import Tree

_NO_CASES = {"fixtures", "contexts", "hidden", "recordings"}


class RefinerEdits(LiveEdits):
    def __init__(self, tree: "Tree") -> None:
        super().__init__(tree)
        self._turn = asyncio.Lock()

    def install(self) -> None:
        """Take the place of the tree's `LiveEdits`."""
        self._tree.share(LiveEdits, self)

    async def account_for(self, run: "Run") -> None:
        """Count the edits made under an earlier host, which may have died between a commit and its event."""
        known = await asyncio.to_thread(all_edits, self._tree.repository)
        own = [edit for edit in known if edit.header.refiner in self._tree.runs]
        logged = {edit.id for each in self._tree.runs.values() for edit in each.state.edits}
        for edit in (edit for edit in own if edit.id not in logged):
            did = edit.header
            made = EditMade(
                id=edit.id,
                commit=edit.commit,
                branch=edit.branch,
                action=did.action,
                kind=did.kind,
                name=did.name,
                state=edit.state,
            )
            run.record(made, durable=True)
        self._made = sum(edit.state != "rejected" for edit in own)

    async def make(self, run: "Run", draft: Draft, cite: Callable[[], Citation]) -> Outcome:
        citation, assignment = await asyncio.to_thread(cite), self._tree.shared(Desk).assignment
        async with self._turn:
            usual = self.project
            self.project = assignment.subject.project_of(citation.run) if assignment else usual
            cases = {path: _with_project(path, text, self.project.name) for path, text in draft.evals.items()}
            try:
                return await self.carry_out(run, dataclasses.replace(draft, evals=cases), citation)
            finally:
                self.project = usual

    async def carry_out(self, run: "Run", draft: Draft, citation: Citation) -> Outcome:
        return await super().make(run, draft, lambda: citation)


def _with_project(path: str, text: str, project: str) -> str:
    """Without it, a case that is run from elsewhere would not be shown the lesson that it tests."""
    if not path.lower().endswith((".yaml", ".yml")) or _NO_CASES.intersection(path.split("/")):
        return text
    case = _read(text)
    if not isinstance(case, dict) or "task" not in case or case.get("project"):
        return text
    wanted = {**case, "project": project}
    appended = re.sub(r"\s*\Z", "\n", text, count=1) + f"project: {json.dumps(project, ensure_ascii=False)}\n"
    fits = "project" not in case and _read(appended) == wanted
    return appended if fits else json.dumps(wanted, indent=2, ensure_ascii=False, default=str) + "\n"


def _read(text: str) -> object:
    try:
        return load_yaml(text).value
    except Unreadable:
        return None
