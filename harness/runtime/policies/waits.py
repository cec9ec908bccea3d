"""`goal.wait`: a pause between two turns, where it needs no kernel, slot or model."""

import time

from harness.conversation import Json
from harness.runtime.durations import seconds_in
from harness.runtime.policies.family import Family
from harness.runtime.policies.jobs import Jobs
from harness.runtime.policy import Policy, host_call
from harness.trajectory.event import Event
from harness.trajectory.events import Delivered
from harness.trajectory.goal_events import GoalClaimed, GoalSet, WaitAsked

LONGEST = 30 * 86400
_GLANCE = 5.0  # seconds between looks at the wall clock, since timers stand still while a machine sleeps


class Waits(Policy):
    order = 4  # before a slot is taken
    observes = (WaitAsked, Delivered, GoalClaimed, GoalSet)
    asked: WaitAsked | None = None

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
        run, family, jobs = self.run, self.run.policy(Family), self.run.policy(Jobs)
        working, running = [child for child in run.children if child.active], jobs.running()
        await family.before_turn()  # A subagent's result is a message too, and so is a job's.
        await jobs.before_turn()

        def woken() -> bool:
            ended = not all(child.active for child in working) or jobs.running() != running
            return run.has_mail or self.asked is not asked or ended

        if not woken():
            with run.waiting(f"until {time.strftime('%Y-%m-%d %H:%M:%S %Z', time.localtime(asked.until))}"):
                while (left := asked.until - time.time()) > 0 and not await run.tree.until(
                    woken, min(left, _GLANCE)
                ):
                    run.tree.changed()  # Lets the tree forget the wait that timed out.
        if self.asked is asked:
            text = "Your wait was cut short by a message." if woken() else "Your wait is over."
            run.tell(text, "goal", "steer", key=f"wait:{asked.seq}")
