"""The harness as a family of runs sees it: what is on disk just now, under its own pending edits."""

import asyncio
from collections.abc import Mapping
from typing import TYPE_CHECKING, TypeAlias

from harness.base.layer import Trees
from harness.entries import trees
from harness.entries.entry import Compiled, Entry
from harness.entries.exports import export_skills
from harness.entries.layers import compile_layers, trees_of
from harness.entries.project import Project, applies
from harness.entries.repository import Repository
from harness.kernel.interface import Bindings

if TYPE_CHECKING:  # A replay needs no model.
    from harness.runtime.setup import Setup

Changes: TypeAlias = Mapping[str, tuple[str, str] | None]  # path -> (mode, blob), or None to delete


class View:
    def __init__(self, setup: "Setup", root: str, compiled: Compiled) -> None:
        self._repository, self._project, self._root = setup.repository, setup.project, root
        self.bases = {layer: part.tree for layer, part in setup.parts.items()}  # without the edits
        self.compiled = compiled
        self.edits: dict[str, Changes] = {}
        self.applied: set[tuple[str, tuple[str, str] | None]] = set()  # what any edit has ever put in
        self._edited: dict[str, Repository] = {}  # the layer of each edit
        self._shown = dict(self.bases)  # with the edits
        self._bindings: dict[tuple[Trees, str | None], Bindings] = {}
        self._lock = asyncio.Lock()

    def without_edits(self) -> Compiled:
        return compile_layers(self._repository, trees_of(self.bases), self._project)

    def tree_of(self, layer: Repository) -> str:
        return self._shown[layer]

    async def rebase(self, layer: Repository, tree: str) -> None:
        """Follow the disk."""
        self.bases = {**self.bases, layer: tree}
        await self._rebuild()

    async def apply(self, layer: Repository, edit: str, changes: Changes) -> None:
        """Every run of the family uses the edit from its next turn."""
        self.edits[edit], self._edited[edit] = changes, layer
        self.applied.update(changes.items())
        await self._rebuild()

    async def withdraw(self, edit: str) -> None:
        if self.edits.pop(edit, None) is not None:
            await self._rebuild()

    async def bindings(self, wanted: Trees, agent: str | None) -> Bindings:
        if (wanted, agent) not in self._bindings:
            made = await asyncio.to_thread(bindings_of, self._repository, wanted, self._project, agent)
            self._bindings[wanted, agent] = made
        return self._bindings[wanted, agent]

    async def _rebuild(self) -> None:
        async with self._lock:
            self._shown, self.compiled = await asyncio.to_thread(self._compile, self.bases, dict(self.edits))
            self._bindings.clear()

    def _compile(
        self, bases: Mapping[Repository, str], edits: Mapping[str, Changes]
    ) -> tuple[dict[Repository, str], Compiled]:
        shown = {}
        for layer, base in bases.items():
            own = (changes for edit, changes in edits.items() if self._edited[edit] == layer)
            shown[layer] = trees.overlay(
                layer, base, {path: blob for each in own for path, blob in each.items()}
            )
            if shown[layer] != self._shown.get(layer):
                trees.hold(layer, self._root, shown[layer])
        return shown, compile_layers(self._repository, trees_of(shown), self._project)


def bindings_of(repository: Repository, wanted: Trees, project: Project, agent: str | None) -> Bindings:
    """The kernel names that a harness compiles to, for one agent in one project."""
    import datetime

    compiled = compile_layers(repository, wanted, project)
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
