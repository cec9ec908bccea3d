"""`--plan` and `/plan`: a run only reads until a person approves its answer as a plan."""

import asyncio

from harness.base.conversation import Json
from harness.base.text import as_text, instructions
from harness.kernel.interface import Refusal
from harness.runtime.policies.approvals import Approvals
from harness.runtime.policy import Ending, Policy
from harness.runtime.run import Run
from harness.runtime.terms import planning
from harness.trajectory.event import Event
from harness.trajectory.events import ApprovalAsked, ApprovalDecided, Message, RunResumed

_REFUSED = ("request_approval", "request_sandbox", "harness.edit", "refine.run")


class Planning(Policy):
    observes = (RunResumed, ApprovalAsked, ApprovalDecided, Message)

    def __init__(self, run: Run, approvals: Approvals, in_chat: bool) -> None:
        self.run, self._approvals, self._in_chat = run, approvals, in_chat
        self._plans = run.start.terms.plan is not None
        self._switched = int(self._plans)  # the event at which it last began or ceased to plan
        self._asked: set[str] = set()
        self._unread: ApprovalDecided | None = None  # a decision that the model has not been told

    def observe(self, event: Event) -> None:
        match event:
            case RunResumed() if self._plans != (event.terms.plan is not None):
                self._plans, self._switched = not self._plans, event.seq
            case ApprovalAsked(kind="plan"):
                self._asked.add(event.id)
            case ApprovalDecided(late=True) | ApprovalDecided(granted=True) if event.id in self._asked:
                self._unread = event
            case Message() if self._unread and event.key == self._unread.id:
                self._unread = None

    async def before_turn(self) -> None:
        run = self.run
        if run.parent and (self._plans or run.state.terms.sandbox != "readonly"):
            self._switch(run.root.state.terms.plan is not None)  # A subagent writes nothing for it meanwhile.
        if self._unread:
            self._pass_on(self._unread.granted, self._unread.note, self._unread.id)
        if self._switched:
            run.tell(await self.recap() or self._words("over"), "plan", key=f"plan:{self._switched}")

    async def before_call(self, name: str) -> None:
        if name in _REFUSED and self.run.root.state.terms.plan:
            raise Refusal("Denied until the plan is approved. Make this a step of it.", "PermissionError")

    async def recap(self) -> str:
        return self._words("child" if self.run.parent else "root") if self._plans else ""

    async def accepts(self, answer: Json) -> bool:
        run = self.run
        if run.parent or not self._plans:
            return True
        if self._unread:
            return False
        if run.state.terms.approvals == "deny":
            raise self._unapproved(answer)
        reason = "Nothing is changed until you approve it."
        asking = asyncio.ensure_future(self._approvals.ask("plan", as_text(answer), reason, "a person"))
        asking.add_done_callback(lambda _: run.changed())
        try:  # A message in place of an answer withdraws the question.
            await run.until(lambda: asking.done() or run.has_mail or not self._plans)
        finally:
            asking.cancel()
            await asyncio.wait([asking])
        if not asking.cancelled() and (refusal := asking.exception()):
            if not isinstance(refusal, Refusal):
                raise refusal
            if not (note := str(refusal).removeprefix("Denied.").strip()):
                raise self._unapproved(answer)
            self._pass_on(False, note)
        elif asking.cancelled() and not run.has_mail:  # The person ended the planning another way.
            return True
        return False

    def _pass_on(self, granted: bool, note: str, key: str | None = None) -> None:
        self._switch(self._plans and not granted)
        text = (
            f"{self._words('approved')} {note}" if granted else self._words("revise").replace("$note", note)
        )
        self.run.tell(text.strip(), "plan", "steer", key)

    def _switch(self, plans: bool) -> None:
        run = self.run
        if plans != self._plans:
            run.record(
                RunResumed(model=run.state.model, terms=planning(run.state.terms, plans)), durable=True
            )

    def _unapproved(self, plan: Json) -> Ending:
        run, terms = self.run, self.run.state.terms
        onward = "/plan off" if self._in_chat else f'`harness resume {run.id} --no-plan "Go on."`'
        text = f"The plan is not approved, so nothing was changed. {onward} lets it write."
        if terms.until or terms.goal or terms.schema is not None:  # "done" would claim that these hold.
            return Ending("blocked", text, answer=plan)
        run.remark(text)
        return Ending("done", answer=plan)

    def _words(self, name: str) -> str:
        lines = dict(line.split(": ", 1) for line in instructions("plan").splitlines())
        return lines[name].replace("$profile", self.run.state.terms.sandbox)
