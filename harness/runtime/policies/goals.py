"""A goal keeps a run working until the agent completes it, is blocked, or reaches a limit."""

import collections
import time

from harness.base.conversation import Json
from harness.base.durations import seconds_in
from harness.base.errors import UsageError
from harness.base.text import clip, instructions
from harness.kernel.interface import Refusal
from harness.runtime.policies.checks import Checks
from harness.runtime.policies.children import Children
from harness.runtime.policies.jobs import Jobs
from harness.runtime.policy import Ending, Policy, host_call
from harness.runtime.request import Goal
from harness.runtime.run import Run
from harness.trajectory.event import Event
from harness.trajectory.events import (
    CellFinished,
    Delivered,
    GoalClaimed,
    GoalSet,
    Message,
    Reply,
    RunResumed,
    StatusChanged,
    WaitAsked,
)
from harness.trajectory.state import Proposal

MAX_CHARACTERS = 16_000
MAX_STALLS = 8  # finishes in a row, with the goal open and nothing new tried between them
LONGEST = 30 * 86400
_GLANCE = 5.0  # seconds between looks at the wall clock, since timers stand still while a machine sleeps


class Goals(Policy):
    observes = (GoalSet, GoalClaimed, WaitAsked, RunResumed, Reply, StatusChanged)

    def __init__(self, run: Run, checks: Checks) -> None:
        self.run, self._checks = run, checks
        self._agreed = run.start.terms.goal
        self._text = (self._agreed or "").strip() or None
        self._set_at = 0  # the event that set it
        self._complete = False
        self._claim: GoalClaimed | None = None
        self._stalls = 0
        self._tried: collections.deque[int] = collections.deque(maxlen=50)
        self._failed = False  # a cell of this turn

    def observe(self, event: Event) -> None:
        match event:
            case GoalSet():
                self._replace(event.text, event.seq)
            case RunResumed() if event.terms.goal != self._agreed:
                self._agreed = event.terms.goal
                self._replace(self._agreed, event.seq)
            case GoalClaimed():
                self._claim = event
            case Reply() | WaitAsked() | StatusChanged(status="blocked"):
                self._claim = None
            case StatusChanged(status="done") if self._claim:
                self._complete, self._claim = True, None

    def current(self) -> Goal | None:
        if self._text is None:
            return None
        tokens = self.run.account.usage.tokens
        if self._complete:
            return Goal(self._text, "complete", tokens)
        return Goal(self._text, "blocked" if self.run.state.status == "blocked" else "open", tokens)

    def set(self, text: str) -> None:
        """Give the run this goal, and set it to work."""
        if not text.strip() or len(text) > MAX_CHARACTERS:
            raise UsageError(f"A goal has 1 to {MAX_CHARACTERS:,} characters. Put the detail in a file.")
        self.run.record(GoalSet(text=text), durable=True)
        self._introduce()

    def clear(self) -> None:
        was_open = self._open
        self.run.record(GoalSet(), durable=True)
        if was_open:
            self.run.tell("The user withdrew your goal. Do no more for it.", "goal")

    @host_call("goal.get")
    async def get(self) -> Goal | None:
        return self.current()

    @host_call("goal.complete")
    async def complete(self, summary: str = "") -> None:
        self._assert(GoalClaimed(outcome="complete", text=summary))

    @host_call("goal.blocked")
    async def blocked(self, reason: str) -> None:
        if not reason.strip():
            raise Refusal("Say what is in the way, and what a person could do about it.", "ValueError")
        self._assert(GoalClaimed(outcome="blocked", text=clip(reason, 4000)))

    async def started(self) -> None:
        self._stalls = 0
        self._introduce()
        await self._follow_claim("")

    async def before_turn(self) -> None:
        self._failed = False
        self._introduce()

    async def after_cell(self, cell: CellFinished) -> None:
        self._failed |= cell.status not in ("ok", "skipped")

    async def after_turn(self, reply: Reply) -> None:
        work = hash(tuple(call.code for call in reply.calls))
        if reply.calls and not self.run.state.proposal and work not in self._tried:
            self._tried.append(work)
            self._stalls = 0
        if self._claim and self._failed:
            self.run.tell("The goal stays open, because a cell of that turn failed.", "goal", "steer")
        await self._follow_claim(reply.text.strip())

    async def accepts(self, answer: Json) -> bool:
        if not self._open or (self._claim and self._claim.outcome == "complete"):
            return True
        self._stalls += 1
        if self._stalls >= MAX_STALLS:
            raise Ending(
                "limit", f"The goal is open, and the agent stopped {MAX_STALLS} times with no new work."
            )
        self.run.tell(instructions("goal-open").format(goal=self._text), "goal", "steer")
        return False

    async def recap(self) -> str:
        return instructions("goal").format(goal=self._text) if self._open else ""

    @property
    def _open(self) -> bool:
        return self._text is not None and not self._complete

    def _replace(self, text: str | None, seq: int) -> None:
        self._text, self._set_at = (text or "").strip() or None, seq
        self._complete, self._claim, self._stalls = False, None, 0

    def _introduce(self) -> None:
        if self._open and (key := f"goal:{self._set_at}") not in self.run.state.keys:
            text = instructions("goal").format(goal=self._text)
            self.run.post(Message(source="runner", sender="goal", text=text, key=key))

    def _assert(self, claim: GoalClaimed) -> None:
        if not self._open:
            raise Refusal("You have no open goal. End your task with finish(value) or a reply.")
        self.run.record(claim, durable=True)

    async def _follow_claim(self, said: str) -> None:
        """A message that is unread may change the agent's mind, so it comes first."""
        if not (claim := self._claim) or any(each.mode == "steer" for each in self.run.state.inbox):
            return
        if claim.outcome == "complete":
            state = self.run.state
            state.proposal = state.proposal or Proposal(claim.text or said or "The goal is complete.")
        elif not await self._checks.pushes():
            raise Ending("blocked", claim.text)


class Waits(Policy):
    observes = (WaitAsked, Delivered, GoalClaimed, GoalSet)
    asked: WaitAsked | None = None

    def __init__(self, run: Run, children: Children, jobs: Jobs) -> None:
        self.run, self._children, self._jobs = run, children, jobs

    def observe(self, event: Event) -> None:
        self.asked = event if isinstance(event, WaitAsked) else None

    @host_call("goal.wait")
    async def wait(self, seconds: float | str) -> str:
        self.run.record(WaitAsked(until=time.time() + seconds_in(seconds, 0, LONGEST)), durable=True)
        return "The wait begins when this turn ends."

    async def before_turn(self) -> None:
        await self._rest()
        if self.asked and any(message.mode == "follow_up" for message in self.run.state.inbox):
            # Left unread, it would cut short every later wait.
            self.run.record(Delivered(messages=tuple(message.seq for message in self.run.state.inbox)))

    async def accepts(self, answer: Json) -> bool:
        await self._rest()
        return not self.run.has_mail

    async def _rest(self) -> None:
        if not (asked := self.asked):
            return
        run, children, jobs = self.run, self._children, self._jobs
        working, running = [child for child in run.children if child.active], jobs.running()
        await children.before_turn()  # A subagent's result is a message too, and so is a job's.
        await jobs.before_turn()

        def woken() -> bool:
            ended = not all(child.active for child in working) or jobs.running() != running
            return run.has_mail or self.asked is not asked or ended

        if not woken():
            with run.waiting(f"until {time.strftime('%Y-%m-%d %H:%M:%S %Z', time.localtime(asked.until))}"):
                while (left := asked.until - time.time()) > 0 and not await run.until(
                    woken, min(left, _GLANCE)
                ):
                    run.changed()  # Lets the family forget the wait that timed out.
        if self.asked is asked:
            text = "Your wait was cut short by a message." if woken() else "Your wait is over."
            run.tell(text, "goal", "steer", key=f"wait:{asked.seq}")
