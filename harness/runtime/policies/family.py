"""A run and its children: each ending is reported once, and no run finishes before its descendants."""

import json
from typing import TYPE_CHECKING

from harness.conversation import Json
from harness.kernel.interface import Refusal
from harness.runtime.policies.jobs import Jobs
from harness.runtime.policies.messages import Messages
from harness.runtime.policy import Ending, Policy, host_call
from harness.text import clip, count, one_line
from harness.trajectory.event import Event
from harness.trajectory.events import ACTIVE, ChildDeleted, ChildReported, Message, StatusChanged

if TYPE_CHECKING:
    from harness.runtime.run import Run

_QUIET = 1.0  # seconds with no further result, after which those in hand are worth a turn
_QUOTED = 40_000  # characters of results in one turn


async def stop(run: "Run", reason: str) -> None:
    """End a run and its descendants. All are told before any is waited for, so none starts another."""
    members = list(run.family())
    for member in members:
        member.halt(Ending("stopped", reason))
    for member in members:
        await member.idle()
        due_to_wake = any(policy.holds_open() for policy in member.policies)
        if member.state.status in (*ACTIVE, "interrupted") or due_to_wake:
            member.record(StatusChanged(status="stopped", reason=reason, usage=member.account.usage))
        await member.policy(Jobs).kill_all()


class Family(Policy):
    order = 20
    observes = (ChildReported,)

    def __init__(self, run: "Run") -> None:
        super().__init__(run)
        self._reported: dict[str, int] = {}
        self._awaited: list[str] = []
        self._endings = 0  # of children, since this host opened the run
        self._due = True  # there may be an ending to report

    def observe(self, event: Event) -> None:
        if isinstance(event, ChildReported):
            self._reported[event.child] = event.ending

    @host_call("rlm.result")
    async def result(self, run: str) -> Json:
        child = self._child(run)
        if child.active:
            self._awaited.append(child.id)
            try:
                with self.run.waiting(f"for {child.start.name}"):
                    while child.active:
                        await child.at_rest.wait()
            finally:
                self._awaited.remove(child.id)
                self._due = True
        standing = self._claim(child)
        if standing.status != "done":
            raise Refusal(_outcome(child))
        return standing.answer

    @host_call("rlm.stop")
    async def stop_child(self, run: str) -> None:
        child = self._child(run)
        if any(member.active for member in child.family()):
            await stop(child, "Its parent stopped it.")
            self._claim(child)

    @host_call("rlm.delete")
    async def delete(self, run: str) -> None:
        child = self._child(run)
        await self.stop_child(run)
        self.run.record(ChildDeleted(child=child.id))
        for member in child.family():
            await member.idle()
            member.kernel.snapshot.unlink(missing_ok=True)

    @host_call("rlm.list")
    async def list_children(self) -> list[dict[str, str | None]]:
        return [
            {
                "run": child.id,
                "name": child.start.name,
                "branch": child.start.branch,
                "status": child.state.status,
            }
            for child in self.run.policy(Messages).children()
        ]

    async def started(self) -> None:
        for child in self.run.children:
            if child.state.status in (*ACTIVE, "interrupted"):
                child.wake()

    async def before_turn(self) -> None:
        self._report()

    async def accepts(self, answer: Json) -> bool:
        run, tree = self.run, self.run.tree
        if working := sum(child.active for child in run.children):
            with run.waiting(f"for {count(working, 'subagent')}"):
                await tree.until(lambda: run.has_mail or self._unreported() or not self._working())
                # Results that arrive together cost one turn.
                seen = -1
                while seen != self._endings and not run.has_mail:
                    seen = self._endings
                    await tree.until(lambda: run.has_mail or not self._working(), _QUIET)
        self._report()
        return not run.has_mail and (not self._working() or await self.accepts(answer))

    async def recap(self) -> str:
        children = self.run.policy(Messages).children()
        shown = sorted(children, key=lambda child: not child.active)[:40]
        lines = [f"- {c.start.name} ({c.state.status}): {one_line(c.start.title, 80)}" for c in shown]
        head = f"Your {count(len(children), 'subagent')}; `await rlm.list_subagents()` gives their handles:"
        return "\n".join([head, *lines]) if lines else ""

    async def ending(self, ending: Ending) -> None:
        if ending.status == "done":
            return
        descendants = list(self.run.family())[1:]
        # Only `stop` is final. After any other ending, a resume picks the descendants up again.
        passed_on = Ending(
            "stopped" if ending.status == "stopped" else "interrupted", "The run above it ended."
        )
        for member in descendants:
            member.halt(passed_on)
        for member in descendants:
            await member.idle()

    async def ended(self, ending: Ending) -> None:
        if parent := self.run.parent:
            family = parent.policy(Family)
            family._endings += 1
            family._due = True
            self.run.tree.changed()

    def _child(self, reference: str) -> "Run":
        if child := self.run.policy(Messages).child_named(reference):
            return child
        raise Refusal(f"You have no subagent {reference!r}. See `await rlm.list_subagents()`.", "LookupError")

    def _working(self) -> bool:
        return any(child.active for child in reversed(self.run.children))

    def _claim(self, child: "Run") -> StatusChanged:
        standing = child.state.standing
        if self._reported.get(child.id) != standing.seq:
            self.run.record(ChildReported(child=child.id, ending=standing.seq))
        return standing

    def _unreported(self) -> list["Run"]:
        if not self._due:
            return []
        found = [
            child
            for child in self.run.policy(Messages).children()
            if not child.active and child.id not in self._awaited
            if self._reported.get(child.id) != child.state.standing.seq
            and _key(child) not in self.run.state.keys
        ]
        self._due = bool(found)
        return found

    def _report(self) -> None:
        self._due = self._due or bool(self.run.state.children)
        ended = self._unreported()
        for child in ended:
            text = clip(_outcome(child), max(min(_QUOTED // len(ended), 4000), 120))
            if text != _outcome(child):
                text += f"\nAll of it: await rlm.get({child.start.name!r}).result()"
            hops = child.policy(Messages).hops + 1
            self.run.post(Message(source="agent", sender=child.id, text=text, key=_key(child), hops=hops))


def _key(child: "Run") -> str:
    return f"result:{child.id}:{child.state.standing.seq}"


def _outcome(child: "Run") -> str:
    standing, where = child.state.standing, f" on branch {child.start.branch}" if child.start.branch else ""
    if standing.status != "done":
        return f"[subagent {child.start.name} ended as {standing.status}{where}] {standing.reason or ''}"
    answer = standing.answer
    text = answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)
    return f"[subagent {child.start.name} finished{where}] {text}"
