"""How a live run changes its harness: `harness.*` in a cell, and having a refiner read the run."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from harness.base.conversation import Json
from harness.base.errors import HarnessError
from harness.base.layer import Layer
from harness.base.run_settings import Kind
from harness.base.text import count, one_line
from harness.edits.edit import Action, Draft
from harness.entries import trees
from harness.entries.entry import Entry
from harness.entries.repository import layer_named
from harness.kernel.interface import Refusal
from harness.runtime.host import Host
from harness.runtime.policy import Policy, host_call
from harness.runtime.request import RunRequest
from harness.runtime.run import Run
from harness.runtime.setup import Setup
from harness.runtime.view import View
from harness.runtime.watch import Watch
from harness.trajectory.event import Event
from harness.trajectory.events import (
    AutoRefineStarted,
    Checked,
    Compacted,
    HostAnswered,
    HostCalled,
    Message,
    Reply,
    Trigger,
)

if TYPE_CHECKING:
    from harness.edits.live import LiveEdits


class SelfEdits(Policy):
    """`edits` is called only when it is needed, since most runs make none and it is slow to import."""

    observes = (HostAnswered,)

    def __init__(
        self, run: Run, setup: Setup, view: View, watch: Watch, edits: Callable[[], "LiveEdits"]
    ) -> None:
        self.run, self._setup, self._view = run, setup, view
        self._watch, self._edits = watch, edits
        self._read: dict[str, str | None] = {}  # kind/name -> the id that it had when this run read it

    def observe(self, event: Event) -> None:
        """Both a read and an edit answer with the version that the run now knows."""
        value = event.value if isinstance(event, HostAnswered) else None
        if isinstance(value, dict) and {"kind", "name", "version"} <= value.keys():
            self._read[f"{value['kind']}/{value['name']}"] = value["version"]

    async def opened(self) -> None:
        run, runs = self.run, list(self.run.with_descendants())
        if run.parent is None and run.state.turns and not run.start.fixed_tree:
            await self._edits().restore(
                (each.id for each in runs), (edit.id for each in runs for edit in each.state.edits)
            )

    async def before_turn(self) -> None:
        if self._view.edits:
            await self._edits().catch_up()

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
        layer: Layer | None = None,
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
            layer,
        )
        outcome = await self._edits().make(self.run, draft, run, span)
        edit, made = outcome.edit, outcome.edit.header
        return {
            "id": edit.id,
            "state": edit.state,
            "kind": made.kind,
            "name": made.name,
            **({"layer": edit.layer} if self._view.compiled.layers else {}),
            "note": f"In use from your next turn. {outcome.note}".strip(),
            "version": None if (now := self._view.compiled.find(kind, made.name)) is None else now.oid,
        }

    @host_call("harness.read")
    async def read(self, kind: Kind, name: str) -> Json:
        if not self.run.root.start.fixed_tree:
            await self._edits().catch_up()
            await self._watch.catch_up()
        compiled = self._view.compiled
        if (entry := compiled.find(kind, name)) is None:
            raise Refusal(f"There is no {kind} {name!r}. Try harness.search().", "LookupError")
        fields = {
            key: value for key, value in entry.front_matter.items() if key not in ("name", "description")
        }
        files = await asyncio.to_thread(self._files, entry) if kind == "skill" else {}
        return {**_listed(entry), "body": entry.body, "fields": fields, "files": files, "version": entry.oid}

    @host_call("harness.list")
    async def entries(self, kind: Kind | None = None) -> Json:
        found = (entry for entry in self._view.compiled.entries if kind in (None, entry.kind))
        return [_listed(entry) for entry in found if self._edits().project.matches(entry.repos)]

    @host_call("harness.search")
    async def search(self, query: str, kind: Kind | None = None, limit: int = 10) -> Json:
        from harness.entries.search import search

        hits = await asyncio.to_thread(
            search, self._setup.repository, self._view.compiled, query, None, kind and [kind]
        )
        here = [hit for hit in hits if self._edits().project.matches(hit.entry.repos)]
        return [{**_listed(hit.entry), "score": round(hit.score, 2)} for hit in here[: max(limit, 0)]]

    def _files(self, entry: Entry) -> dict[str, str]:
        from harness.entries.documents import MAX_BYTES, decode_loosely

        repository, own = layer_named(self._setup.repository, entry.layer), entry.path.rpartition("/")[2]
        listed = {path: oid for path, (_, oid) in trees.files(repository, entry.oid).items() if path != own}
        return {
            path: decode_loosely(data) if len(data) <= MAX_BYTES else f"[{len(data):,} bytes]"
            for path, data in zip(listed, repository.git.blobs(listed.values()), strict=True)
            if data is not None
        }


def _listed(entry: Entry) -> dict[str, Json]:
    layer = {"layer": entry.layer} if entry.layer else {}
    return {"kind": entry.kind, "name": entry.name, "description": entry.description, **layer}


class Refining(Policy):
    """What was asked for is read from the log, so that a new host still has it."""

    observes = (HostCalled, Message, Checked, Compacted, Reply, AutoRefineStarted)

    def __init__(self, run: Run, setup: Setup, host: Host, *, allowed: bool, automatic: bool) -> None:
        self.run, self._setup, self._host = run, setup, host
        self._allowed, self._automatic = allowed, automatic
        self._asked: str | None = None
        self._turns = 0  # since the last automatic refinement, as are the next two
        self._compacted = self._failed = False
        self._failing: str | None = None  # a check that keeps failing is one lesson

    def observe(self, event: Event) -> None:
        match event:
            case HostCalled(name="refine.run"):
                self._asked = "\n".join(filter(None, [self._asked, str(event.args.get("instructions", ""))]))
            case AutoRefineStarted():
                self._asked = self._asked or ""
                self._turns, self._compacted, self._failed = 0, False, False
            case Message(source="runner", sender="refine"):
                self._asked = None
            case Reply():
                self._turns += 1
            case Compacted():
                self._compacted = True
            case Checked(passed=False):
                self._failed, self._failing = self._failed or self._failing != event.command, event.command
            case Checked() if event.command == self._failing:
                self._failing = None

    @host_call("refine.run")
    async def request(self, instructions: str = "") -> str:
        if not self._allowed:
            raise Refusal("This run cannot start a refinement. Go on without one.")
        return "A refiner will read this run at the end of the turn."

    async def started(self) -> None:
        await self._refine()

    async def before_turn(self) -> None:
        run = self.run
        if self._automatic and run.state.replies and (due := self._due()):
            run.record(AutoRefineStarted(trigger=due[0]), durable=True)
            run.remark(f"Refining after {due[1]}, as `refine` in harness.yaml asks. This run pays for it.")
            await self._refine()

    async def after_turn(self, reply: Reply) -> None:
        await self._refine()

    def _due(self) -> tuple[Trigger, str] | None:
        settings = self._setup.config.refine
        if self._failed and "failed-check" in settings.auto:
            return "failed-check", "a failed check"
        if self._compacted and "compaction" in settings.auto:
            return "compaction", "a compaction"
        if settings.every_turns and self._turns >= settings.every_turns:
            return "turns", count(self._turns, "turn")
        return None

    async def _refine(self) -> None:
        if self._asked is None or not self._allowed:
            return None
        from harness.edits.refiner import refine
        from harness.edits.subject import subject_of

        run, setup = self.run, self._setup
        asked, self._asked = self._asked, None
        request = RunRequest(
            str(setup.repository.folder),
            run.start.workspace,
            dict(setup.environ),
            trust=setup.trusted,
            layers=dict(setup.repository.layers),
        )
        try:
            with run.waiting("refining"):
                subject = await asyncio.to_thread(subject_of, setup.store, run.id)
                result = await refine(self._host, request, subject, asked, by_person=False)
        except HarnessError as error:
            return run.tell(f"The refiner could not start: {error}", "refine")
        said = one_line(str(result.reason or result.answer or ""), 600)
        run.tell(
            f"The refiner ended as {result.status}, with {count(len(result.edits), 'edit')}. {said}", "refine"
        )
