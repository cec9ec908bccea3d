"""Asking a person before an agent on a local model sends anything to a remote one of its own choice."""

import asyncio
from typing import TYPE_CHECKING

from harness.kernel.interface import Refusal
from harness.models.interface import ModelInfo
from harness.models.locality import would_leave
from harness.runtime.policies.approvals import Approvals
from harness.runtime.policy import Policy
from harness.trajectory.approval_events import ApprovalAsked, ApprovalDecided
from harness.trajectory.event import Event

if TYPE_CHECKING:
    from harness.runtime.run import Run
    from harness.runtime.tree import Tree

_REASON = "This run is on a local model. Whatever it has seen could leave this machine."
_INSTEAD = "that model in `roles.llm` or in an accepted agent's `model`"


class _Answers:
    """For a whole tree, so that a thousand calls put one question."""

    def __init__(self, tree: "Tree") -> None:
        self.asking = asyncio.Lock()
        self.granted: set[str] = set()
        self.denied: dict[str, str] = {}


class Privacy(Policy):
    observes = (ApprovalAsked, ApprovalDecided)

    def __init__(self, run: "Run") -> None:
        super().__init__(run)
        self._asked: dict[str, str] = {}

    def observe(self, event: Event) -> None:
        if isinstance(event, ApprovalAsked) and event.kind == "model":
            self._asked[event.id] = event.subject
        elif isinstance(event, ApprovalDecided) and event.granted and event.id in self._asked:
            self.run.tree.shared(_Answers).granted.add(self._asked[event.id])

    async def started(self) -> None:
        if self.run.parent is None:  # The person has spoken again, and may answer otherwise.
            self.run.tree.shared(_Answers).denied.clear()

    async def allow(self, model: ModelInfo) -> None:
        """Returns if nothing local would leave, or a person agrees."""
        line = [self.run]
        while line[0].parent:
            line.insert(0, line[0].parent)
        if not would_leave([run.state.model for run in line], model):
            return
        subject = " at ".join(filter(None, (model.name, model.settings.base_url)))
        answers = self.run.tree.shared(_Answers)
        with self.run.excused():
            async with answers.asking:
                if subject in answers.granted:
                    return
                if subject not in answers.denied:
                    try:
                        await self.run.policy(Approvals).ask("model", subject, _REASON, _INSTEAD)
                        return
                    except Refusal as error:
                        answers.denied[subject] = f"{subject} is remote, and this run is local. {error}"
        raise Refusal(answers.denied[subject], "PermissionError")
