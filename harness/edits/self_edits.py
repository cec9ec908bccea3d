"""`harness.*` in a cell, and keeping a tree's pending edits in step with what people decide."""

import asyncio
import dataclasses
from typing import TYPE_CHECKING

from harness.base.conversation import Json
from harness.base.settings import Kind
from harness.edits.edit import Action, Citation, Draft, Refused, cite_run
from harness.entries import trees
from harness.entries.entry import Entry
from harness.kernel.interface import Refusal
from harness.runtime.policy import Policy, host_call
from harness.runtime.view import Watch
from harness.trajectory.event import Event
from harness.trajectory.events import HostAnswered

if TYPE_CHECKING:
    from harness.edits.live import LiveEdits
    from harness.runtime.run import Run

_AT_A_GLANCE = 500  # characters; a refiner may replace a longer text only after reading it


class SelfEdits(Policy):
    observes = (HostAnswered,)

    def __init__(self, run: "Run") -> None:
        super().__init__(run)
        self._read: dict[str, str | None] = {}  # kind/name -> the id that it had when this run read it

    def observe(self, event: Event) -> None:
        """Both a read and an edit answer with the version that the run now knows."""
        value = event.value if isinstance(event, HostAnswered) else None
        if isinstance(value, dict) and {"kind", "name", "version"} <= value.keys():
            self._read[f"{value['kind']}/{value['name']}"] = value["version"]

    async def opened(self) -> None:
        run, runs = self.run, self.run.family.runs
        if run.parent is None and run.state.turns and not run.start.fixed_tree:
            await self._live.restore(runs, (edit.id for each in runs.values() for edit in each.state.edits))

    async def before_turn(self) -> None:
        if self.run.family.view.edits:
            await self._live.catch_up()

    @host_call("harness.edit")
    async def edit(
        self,
        action: Action,
        kind: Kind,
        name: str,
        body: str | None = None,
        description: str | None = None,
        reason: str = "",
        expect: str = "",
        fields: dict[str, Json] | None = None,
        files: dict[str, str | None] | None = None,
        evals: dict[str, str] | None = None,
        span: tuple[int, int] | None = None,
        run: str | None = None,
    ) -> Json:
        read = self._read.get(f"{kind}/{name}") if action != "create" else None
        draft = Draft(
            action,
            kind,
            name,
            body,
            description,
            fields or {},
            files or {},
            reason,
            expect,
            read,
            evals or {},
        )
        self._check_read(draft)
        outcome = await self._live.make(self.run, draft, lambda: self.cite(run, span))
        edit, made = outcome.edit, outcome.edit.header
        return {
            "id": edit.id,
            "state": edit.state,
            "kind": made.kind,
            "name": made.name,
            "note": f"In use from your next turn. {outcome.note}".strip(),
            "version": None
            if (now := self.run.family.view.compiled.find(kind, made.name)) is None
            else now.oid,
        }

    @host_call("harness.read")
    async def read(self, kind: Kind, name: str) -> Json:
        family = self.run.family
        if not family.root.start.fixed_tree:
            await self._live.catch_up()
            await family.shared(Watch).catch_up()
        compiled = family.view.compiled
        if (entry := compiled.find(kind, name)) is None:
            raise Refusal(f"There is no {kind} {name!r}. Try harness.search().", "LookupError")
        fields = {
            key: value for key, value in entry.front_matter.items() if key not in ("name", "description")
        }
        files = await asyncio.to_thread(self._files, entry) if kind == "skill" else {}
        return {**_listed(entry), "body": entry.body, "fields": fields, "files": files, "version": entry.oid}

    @host_call("harness.list")
    async def entries(self, kind: Kind | None = None) -> Json:
        found = (entry for entry in self.run.family.view.compiled.entries if kind in (None, entry.kind))
        return [_listed(entry) for entry in found if self._live.project.matches(entry.repos)]

    @host_call("harness.search")
    async def search(self, query: str, kind: Kind | None = None, limit: int = 10) -> Json:
        from harness.entries.search import search

        family = self.run.family
        hits = await asyncio.to_thread(
            search, family.repository, family.view.compiled, query, None, kind and [kind]
        )
        here = [hit for hit in hits if self._live.project.matches(hit.entry.repos)]
        return [{**_listed(hit.entry), "score": round(hit.score, 2)} for hit in here[: max(limit, 0)]]

    def cite(self, cited: str | None = None, span: tuple[int, int] | None = None) -> Citation:
        """A refiner cites its subject, and any other run cites itself or its kin."""
        from harness.edits.refiner import Desk

        run, family = self.run, self.run.family
        if assignment := family.shared(Desk).assignment:
            citation = assignment.cite(run.id, cited, span)
        elif family.root.start.purpose == "refine":
            raise Refused("This refinement is over. Start another with `harness refine`.")
        elif (cited or run.id) not in family.runs:
            raise Refused(f"{cited!r} is not a run of this tree, so an edit here cannot cite it.")
        else:
            citation = cite_run(family.store, cited or run.id, span, recent=True)
        return dataclasses.replace(citation, model=run.state.model.name)

    @property
    def _live(self) -> "LiveEdits":
        from harness.edits.live import LiveEdits

        return self.run.family.shared(LiveEdits)

    def _check_read(self, draft: Draft) -> None:
        blind = draft.action == "update" and draft.body is not None and draft.read is None
        if blind and self.run.family.root.start.purpose == "refine":
            entry = self.run.family.view.compiled.find(draft.kind, draft.name)
            if entry and len(entry.body) > _AT_A_GLANCE:
                raise Refused(f"Read it whole first: await harness.read({draft.kind!r}, {draft.name!r}).")

    def _files(self, entry: Entry) -> dict[str, str]:
        from harness.entries.documents import MAX_BYTES, decode_loosely

        repository, own = self.run.family.repository, entry.path.rpartition("/")[2]
        listed = {path: oid for path, (_, oid) in trees.files(repository, entry.oid).items() if path != own}
        return {
            path: decode_loosely(data) if len(data) <= MAX_BYTES else f"[{len(data):,} bytes]"
            for path, data in zip(listed, repository.git.blobs(listed.values()), strict=True)
            if data is not None
        }


def _listed(entry: Entry) -> dict[str, Json]:
    return {"kind": entry.kind, "name": entry.name, "description": entry.description}
