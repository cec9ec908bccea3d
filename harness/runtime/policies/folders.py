"""A folder's own instructions, and the rules for certain paths, arrive when the agent first works there."""

import asyncio
import os
import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from harness.entries import guides
from harness.entries.project import Project
from harness.entries.prompt import guide_room
from harness.runtime.policies.checkpoints import Workspace, project_changes
from harness.runtime.policy import Policy
from harness.runtime.run import Run
from harness.trajectory.event import Event
from harness.trajectory.events import CellStarted, Compacted, Message, Reply, WorkspaceChanged

_WORD = re.compile(r"[\w.@+/-]+")
_MOST = 200  # new words or changed files of one turn
_FOREIGN = frozenset({"node_modules", ".venv", "venv", "site-packages", "vendor", ".git", ".harness"})


class FolderGuides(Policy):
    """The agent works on a path that its code names, and on a file that it changed."""

    observes = (CellStarted, WorkspaceChanged, Compacted)

    def __init__(self, run: Run, project: Project, workspace: Workspace) -> None:
        self.run, self._project, self._workspace = run, project, workspace
        self._words: dict[str, None] = {}
        self._changes: list[WorkspaceChanged] = []
        self._tried: set[Path] = set()
        self._warned: set[str] = set()

    def observe(self, event: Event) -> None:
        if isinstance(event, CellStarted):
            self._words |= dict.fromkeys(_WORD.findall(event.code))
        elif isinstance(event, WorkspaceChanged) and not event.undo:
            self._changes.append(event)
        elif isinstance(event, Compacted):
            self._tried.clear()

    async def after_turn(self, reply: Reply) -> None:
        run, words, changes = self.run, self._words, self._changes
        self._words, self._changes = {}, []
        top = str(run.workspace)
        named = self._new(os.path.join(top, word) for word in islice(words, 5 * _MOST))  # noqa: PTH118
        if not (named or changes):
            return
        found = await asyncio.to_thread(self._guides, named, changes)
        for guide in (guide for guide in found if guide.unreviewed and guide.name not in self._warned):
            self._warned.add(guide.name)
            run.remark(guide.warning, warning=True)
        if fresh := [guide for guide in found if guide.text and f"guide/{guide.name}" not in run.state.shown]:
            text = guides.render(fresh, guide_room(run.state.model.context_window or 0))
            shown = tuple(f"guide/{guide.name}" for guide in fresh)
            said = f"The project's instructions for the files that you are working on:\n\n{text}"
            run.post(Message(source="runner", sender="harness", text=said, mode="notice", shown=shown))

    def _guides(self, named: list[Path], changes: list[WorkspaceChanged]) -> list[guides.Guide]:
        root, in_git = self._workspace.extent()
        changed = (root / change.path for change in project_changes(root, in_git, changes))
        if not (paths := [*named, *self._new(changed)]):
            return []
        standing = {guide.name for guide in guides.find_guides(self._project, self.run.workspace)}
        found = guides.find_guides(self._project, self.run.workspace, paths)
        return [guide for guide in found if guide.name not in standing]

    def _new(self, paths: Iterable[Path | str]) -> list[Path]:
        """Those that no earlier turn worked on. An installed package's instructions are not the project's."""
        there = (Path(path).resolve() for path in paths if os.access(path, os.F_OK))
        inside = (path for path in there if self._project.root in path.parents and path not in self._tried)
        own = (path for path in inside if _FOREIGN.isdisjoint(path.relative_to(self._project.root).parts))
        self._tried.update(found := list(islice(own, _MOST)))
        return found
