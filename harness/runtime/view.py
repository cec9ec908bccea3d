"""The harness as a family of runs sees it: what is on disk just now, under its own pending edits."""

import asyncio
from collections.abc import Mapping
from typing import TypeAlias

from harness.entries import trees
from harness.entries.compile import compile_tree
from harness.entries.entry import Compiled, Entry
from harness.entries.exports import export_skills
from harness.entries.project import Project, applies
from harness.entries.repository import Repository
from harness.kernel.interface import Bindings

Changes: TypeAlias = Mapping[str, tuple[str, str] | None]  # path -> (mode, blob), or None to delete


class View:
    def __init__(self, repository: Repository, project: Project, root: str, compiled: Compiled) -> None:
        self._repository, self._project, self._root = repository, project, root
        self.base = compiled.tree  # without the edits
        self.compiled = compiled
        self.edits: dict[str, Changes] = {}
        self.applied: set[tuple[str, tuple[str, str] | None]] = set()  # what any edit has ever put in
        self._bindings: dict[tuple[str, str | None], Bindings] = {}
        self._lock = asyncio.Lock()

    async def rebase(self, tree: str) -> None:
        """Follow the disk."""
        self.base = tree
        await self._rebuild()

    async def apply(self, edit: str, changes: Changes) -> None:
        """Every run of the family uses the edit from its next turn."""
        self.edits[edit] = changes
        self.applied.update(changes.items())
        await self._rebuild()

    async def withdraw(self, edit: str) -> None:
        if self.edits.pop(edit, None) is not None:
            await self._rebuild()

    async def bindings(self, tree: str, agent: str | None) -> Bindings:
        if (tree, agent) not in self._bindings:
            made = await asyncio.to_thread(bindings_of, self._repository, tree, self._project, agent)
            self._bindings[tree, agent] = made
        return self._bindings[tree, agent]

    async def _rebuild(self) -> None:
        async with self._lock:
            changes = {path: blob for edit in self.edits.values() for path, blob in edit.items()}
            self.compiled = await asyncio.to_thread(self._compile, self.base, changes)
            self._bindings.clear()

    def _compile(self, base: str, changes: Changes) -> Compiled:
        tree = trees.overlay(self._repository, base, changes) if changes else base
        if tree != self.compiled.tree:
            trees.hold(self._repository, self._root, tree)
        return compile_tree(self._repository, tree)


def bindings_of(repository: Repository, tree: str, project: Project, agent: str | None) -> Bindings:
    """The kernel names that a harness tree compiles to, for one agent in one project."""
    import datetime

    compiled = compile_tree(repository, tree)
    spec = compiled.find("agent", agent) if agent else None
    allowed_skills = spec.skills if spec else None
    today = datetime.date.today()

    def usable(kind: str) -> list[Entry]:
        return [e for e in compiled.entries if e.kind == kind and applies(e, project, agent, today)]

    folders = export_skills(repository, compiled)
    return Bindings(
        skills={
            skill.name: (str(folders[skill.name]), skill.description)
            for skill in usable("skill")
            if allowed_skills is None or skill.name in allowed_skills
        },
        agents={entry.name: entry.description for entry in usable("agent")},
        mcp=tuple(name for name in compiled.config.mcp if spec is None or name in (spec.mcp or ())),
    )
