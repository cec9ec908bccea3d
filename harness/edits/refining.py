"""Refinement in a live run: `refine.run` in a cell, `refine.auto`, and a refiner's own start and end."""

import asyncio
import shutil
from typing import TYPE_CHECKING

from harness.base.errors import HarnessError
from harness.base.text import count, one_line
from harness.edits.self_edits import SelfEdits
from harness.kernel.interface import Refusal
from harness.runtime.policy import Ending, Policy, host_call
from harness.runtime.request import RunRequest
from harness.trajectory.event import Event
from harness.trajectory.events import (
    ACTIVE,
    AutoRefineStarted,
    Checked,
    Compacted,
    HostCalled,
    Message,
    ModelCalled,
    Reply,
    Trigger,
)

if TYPE_CHECKING:
    from harness.edits.refiner import Assignment


class RefineOnRequest(Policy):
    """What was asked for is read from the log, so that a new host still has it."""

    observes = (HostCalled, AutoRefineStarted, Message)
    _asked: str | None = None

    def observe(self, event: Event) -> None:
        match event:
            case HostCalled(name="refine.run"):
                self._asked = "\n".join(filter(None, [self._asked, str(event.args.get("instructions", ""))]))
            case AutoRefineStarted():
                self._asked = self._asked or ""
            case Message(source="runner", sender="refine"):
                self._asked = None

    @host_call("refine.run")
    async def request(self, instructions: str = "") -> str:
        if not self._may_refine:
            raise Refusal("This run cannot start a refinement. Go on without one.")
        return "A refiner will read this run at the end of the turn."

    async def started(self) -> None:
        await self.refine()

    async def after_turn(self, reply: Reply) -> None:
        await self.refine()

    @property
    def _may_refine(self) -> bool:
        root = self.run.family.root.start
        return not (root.fixed_tree or root.purpose in ("eval", "refine"))

    async def refine(self) -> None:
        if self._asked is None or not self._may_refine:
            return None
        from harness.edits.refiner import refine
        from harness.edits.subject import subject_of

        run, family = self.run, self.run.family
        asked, self._asked = self._asked, None
        request = RunRequest(
            str(family.repository.folder), run.start.workspace, dict(family.environ), trust=family.trusted
        )
        try:
            with run.waiting("refining"):
                subject = await asyncio.to_thread(subject_of, family.store, run.id)
                result = await refine(family.host, request, subject, asked, by_person=False)
        except HarnessError as error:
            return run.tell(f"The refiner could not start: {error}", "refine")
        said = one_line(str(result.reason or result.answer or ""), 600)
        run.tell(
            f"The refiner ended as {result.status}, with {count(len(result.edits), 'edit')}. {said}", "refine"
        )


class Refiner(Policy):
    """Acts only in the root run of a refinement."""

    _charged = _called = False

    async def opened(self) -> None:
        if self.run.start.purpose != "refine":
            return
        from harness.edits.refiner import SAVED, take_up

        if (self.run.folder / SAVED).exists():
            await take_up(self.run)

    async def started(self) -> None:
        if (assignment := self._assignment) is None:
            return
        # A small model's one call is made again by a host that takes it up.
        if self.run.state.turns and (self._called or not assignment.small):
            return
        from harness.edits.live import LiveEdits
        from harness.edits.refiner import briefing

        family, subject = self.run.family, assignment.subject
        edits = family.shared(LiveEdits)
        await edits.restore(
            (record.run for record in subject.records), edits.also.family.view.edits if edits.also else ()
        )
        told = await asyncio.to_thread(
            briefing, family.repository, family.view.compiled, subject, assignment.small
        )
        self.run.tell(told, "refine", key="briefing")
        if assignment.small:
            self._called = True
            raise Ending("done", answer=await self._in_one_call(assignment, told))

    async def ending(self, ending: Ending) -> None:
        if self._assignment is None or self._charged:
            return
        from harness.edits.live import LiveEdits

        run, payer = self.run, self.run.family.shared(LiveEdits).also
        if payer and not payer.family.closing and not (ending.status == "done" and run.has_mail):
            self._charged = True
            payer.record(ModelCalled(role="refine", model=run.state.model.name, usage=run.account.usage))

    async def close(self) -> None:
        if (assignment := self._assignment) is None:
            return
        from harness.edits.refiner import SAVED

        status, saved = self.run.state.status, self.run.folder / SAVED
        if not (saved.exists() and (status in (*ACTIVE, "interrupted"))):
            saved.unlink(missing_ok=True)
            await asyncio.to_thread(shutil.rmtree, assignment.scratch, ignore_errors=True)

    @property
    def _assignment(self) -> "Assignment | None":
        if self.run.parent or self.run.start.purpose != "refine":
            return None
        from harness.edits.refiner import Desk

        return self.run.family.shared(Desk).assignment

    async def _in_one_call(self, assignment: "Assignment", told: str) -> str:
        from harness.edits.live import LiveEdits
        from harness.edits.small_refiner import drafts
        from harness.trajectory.events import Delivered

        run, lines = self.run, []
        run.record(Delivered(messages=tuple(message.seq for message in run.state.inbox)))
        for draft in await drafts(run, assignment.subject.records[0].events, told, assignment.instructions):
            try:
                made = (await run.family.shared(LiveEdits).make(run, draft, run.policy(SelfEdits).cite)).edit
                lines.append(f"{made.header.entry}: {made.header.reason}")
            except HarnessError as error:
                lines.append(f"{draft.kind}/{draft.name} was refused: {error}")
        return "\n".join(lines) or "There is nothing to learn from this run."


class AutoRefine(Policy):
    observes = (Checked, Compacted, Reply, AutoRefineStarted)
    _reply: Reply | None = None
    _turns = 0  # since the last refinement, as are the next two
    _compacted = _failed = False
    _failing: str | None = None  # a check that keeps failing is one lesson

    def observe(self, event: Event) -> None:
        match event:
            case Reply():
                self._reply, self._turns = event, self._turns + 1
            case Compacted():
                self._compacted = True
            case Checked(passed=False):
                self._failed, self._failing = self._failed or self._failing != event.command, event.command
            case Checked() if event.command == self._failing:
                self._failing = None
            case AutoRefineStarted():
                self._turns, self._compacted, self._failed = 0, False, False

    async def before_turn(self) -> None:
        run = self.run
        if run.parent or run.start.fixed_tree or run.start.purpose not in ("task", "chat"):
            return
        if not (self._reply and (due := self._due())):
            return
        run.record(AutoRefineStarted(trigger=due[0]), durable=True)
        run.remark(f"Refining after {due[1]}, as `refine` in harness.yaml asks. This run pays for it.")
        await run.policy(RefineOnRequest).refine()

    def _due(self) -> tuple[Trigger, str] | None:
        settings = self.run.family.config.refine
        if self._failed and "failed-check" in settings.auto:
            return "failed-check", "a failed check"
        if self._compacted and "compaction" in settings.auto:
            return "compaction", "a compaction"
        if settings.every_turns and self._turns >= settings.every_turns:
            return "turns", count(self._turns, "turn")
        return None
