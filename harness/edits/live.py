"""Edits in a live family of runs: judged, committed, used from the next turn, and dropped once decided."""

import asyncio
import dataclasses
from collections.abc import Callable, Iterable

from harness.edits.adoption import Decision, Gate, when_made
from harness.edits.edit import Citation, Draft, Edit, Objection, Refused, cite_run, in_persons_words
from harness.edits.judge import objection_to
from harness.edits.making import commit_edit
from harness.edits.preparing import Author, Prepared, layer_for, prepare_edit
from harness.edits.states import every_edit, every_pending, stamp
from harness.entries import trees
from harness.entries.layers import settings_for_edits
from harness.entries.project import Project
from harness.entries.repository import layer_named
from harness.runtime.run import Family, Run
from harness.runtime.watch import Watch
from harness.trajectory.events import EditMade


@dataclasses.dataclass(frozen=True)
class Scope:
    """Where edits are made, and who is to know of them."""

    family: Family
    watch: Watch
    gate: Gate | None  # if `adopt` needs one
    refusal: str | None  # why no edit can be made here
    # The run that a refiner studies, with that run's own edits, if it is live. It uses the new edits too.
    served: "tuple[Run, LiveEdits] | None" = None


class LiveEdits:
    """One for each family."""

    def __init__(self, scope: Scope) -> None:
        self._scope, self._family = scope, scope.family
        self._lock = asyncio.Lock()  # an edit must see the one before it
        self._stamp: list[str | None] | None = None
        self.project: Project = scope.family.setup.project  # where a new lesson applies
        self._most: int | None = None
        self._made = 0

    async def make(
        self, run: Run, draft: Draft, cited: str | None = None, span: tuple[int, int] | None = None
    ) -> Decision:
        """Raises `Refused` if the edit is not made, or is made and rejected by the rules."""

        def cite() -> Citation:
            if (cited or run.id) not in self._family.runs:
                raise Refused(f"{cited!r} is not a run of this family, so an edit here cannot cite it.")
            citation = cite_run(self._family.setup.store, cited or run.id, span, recent=True)
            return dataclasses.replace(citation, model=run.state.model.name)

        return await self._save(run, draft, cite)

    async def _save(self, run: Run, draft: Draft, cite: Callable[[], Citation]) -> Decision:
        family = self._family
        if self._scope.refusal:
            raise Refused(self._scope.refusal)
        await self.catch_up()
        async with self._lock:
            if self._most is not None and self._made >= self._most:
                raise Refused(f"A refinement makes at most {self._most} edits. Finish now.")
            view, setup = family.view, family.setup
            layer = await asyncio.to_thread(layer_for, setup.repository, view.compiled, draft)
            await self._scope.watch.include(layer)
            author = Author(
                layer,
                dataclasses.replace(view.compiled, tree=view.tree_of(layer)),
                setup.environ,
                self.project,
                set(view.edits),
                settings_for_edits(setup.parts, layer),
                setup.redactor,
            )
            citation = await asyncio.to_thread(cite)
            prepared = await asyncio.to_thread(prepare_edit, author, draft)
            objection = await objection_to(run, prepared)
            # A cell that is interrupted must not leave a commit that the log does not know of.
            landing = asyncio.ensure_future(self._commit(run, author, prepared, citation, objection))
            try:
                outcome = await asyncio.shield(landing)
            finally:
                await asyncio.wait([landing])
        if objection:
            raise Refused(f"The edit was rejected, and is not in use. {objection.reason}")
        return outcome

    async def use(self, edits: Iterable[Edit]) -> None:
        for edit in edits:
            repository = self._family.setup.repository
            # A run with one harness alone does not use what its refiner saved in another.
            if edit.layer == repository.layer or edit.layer in repository.layers:
                layer = await asyncio.to_thread(layer_named, repository, edit.layer)
                await self._scope.watch.include(layer)
                await self._family.view.apply(layer, edit.id, edit.changes)
        self._stamp = None

    async def restore(self, runs: Iterable[str], made: Iterable[str]) -> None:
        """Use the edits that are still pending, of those that these runs made or are cited by."""
        runs, made = set(runs), set(made)
        pending = await asyncio.to_thread(every_pending, self._family.setup.repository)
        await self.use(edit for edit in pending if edit.id in made or edit.header.run in runs)

    async def catch_up(self) -> None:
        """Drop each edit that is no longer pending."""
        family = self._family
        if not family.view.edits:
            return
        layers = list(family.view.bases)
        if (now := await asyncio.to_thread(lambda: [*map(stamp, layers)])) == self._stamp:
            return
        using = list(family.view.edits)
        states = {
            edit.id: edit.state for edit in await asyncio.to_thread(every_edit, family.setup.repository)
        }
        loaded = True
        if any(states.get(edit) == "adopted" for edit in using):
            await self._scope.watch.catch_up()
            # Until the view has the files, dropping an adopted edit would look like its removal.
            loaded = family.view.bases == await asyncio.to_thread(
                lambda: {e: trees.snapshot(e) for e in layers}
            )
        for edit in reversed(using):
            if states.get(edit) != "pending" and (loaded or states.get(edit) != "adopted"):
                await family.view.withdraw(edit)
        self._stamp = now if loaded else None

    async def _commit(
        self, run: Run, author: Author, prepared: Prepared, citation: Citation, objection: Objection | None
    ) -> Decision:
        family = self._family
        outcome = Decision(await asyncio.to_thread(commit_edit, author, prepared, citation, objection))
        try:
            if objection is None:
                # Adoption writes the files, which an unsandboxed cell must not be blamed for.
                family.view.applied.update(outcome.edit.changes.items())
                traced = await asyncio.to_thread(in_persons_words, citation, prepared.draft, prepared.patch)
                outcome = await when_made(
                    author.repository,
                    author.config,
                    outcome.edit,
                    self._scope.gate,
                    traced=traced,
                )
        finally:
            edit, header = outcome.edit, outcome.edit.header
            self._made += edit.state != "rejected"
            for user, edits in filter(None, [(run, self), self._scope.served]):
                if not user.closing:
                    user.record(event_of(edit), durable=True)
                    if edit.state != "rejected" and not user.root.start.fixed_tree:
                        await edits.use([edit])
        if edit.state == "rejected":
            run.remark(f"{edit.id} was rejected. {edit.verdict}", warning=True)
        elif edit.state == "pending" and author.config.adopt.get(header.kind, "review") != "review":
            run.remark(outcome.note)
        wanted = prepared.draft.layer
        absent = f"This run has no {wanted} layer, so it is in the {edit.layer} one."
        notes = [outcome.note, absent if wanted not in (None, edit.layer) else "", prepared.advice]
        return Decision(outcome.edit, " ".join(filter(None, notes)))


def event_of(edit: Edit) -> EditMade:
    did = edit.header
    return EditMade(
        id=edit.id,
        commit=edit.commit,
        branch=edit.branch,
        action=did.action,
        kind=did.kind,
        name=did.name,
        state=edit.state,
        layer=edit.layer,
    )
