"""Asking a person, and waiting for the answer. No host call can give one."""

from typing import TYPE_CHECKING

from harness.errors import UsageError
from harness.ids import new_id
from harness.kernel.interface import Refusal
from harness.runtime.policy import Policy
from harness.settings import Profile
from harness.trajectory.approval_events import ApprovalAsked, ApprovalDecided, ApprovalKind
from harness.trajectory.event import Event

if TYPE_CHECKING:
    from harness.runtime.run import Run


class Approvals(Policy):
    observes = (ApprovalAsked, ApprovalDecided)

    def __init__(self, run: "Run") -> None:
        super().__init__(run)
        self.pending: dict[str, ApprovalAsked] = {}
        self._decided: dict[str, ApprovalDecided] = {}

    def observe(self, event: Event) -> None:
        if isinstance(event, ApprovalAsked):
            self.pending[event.id] = event
        elif isinstance(event, ApprovalDecided):
            self.pending.pop(event.id, None)
            self._decided[event.id] = event

    async def ask(self, kind: ApprovalKind, subject: str, reason: str, instead: str) -> ApprovalDecided:
        """Returns if a person grants it. `instead` names the flag or setting that would have allowed it."""
        run = self.run
        asked = run.record(
            ApprovalAsked(id=new_id("a"), kind=kind, subject=subject, reason=reason), durable=True
        )
        if run.tree.root.state.terms.approvals == "deny":
            self.decide(
                asked.id, False, note=f"Nobody is there to ask. It needs {instead}, or --approvals wait."
            )
        else:
            with run.waiting(f"for approval {asked.id}"):
                await run.tree.until(lambda: asked.id not in self.pending)
        if not (decision := self._decided[asked.id]).granted:
            raise Refusal(f"Denied. {decision.note}".strip(), "PermissionError")
        return decision

    async def allow_profile(self, profile: Profile, reason: str) -> None:
        await self.ask("sandbox", profile, reason, f"--sandbox {profile}")

    def decide(self, approval: str, granted: bool, always: bool = False, note: str = "") -> None:
        if approval not in self.pending:
            raise UsageError(f"{approval} is not waiting for an answer. `harness approve` lists what is.")
        self.run.record(ApprovalDecided(id=approval, granted=granted, always=always, note=note), durable=True)
        self.run.tree.changed()
