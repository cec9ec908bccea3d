"""The harness as a family of runs sees it: what is on disk just now, under its own pending edits."""

import asyncio
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from harness.base.errors import HarnessError
from harness.entries import trees, trust, unreviewed
from harness.entries.compile import compile_tree
from harness.entries.entry import Compiled, Entry
from harness.entries.exports import export_skills
from harness.entries.project import Project, applies
from harness.entries.repository import Repository
from harness.git.refs import current_branch, head_files
from harness.git.switch import stamp
from harness.kernel.interface import Bindings

if TYPE_CHECKING:
    from harness.runtime.family import Family

Changes: TypeAlias = Mapping[str, tuple[str, str] | None]  # path -> (mode, blob), or None to delete
_CHEAP = 0.002  # seconds: a look that costs no more is taken at every turn
_SHARE = 50  # a dearer one is taken on a hint, or after this many times its cost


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
        """Every run of the tree uses the edit from its next turn."""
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


class Watch:
    """File events are only hints, since some mounts lose them. The hash of the files decides."""

    def __init__(self, family: "Family") -> None:
        self._family = family
        self._seen: object = None
        self._disk = family.view.base
        self._exposed: dict[str, set[str]] = {}  # run -> the harness's paths that its running cell can write
        self._held: dict[str, tuple[str, str] | None] = {}  # path -> what it was before a cell changed it
        self._asked: tuple[object, str] = (None, "")
        self._branch = self._told = self._head()
        self._next_look = 0.0
        self._hints: asyncio.Task[None] | None = None
        self._stop = asyncio.Event()
        self._lock = asyncio.Lock()
        if look := family.first_look:  # so the first turn need not repeat it
            self._seen, family.first_look = look.fingerprint, None
            self._pace(look)

    async def cell_begins(self, run: str, exposed: set[str]) -> None:
        """Until it ends, a change under these top-level names is taken for the cell's, and not loaded."""
        if self._any_there(exposed):
            await self.catch_up(now=True)
        self._exposed[run] = exposed

    async def cell_ended(self, run: str) -> None:
        try:
            if run in self._exposed and self._any_there(self._exposed[run]):
                await self.catch_up(now=True)
        finally:
            self._exposed.pop(run, None)

    async def catch_up(self, now: bool = False) -> None:
        async with self._lock:
            if self._switched() or (not now and time.monotonic() < self._next_look):
                return
            look = trees.scan(self._family.repository)
            self._pace(look)
            if look.fingerprint != self._seen:
                await self._load(look)
                self._seen = look.fingerprint

    def _pace(self, look: trees.Scan) -> None:
        if look.cost > _CHEAP:
            self._next_look = time.monotonic() + look.cost * _SHARE
            self._hints = self._hints or asyncio.create_task(self._listen())

    async def close(self) -> None:
        self._stop.set()
        if self._hints:
            await self._hints

    async def _load(self, look: trees.Scan) -> None:
        family = self._family
        try:
            found = await asyncio.to_thread(trees.snapshot, family.repository, look)
            if self._held or self._exposed:
                found = await self._without_cells_changes(found)
            else:
                self._disk = found
            if found == family.view.base:
                return
            compiled = await asyncio.to_thread(compile_tree, family.repository, found)
            await asyncio.to_thread(trust.require, family.repository, compiled, family.trusted)
            await family.view.rebase(found)
        except HarnessError as error:
            family.root.remark(f"The harness changed on disk, but was not loaded: {error}", warning=True)

    def _any_there(self, names: set[str]) -> bool:
        """A path that was missing when the sandbox began has no mount, and it is usually missing still."""
        unprotected = self._family.sandboxes.unenforced
        return unprotected or any(os.path.lexists(self._family.repository.folder / name) for name in names)

    async def _without_cells_changes(self, found: str) -> str:
        family, exposed = self._family, set().union(*self._exposed.values())
        before, now, committed = await asyncio.to_thread(self._listings, found)
        self._disk, caught = found, []
        for path in sorted(before.keys() | now.keys()):
            if (item := now.get(path)) == before.get(path):
                continue
            adopted = (path, item) in family.view.applied and committed.get(path) == item
            good = self._held.pop(path, before.get(path))
            if path.partition("/")[0] in exposed and item != good and not adopted:
                self._held[path] = good
                caught.append(path)
        if caught:
            written = [unreviewed.version(path, now[path]) for path in caught if path in now]
            unreviewed.expose(family.repository.folder, written)
            named = ", ".join(caught[:10]) + (f" and {len(caught) - 10} more" if len(caught) > 10 else "")
            text = f"Harness files changed during a cell, and were not loaded: {named}."
            family.root.remark(
                f"{text} Check them with `git status`: the next run will ask about them.", True
            )
            for run in self._exposed:
                family.runs[run].tell(f"{text} Undo that if it was you, and use `harness.update`.", "guard")
        return await asyncio.to_thread(trees.overlay, family.repository, found, self._held)

    def _listings(self, found: str) -> list[dict[str, tuple[str, str]]]:
        """The files of the disk as it was, of the disk as it is, and of HEAD."""
        repository = self._family.repository
        head = trees.tree_at(repository, "HEAD") if repository.head() else None
        return [trees.files(repository, tree) if tree else {} for tree in (self._disk, found, head)]

    def _head(self) -> str:
        """Git is asked only when a file that may hold HEAD has changed, since this runs at every turn."""
        repository = self._family.repository
        stamps = [stamp(path) for path in head_files(repository.git_dir)]
        if stamps != self._asked[0]:
            self._asked = stamps, current_branch(repository.git) or "a detached HEAD"
        return self._asked[1]

    def _switched(self) -> bool:
        if (now := self._head()) != self._told:
            self._told = now
            keeps = (
                "" if now == self._branch else f" This run keeps the harness that it had on {self._branch}."
            )
            text = f"The repository at {self._family.repository.top} was switched to {now}.{keeps}"
            self._family.root.tell(text, "harness")
        return now != self._branch

    async def _listen(self) -> None:
        from watchfiles import awatch

        repository = self._family.repository
        paths = [path for path in repository.paths if path.exists() and path != repository.runs]
        try:
            async for _ in awatch(*map(Path, paths), stop_event=self._stop, debounce=50, step=10):
                self._next_look = 0.0
        except (OSError, RuntimeError) as error:
            self._family.root.remark(f"Cannot watch the harness ({error}); changes arrive a little later.")
