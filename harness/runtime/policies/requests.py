"""`request_approval` and `request_sandbox`: carrying out what a person has granted, exactly once."""

import asyncio
import dataclasses
from typing import TYPE_CHECKING, cast

from harness.conversation import Json
from harness.kernel.interface import Refusal
from harness.runtime.outside import run_outside
from harness.runtime.policies.approvals import Approvals
from harness.runtime.policies.checkpoints import Checkpoints
from harness.runtime.policy import Policy, host_call
from harness.runtime.terms import is_wider
from harness.settings import Profile
from harness.text import clip, one_line
from harness.trajectory.approval_events import (
    ApprovalAsked,
    ApprovalDecided,
    ApprovedCommandEnded,
    ApprovedCommandStarted,
)
from harness.trajectory.event import Event
from harness.trajectory.events import Message, RunResumed

if TYPE_CHECKING:
    from harness.runtime.run import Run

_LONGEST = 4000  # characters of a command: a person must be able to read it all
_OUTCOMES = {
    "timeout": "passed its time limit and was killed",
    "interrupted": "was interrupted and killed",
    "unknown": "was running when the runner stopped, so its outcome is unknown. It was not repeated",
}


class Requests(Policy):
    order = 22
    observes = (ApprovalAsked, ApprovalDecided, ApprovedCommandStarted, ApprovedCommandEnded, Message)

    def __init__(self, run: "Run") -> None:
        super().__init__(run)
        self._asked: dict[str, ApprovalAsked] = {}
        self._late: dict[str, ApprovalDecided] = {}  # which the model has not been told
        self._begun: set[str] = set()
        self._ended: dict[str, ApprovedCommandEnded] = {}

    def observe(self, event: Event) -> None:
        if isinstance(event, ApprovalAsked):
            self._asked[event.id] = event
        elif isinstance(event, ApprovalDecided) and event.late:
            self._late[event.id] = event
        elif isinstance(event, ApprovedCommandStarted):
            self._begun.add(event.id)
        elif isinstance(event, ApprovedCommandEnded):
            self._ended[event.id] = event
        elif isinstance(event, Message) and event.key:
            self._late.pop(event.key, None)

    @host_call("request_approval")
    async def approval(self, command: str, reason: str) -> dict[str, Json]:
        if not command.strip() or len(command) > _LONGEST or "\0" in command:
            raise Refusal(f"A command has 1 to {_LONGEST:,} characters, and no NUL.", "ValueError")
        approvals = self.run.policy(Approvals)
        decision = await approvals.ask("command", command, _stated(reason), "--sandbox off")
        ended = await self._carry_out(decision.id, command)
        note = "" if ended.status == "exited" else f"\n[It {_OUTCOMES[ended.status]}.]"
        return {"exit_code": ended.exit_code, "output": ended.output + note}

    @host_call("request_sandbox")
    async def sandbox(self, profile: Profile, reason: str) -> str:
        if not is_wider(profile, than=self.run.state.terms.sandbox):
            return f"You already have the {self.run.state.terms.sandbox} sandbox."
        await self.run.policy(Approvals).allow_profile(profile, _stated(reason))
        self.run.tell(self._widen(profile), "sandbox")
        return "Granted, from your next cell."

    async def opened(self) -> None:
        for approval in self._begun - self._ended.keys():
            self.run.record(ApprovedCommandEnded(id=approval, status="unknown"), durable=True)
            self.run.tell(self._outcome(approval), "approval", key=approval)

    async def before_turn(self) -> None:
        for decision in list(self._late.values()):
            asked = self._asked[decision.id]
            if not decision.granted:
                text = f"Your request for `{one_line(asked.subject, 200)}` was denied. {decision.note}"
            elif asked.kind == "sandbox":
                text = self._widen(cast(Profile, asked.subject))
            elif asked.kind == "command":
                if asked.id not in self._begun:
                    await self._carry_out(asked.id, asked.subject)
                text = self._outcome(asked.id)
            else:
                text = f"`{one_line(asked.subject, 200)}` was approved, but its cell was lost. Call it again."
            self.run.tell(text.strip(), "approval", "steer", key=asked.id)

    async def accepts(self, answer: Json) -> bool:
        await self.before_turn()
        return True

    async def _carry_out(self, approval: str, command: str) -> ApprovedCommandEnded:
        run = self.run
        spec = run.tree.sandboxes.spec(run)
        run.record(ApprovedCommandStarted(id=approval), durable=True)
        try:
            with run.excused():
                async with run.policy(Checkpoints).acting():
                    done = await run_outside(spec, command, run.state.terms.limits.cell_seconds)
        except asyncio.CancelledError:
            run.record(ApprovedCommandEnded(id=approval, status="interrupted"), durable=True)
            raise
        except OSError as error:
            ended = ApprovedCommandEnded(id=approval, status="exited", exit_code=127, output=str(error))
        else:
            ended = ApprovedCommandEnded(
                id=approval,
                status="timeout" if done.exit_code is None else "exited",
                exit_code=done.exit_code,
                output=done.output,
            )
        return run.record(ended, durable=True)

    def _outcome(self, approval: str) -> str:
        ended, command = self._ended[approval], one_line(self._asked[approval].subject, 200)
        how = _OUTCOMES.get(ended.status) or f"exited with code {ended.exit_code}"
        return f"The approved command `{command}` {how}.\n{ended.output}".strip()

    def _widen(self, profile: Profile) -> str:
        run = self.run
        if is_wider(profile, than=run.state.terms.sandbox):
            terms = dataclasses.replace(run.state.terms, sandbox=profile)
            run.record(RunResumed(model=run.state.model, terms=terms), durable=True)
            run.tree.sandboxes.warm(run)
        return (
            f"From your next cell the sandbox is `{run.state.terms.sandbox}`. Your variables move with you; "
            "files in /tmp, and processes that cells started, do not."
        )


def _stated(reason: str) -> str:
    if not reason.strip():
        raise Refusal("Give a reason: the person decides by it.", "ValueError")
    return clip(reason, 1000)
