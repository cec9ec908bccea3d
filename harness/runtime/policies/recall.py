"""A later message from the person, a failed check and a compaction each bring their own memories."""

import asyncio

from harness.repo.prompt import recall, render_memories
from harness.runtime.policy import Policy
from harness.trajectory.event import Event
from harness.trajectory.events import Compacted, Message


class Recall(Policy):
    order = 95
    observes = (Compacted,)
    _summary = ""
    _seen = 0

    def observe(self, event: Event) -> None:
        if isinstance(event, Compacted):
            self._summary = event.summary

    async def before_turn(self) -> None:
        run, state, tree = self.run, self.run.state, self.run.tree
        rendered_for_task = not state.turns and run.start.title
        fresh = [message for message in state.inbox if message.seq > self._seen]
        cues = [message.text for message in fresh if message.source == "user" or message.sender == "check"]
        query = "\n".join([*cues, self._summary]).strip()
        self._seen, self._summary = run.log.seq, ""
        if not query or rendered_for_task or run.start.purpose == "refine":
            return
        found = await asyncio.to_thread(
            recall,
            tree.repository,
            tree.view.compiled,
            tree.project,
            query,
            set(state.shown),
            run.start.agent,
        )
        if found:
            shown = tuple(f"{entry.kind}/{entry.name}" for entry in found)
            text = render_memories(found)
            run.post(Message(source="runner", sender="recall", text=text, mode="notice", shown=shown))
