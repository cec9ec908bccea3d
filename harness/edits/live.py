"""Edits in a live tree of runs: judged, committed, used from the next turn, and dropped once decided."""

import asyncio
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from harness.edits.adoption import Decision, when_made
from harness.edits.edit import Citation, Draft, Edit, Objection, Refused, in_persons_words
from harness.edits.judge import objection_to
from harness.edits.making import commit_edit
from harness.edits.preparing import Author, Prepared, prepare_edit
from harness.edits.states import all_edits, pending_edits, stamp
from harness.entries import trees
from harness.entries.project import Project
from harness.runtime.view import Watch
from harness.trajectory.events import EditMade

if TYPE_CHECKING:
    from harness.runtime.family import Family
    from harness.runtime.run import Run


class LiveEdits:
    """One for each tree: `tree.shared(LiveEdits)`."""

    def __init__(self, family: "Family") -> None:
        self._family = family
        self._lock = asyncio.Lock()  # an edit must see the one before it
        self._stamp: str | None = None
        self.project: Project = family.project  # that its lessons are about
        self.also: Run | None = None  # a run of another tree, which uses these edits too
        self.most: int | None = None
        self._made = 0

    async def make(self, run: "Run", draft: Draft, cite: Callable[[], Citation]) -> Decision:
        """Raises `Refused` if the edit is not made, or is made and rejected by the rules."""
        family = self._family
        if family.root.start.fixed_tree or family.root.start.purpose == "eval":
            raise Refused("This run uses a fixed harness, so it makes no edits. Go on without this one.")
        await self.catch_up()
        async with self._lock:
            if self.most is not None and self._made >= self.most:
                raise Refused(f"A refinement makes at most {self.most} edits. Finish now.")
            view = family.view
            author = Author(
                family.repository,
                view.compiled,
                family.environ,
                self.project,
                set(view.edits),
                family.config,
                family.redactor,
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
            await self._family.view.apply(edit.id, edit.changes)
        self._stamp = None

    async def restore(self, runs: Iterable[str], made: Iterable[str]) -> None:
        """Use the edits that are still pending, of those that these runs made or are cited by."""
        runs, made = set(runs), set(made)
        pending = await asyncio.to_thread(pending_edits, self._family.repository)
        await self.use(edit for edit in pending if edit.id in made or edit.header.run in runs)

    async def catch_up(self) -> None:
        """Drop each edit that is no longer pending."""
        family = self._family
        if not family.view.edits:
            return
        if (now := await asyncio.to_thread(stamp, family.repository)) == self._stamp:
            return
        using = list(family.view.edits)
        states = {edit.id: edit.state for edit in await asyncio.to_thread(all_edits, family.repository)}
        loaded = True
        if any(states.get(edit) == "adopted" for edit in using):
            await family.shared(Watch).catch_up()
            # Until the view has the files, dropping an adopted edit would look like its removal.
            loaded = family.view.base == await asyncio.to_thread(trees.snapshot, family.repository)
        for edit in reversed(using):
            if states.get(edit) != "pending" and (loaded or states.get(edit) != "adopted"):
                await family.view.withdraw(edit)
        self._stamp = now if loaded else None

    async def _commit(
        self, run: "Run", author: Author, prepared: Prepared, citation: Citation, objection: Objection | None
    ) -> Decision:
        family = self._family
        outcome = Decision(await asyncio.to_thread(commit_edit, author, prepared, citation, objection))
        try:
            if objection is None:
                # Adoption writes the files, which an unsandboxed cell must not be blamed for.
                family.view.applied.update(outcome.edit.changes.items())
                traced = await asyncio.to_thread(in_persons_words, citation, prepared.draft, prepared.patch)
                from harness.proof.gate.adopting import RunGate

                outcome = await when_made(
                    family.repository, family.config, outcome.edit, RunGate(run), traced=traced
                )
        finally:
            edit, header = outcome.edit, outcome.edit.header
            self._made += edit.state != "rejected"
            made = EditMade(
                id=edit.id,
                commit=edit.commit,
                branch=edit.branch,
                action=header.action,
                kind=header.kind,
                name=header.name,
                state=edit.state,
            )
            for user in (run, self.also):
                if user and not user.family.closing:
                    user.record(made, durable=True)
                    if edit.state != "rejected" and not user.family.root.start.fixed_tree:
                        await user.family.shared(LiveEdits).use([edit])
        if edit.state == "rejected":
            run.remark(f"{edit.id} was rejected. {edit.verdict}", warning=True)
        elif edit.state == "pending" and family.config.adopt.get(header.kind, "review") != "review":
            run.remark(outcome.note)
        return Decision(outcome.edit, f"{outcome.note} {prepared.advice}".strip())
