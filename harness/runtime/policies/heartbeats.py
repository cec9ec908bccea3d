"""Prompts that reach a run at intervals, and wake it when it has finished."""

import asyncio
import time

from msgspec import structs

from harness.base.durations import seconds_in, spelled
from harness.base.errors import UsageError
from harness.base.ids import new_id
from harness.base.text import count, one_line
from harness.runtime.policy import Ending, Policy, host_call
from harness.runtime.request import Heartbeat
from harness.runtime.run import Run
from harness.trajectory.event import Event, moment
from harness.trajectory.events import ACTIVE, HeartbeatDeleted, HeartbeatSet, Message, Owner, StatusChanged

LEAST_SECONDS, MOST_SECONDS = 1, 30 * 86400
MAX_HEARTBEATS = 20
MAX_CHARACTERS = 4000
_GLANCE = 5.0  # seconds between looks at the wall clock, since timers stand still while a machine sleeps


class Heartbeats(Policy):
    observes = (HeartbeatSet, HeartbeatDeleted, Message, StatusChanged)

    def __init__(self, run: Run, *, headless: bool) -> None:
        self.run, self._headless = run, headless
        self.beats: dict[str, Heartbeat] = {}
        self._last: dict[str, int] = {}  # the event that each counts from, which names its next tick
        self._timer: asyncio.TimerHandle | None = None
        self._explained = False

    def observe(self, event: Event) -> None:
        match event:
            case HeartbeatSet():
                due = moment(event.time) + event.seconds
                self.beats[event.id] = Heartbeat(event.id, event.prompt, event.seconds, event.owner, due)
                self._last[event.id] = event.seq
            case HeartbeatDeleted():
                self.beats.pop(event.id, None)
            case Message(source="runner") if beat := self.beats.get(event.sender or ""):
                self.beats[beat.id] = structs.replace(beat, due=moment(event.time) + beat.interval)
                self._last[beat.id] = event.seq
            case StatusChanged(status="stopped"):
                self.beats.clear()

    def add(self, prompt: str, interval: float | str, owner: Owner) -> Heartbeat:
        if self.run.parent:
            raise UsageError("Only a root run has heartbeats. A subagent can `await goal.wait(seconds)`.")
        if self.run.state.status == "stopped":
            raise UsageError(f"Run {self.run.id} was stopped. Resume it first.")
        if len(self.beats) >= MAX_HEARTBEATS:
            raise UsageError(f"A run has at most {MAX_HEARTBEATS} heartbeats. Delete one first.")
        return self._set(new_id("h"), prompt, interval, owner)

    def remove(self, id: str, by: Owner) -> None:
        self.run.record(HeartbeatDeleted(id=self._find(id, by).id), durable=True)
        self.run.changed()

    @host_call("heartbeat.create")
    async def create(self, prompt: str, interval: float | str) -> Heartbeat:
        return self.add(prompt, interval, "agent")

    @host_call("heartbeat.list")
    async def listed(self) -> list[Heartbeat]:
        return list(self.beats.values())

    @host_call("heartbeat.update")
    async def update(
        self, id: str, prompt: str | None = None, interval: float | str | None = None
    ) -> Heartbeat:
        old = self._find(id, "agent")
        prompt, interval = (
            old.prompt if prompt is None else prompt,
            old.interval if interval is None else interval,
        )
        return self._set(id, prompt, interval, "agent")

    @host_call("heartbeat.delete")
    async def delete(self, id: str) -> None:
        self.remove(id, "agent")

    async def opened(self) -> None:
        self._arm()

    async def started(self) -> None:
        self._arm()

    async def before_turn(self) -> None:
        self._tick()

    async def recap(self) -> str:
        lines = [
            f"- {b.id}, every {spelled(b.interval)}: {one_line(b.prompt, 200)}" for b in self.beats.values()
        ]
        return "\n".join(["Your heartbeats (see `rlm_heartbeat`):", *lines]) if lines else ""

    async def ending(self, ending: Ending) -> None:
        if self.beats and ending.status == "done" and self._headless and not self._explained:
            self._explained = True
            self.run.remark(
                f"It has {count(len(self.beats), 'heartbeat')}, which the daemon will wake it for: see "
                "`harness schedule`. With no daemon, nothing is sent until the run is resumed."
            )

    async def ended(self, ending: Ending) -> None:
        self._arm()  # which also leaves a client time to see this ending

    def holds_open(self) -> bool:
        """What a person, a limit or a fault ended stays ended. An outage may pass."""
        standing = self.run.state.standing
        wakeable = standing.status in (*ACTIVE, "done") or standing.cause == "outage"
        return bool(self.beats) and wakeable and self.run.log.path.exists()

    async def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _find(self, id: str, by: Owner) -> Heartbeat:
        if not (beat := self.beats.get(id)):
            raise UsageError(f"There is no heartbeat {id!r}. The run has: {', '.join(self.beats) or 'none'}.")
        if by == "agent" and beat.owner == "user":
            raise UsageError(f"{id} is the user's heartbeat, and only they can change it.")
        return beat

    def _set(self, id: str, prompt: str, interval: float | str, owner: Owner) -> Heartbeat:
        if not prompt.strip() or len(prompt) > MAX_CHARACTERS:
            raise UsageError(f"A heartbeat's prompt has 1 to {MAX_CHARACTERS:,} characters.")
        seconds = seconds_in(interval, LEAST_SECONDS, MOST_SECONDS)
        self.run.record(HeartbeatSet(id=id, prompt=prompt, seconds=seconds, owner=owner), durable=True)
        self._arm()
        return self.beats[id]

    def _arm(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self.holds_open() and not self.run.closing:
            soonest = min(beat.due for beat in self.beats.values()) - time.time()
            delay = min(max(soonest, LEAST_SECONDS), _GLANCE)
            self._timer = asyncio.get_running_loop().call_later(delay, self._ring)

    def _ring(self) -> None:
        # At work it gets ticks between turns: one during each slow reply would keep it from finishing.
        run = self.run
        if self.holds_open() and not run.closing and (not run.busy or run.state.status == "waiting"):
            self._tick()
        run.changed()
        self._arm()

    def _tick(self) -> None:
        now = time.time()
        for beat in list(self.beats.values()):
            if beat.due > now + beat.interval:  # The clock was set back.
                self.beats[beat.id] = structs.replace(beat, due=now + beat.interval)
            elif beat.due <= now and all(message.sender != beat.id for message in self.run.state.inbox):
                whose = "The user's" if beat.owner == "user" else "Your"
                text = f"{whose} heartbeat {beat.id}: {beat.prompt}"
                self.run.tell(text, beat.id, "steer", key=f"{beat.id}:{self._last[beat.id]}")
