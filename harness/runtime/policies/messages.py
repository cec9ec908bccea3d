"""`agent_message`: words between a parent, its children and their siblings. The host names the sender."""

import collections
import time
from collections.abc import Callable
from typing import Literal

from harness.base.conversation import Answered, Json, Said
from harness.base.text import clip
from harness.kernel.interface import Refusal
from harness.runtime.policies.history import broke_a_rule
from harness.runtime.policy import Policy, host_call
from harness.runtime.run import Run
from harness.trajectory.event import Event
from harness.trajectory.events import Delivered, Message

Role = Literal["parent", "sibling", "child"]
MAX_CHARACTERS = 16_000
MAX_HOPS = 32  # messages that each answer the one before, with no word from a person or a timer between
MAX_PER_MINUTE = 120  # from one agent to one other
_SEEN_AS: dict[Role, Role] = {"parent": "child", "child": "parent", "sibling": "sibling"}


class Messages(Policy):
    """`roots` gives the siblings of a root run."""

    observes = (Message, Delivered)

    def __init__(self, run: Run, roots: Callable[[], list[Run]]) -> None:
        self.run, self._roots = run, roots
        self.hops = 0  # of the chain that this run is answering
        self._queued: dict[int, Message] = {}
        self._sent: dict[str, collections.deque[float]] = {}

    def observe(self, event: Event) -> None:
        if isinstance(event, Message) and event.mode != "notice":
            self._queued[event.seq] = event
        elif isinstance(event, Delivered):
            read = [self._queued.pop(seq) for seq in event.messages if seq in self._queued]
            self.hops = min((message.hops for message in read), default=self.hops)

    @host_call("agent_message.send")
    async def send(
        self,
        text: str,
        receiver_role: Role | None = None,
        receiver_name: str | None = None,
        mode: Literal["steer", "follow_up"] = "steer",
    ) -> list[Json]:
        if not text.strip() or len(text) > MAX_CHARACTERS:
            raise Refusal(
                f"A message has 1 to {MAX_CHARACTERS:,} characters. Put data in a file.", "ValueError"
            )
        if self.hops >= MAX_HOPS:
            raise Refusal(f"This exchange is {MAX_HOPS} messages long, which is the limit. Finish your task.")
        receivers = self._receivers(receiver_role, receiver_name)
        for _, receiver in receivers:
            self._within_rate(receiver)
        return [self._deliver(text, role, receiver, mode) for role, receiver in receivers]

    @host_call("agent_message.list")
    async def list_agents(self) -> list[Json]:
        return [
            {
                "name": _name(run),
                "run": run.id,
                "role": role,
                "status": run.state.status,
                "task": run.start.title,
            }
            for role, run in self._relatives(None)
        ]

    @host_call("agent_message.status")
    async def status(self, id: str) -> str:
        run, _, seq = id.partition("#")
        receiver = self._receivers(None, run)[0][1]
        return "queued" if any(str(message.seq) == seq for message in receiver.state.inbox) else "delivered"

    @host_call("agent_message.recent")
    async def recent(self, name: str, limit: int = 8) -> list[Json]:
        rows, state = [], self._receivers(None, name)[0][1].state
        if any(map(broke_a_rule, state.edits)):
            raise Refusal(f"The rules rejected an edit of {name}'s, so its turns are not shown. Message it.")
        for turn in state.turns[-min(max(limit, 1), 50) :]:
            code = [call.code for call in turn.calls] if isinstance(turn, Answered) else []
            kind = (
                "reply" if isinstance(turn, Answered) else "message" if isinstance(turn, Said) else "output"
            )
            rows.append({"type": kind, "text": clip("\n".join(filter(None, [turn.text, *code])), 1000)})
        return rows

    def _relatives(self, only: Role | None) -> list[tuple[Role, Run]]:
        run = self.run
        found: list[tuple[Role, Run]] = (
            [("parent", run.parent)] if run.parent and only in (None, "parent") else []
        )
        if only in (None, "sibling"):
            peers = run.parent.subagents if run.parent else self._roots()
            found += [("sibling", peer) for peer in peers if peer is not run]
        if only in (None, "child"):
            found += [("child", child) for child in run.subagents]
        return found

    def _receivers(self, role: Role | None, name: str | None) -> list[tuple[Role, Run]]:
        if role is None and name in (None, "parent"):
            role, name = "parent", None
        found = self._relatives(role)
        if name not in (None, "*"):
            found = [(each, run) for each, run in found if name in (run.id, _name(run))]
            if len(found) > 1:
                raise Refusal(f"{len(found)} agents are named {name!r}. Give receiver_role or a run id.")
        if not found:
            whom = " ".join(filter(None, [role or "parent, sibling or child", name and f"named {name!r}"]))
            raise Refusal(f"You have no {whom}. See `await agent_message.list_agents()`.", "LookupError")
        return found

    def _within_rate(self, receiver: Run) -> None:
        times = self._sent.get(receiver.id, collections.deque())
        if len(times) == MAX_PER_MINUTE and time.monotonic() - times[0] < 60:
            raise Refusal(
                f"At most {MAX_PER_MINUTE} messages a minute go to one agent. Send fewer, larger ones."
            )

    def _deliver(self, text: str, role: Role, receiver: Run, mode: Literal["steer", "follow_up"]) -> Json:
        self._sent.setdefault(receiver.id, collections.deque(maxlen=MAX_PER_MINUTE)).append(time.monotonic())
        header = f"[message from your {_SEEN_AS[role]} {_name(self.run)}]"
        message = Message(
            source="agent", sender=self.run.id, text=f"{header} {text}", mode=mode, hops=self.hops + 1
        )
        # What a person or a limit ended stays ended, unless its own parent calls on it.
        wake = role == "child" or (role == "sibling" and receiver.state.status == "done")
        logged = receiver.post(message, wake=wake and not self.run.halting)
        return {
            "id": f"{receiver.id}#{logged.seq if logged else 0}",
            "receiver": _name(receiver),
            "status": "queued",
        }


def _name(run: Run) -> str:
    return run.start.name or run.id
