"""A run and its children: each ending is reported once, and no run finishes before its descendants."""

import json
from collections.abc import Iterator

from harness.base.conversation import Json
from harness.base.text import clip, count, one_line
from harness.kernel.interface import Refusal
from harness.runtime.policies.jobs import Jobs
from harness.runtime.policies.messages import Messages
from harness.runtime.policy import Ending, Policy, host_call
from harness.runtime.run import Run, cause_of
from harness.trajectory.event import Event
from harness.trajectory.events import ACTIVE, ChildDeleted, ChildReported, Message, StatusChanged

_QUIET = 1.0  # seconds with no further result, after which those in hand are worth a turn
_QUOTED = 40_000  # characters of results in one turn


class Children(Policy):
    observes = (ChildReported, StatusChanged)

    def __init__(self, run: Run, messages: Messages, jobs: Jobs, above: "Children | None") -> None:
        self.run, self._messages, self._jobs, self._above = run, messages, jobs, above
        self._below: dict[str, Children] = {}  # by child
        if above:
            above._below[run.id] = self
        self._reported: set[tuple[str, int]] = set()  # (child, ending) that a cell received
        self._last: StatusChanged | None = None  # this run's latest ending
        self._overtaken: list[StatusChanged] = []  # its earlier results, which its parent may not have had
        self._awaited: list[str] = []
        self._endings = 0  # of children, since this host opened the run
        self._due = True  # there may be an ending to report

    def observe(self, event: Event) -> None:
        if isinstance(event, ChildReported):
            self._reported.add((event.child, event.ending))
        elif isinstance(event, StatusChanged) and event.status not in ACTIVE:
            if self.run.parent and self._last and self._last.status in ("done", "failed"):
                self._overtaken.append(self._last)
            self._last = event

    async def stop(self, reason: str) -> None:
        """End the run and its descendants. All are told before any is waited for, so none starts another."""
        members = list(self._with_descendants())
        for member in members:
            member.run.halt(Ending("stopped", reason))
        for member in members:
            await (run := member.run).idle()
            due_to_wake = any(policy.holds_open() for policy in run.policies)
            if run.state.status in (*ACTIVE, "interrupted") or due_to_wake:
                run.record(StatusChanged(status="stopped", reason=reason, usage=run.account.usage))
            await member._jobs.kill_all()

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
            raise Refusal(_outcome(child, standing))
        return standing.answer

    @host_call("rlm.stop")
    async def stop_child(self, run: str) -> None:
        child = self._child(run)
        if any(member.active for member in child.with_descendants()):
            await self._below[child.id].stop("Its parent stopped it.")
            self._claim(child)

    @host_call("rlm.delete")
    async def delete(self, run: str) -> None:
        child = self._child(run)
        await self.stop_child(run)
        self.run.record(ChildDeleted(child=child.id))
        for member in child.with_descendants():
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
            for child in self.run.subagents
        ]

    async def started(self) -> None:
        for child in self.run.children:
            if child.state.status in (*ACTIVE, "interrupted"):
                child.wake()
        if self._last and self._last.status != "done":
            cut_short = [child for child in self.run.subagents if _cut_short(child)]
            for child in cut_short:
                child.wake()
            if cut_short:
                text = f"{count(len(cut_short), 'subagent')} that had ended at the limit went back to work."
                self.run.tell(f"{text} Await them again: `await rlm.list_subagents()`.", "family")

    async def before_turn(self) -> None:
        self._report()

    async def accepts(self, answer: Json) -> bool:
        run = self.run
        if working := sum(child.active for child in run.children):
            with run.waiting(f"for {count(working, 'subagent')}"):
                await self.run.until(lambda: run.has_mail or self._unreported() or not self._working())
                # Results that arrive together cost one turn.
                seen = -1
                while seen != self._endings and not run.has_mail:
                    seen = self._endings
                    await self.run.until(lambda: run.has_mail or not self._working(), _QUIET)
        self._report()
        return not run.has_mail and (not self._working() or await self.accepts(answer))

    async def recap(self) -> str:
        children = self.run.subagents
        shown = sorted(children, key=lambda child: not child.active)[:40]
        lines = [f"- {c.start.name} ({c.state.status}): {one_line(c.start.title, 80)}" for c in shown]
        head = f"Your {count(len(children), 'subagent')}; `await rlm.list_subagents()` gives their handles:"
        return "\n".join([head, *lines]) if lines else ""

    async def ending(self, ending: Ending) -> None:
        if ending.status == "done":
            return
        descendants = list(self.run.with_descendants())[1:]
        # Only `stop` is final. After any other ending, a resume picks the descendants up again.
        passed_on = Ending(
            "stopped" if ending.status == "stopped" else "interrupted", "The run above it ended."
        )
        for member in descendants:
            member.halt(passed_on)
        for member in descendants:
            await member.idle()

    async def ended(self, ending: Ending) -> None:
        if above := self._above:
            above._endings += 1
            above._due = True
            self.run.changed()

    def _with_descendants(self) -> Iterator["Children"]:
        yield self
        for child in self.run.children:
            yield from self._below[child.id]._with_descendants()

    def _child(self, reference: str) -> Run:
        if child := self.run.subagent(reference):
            return child
        raise Refusal(f"You have no subagent {reference!r}. See `await rlm.list_subagents()`.", "LookupError")

    def _working(self) -> bool:
        return any(child.active for child in reversed(self.run.children))

    def _claim(self, child: Run) -> StatusChanged:
        standing = child.state.standing
        if (child.id, standing.seq) not in self._reported:
            self.run.record(ChildReported(child=child.id, ending=standing.seq))
        return standing

    def _heard(self, child: Run, ending: StatusChanged) -> bool:
        return (child.id, ending.seq) in self._reported or _key(child, ending) in self.run.state.keys

    def _unreported(self) -> list[Run]:
        if not self._due:
            return []
        found = [
            child
            for child in self.run.subagents
            if not child.active and child.id not in self._awaited
            if not self._heard(child, child.state.standing)
        ]
        self._due = bool(found)
        return found

    def _report(self) -> None:
        self._due = self._due or bool(self.run.state.children)
        self._report_overtaken()
        ended = self._unreported()
        for child in ended:
            ending = child.state.standing
            text = clip(whole := _outcome(child, ending), _room(len(ended)))
            if text != whole:
                text += f"\nAll of it: await rlm.get({child.start.name!r}).result()"
            hops, key = self._below[child.id]._messages.hops + 1, _key(child, ending)
            self.run.post(Message(source="agent", sender=child.id, text=text, key=key, hops=hops))

    def _report_overtaken(self) -> None:
        """A child that was woken before its result was heard has another. That one is worth the turn."""
        missed = []
        for child in self.run.subagents:
            endings = self._below[child.id]._overtaken
            missed += [(child, ending) for ending in endings if not self._heard(child, ending)]
            endings.clear()
        for child, ending in missed:
            text = clip(f"Earlier: {_outcome(child, ending)}", _room(len(missed)))
            key = _key(child, ending)
            self.run.post(Message(source="agent", sender=child.id, text=text, mode="notice", key=key))


def _cut_short(child: Run) -> bool:
    return cause_of(child.state.standing) == "limit-above"


def _room(results: int) -> int:
    return max(min(_QUOTED // results, 4000), 120)


def _key(child: Run, ending: StatusChanged) -> str:
    return f"result:{child.id}:{ending.seq}"


def _outcome(child: Run, ending: StatusChanged) -> str:
    where = f" on branch {child.start.branch}" if child.start.branch else ""
    if ending.status != "done":
        return f"[subagent {child.start.name} ended as {ending.status}{where}] {ending.reason or ''}"
    text = ending.answer if isinstance(ending.answer, str) else json.dumps(ending.answer, ensure_ascii=False)
    return f"[subagent {child.start.name} finished{where}] {text}"
