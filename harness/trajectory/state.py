"""A run's state, as a fold over its events."""

from collections.abc import Callable
from typing import Any

import msgspec

from harness.base.conversation import Answered, Json, Observed, Said, Turn, Usage
from harness.base.layer import Trees
from harness.trajectory import events as ev
from harness.trajectory.event import Event, moment

_CELL_NOTES = {
    "timeout": "The cell passed its time limit and was interrupted. For long commands use `background`.",
    "interrupted": "The cell was interrupted.",
    "died": "The kernel died. Its variables are lost, and the cell was not run again.",
    "unknown": "The runner stopped during this cell, so its outcome is unknown. Check before repeating it.",
}


class Proposal(msgspec.Struct, frozen=True):
    """An answer that the model has given. Policies may yet send it back."""

    answer: Json


class State:
    def __init__(self, start: ev.RunStarted) -> None:
        self.start = start
        self.model = start.model
        self.terms = start.terms
        self.trees = Trees(start.tree, start.layers)
        self.since = ev.Spent()
        self.standing = ev.StatusChanged(status="running", time=start.time)  # the latest status event
        self.turns: list[Turn] = []
        self.inbox: list[ev.Message] = []
        self.keys: set[str] = set()
        self.open_calls: dict[str, bool] = {}  # calls with no result yet -> whether the cell began
        self.proposal: Proposal | None = None
        self.usage = Usage()  # this run's own
        self.replies = 0
        self.seconds = 0.0  # spent active, up to the latest status event
        self.measured = (0, 0)  # (tokens, turns): the provider's count for the conversation's first turns
        self.shown = set(start.shown)
        self.children: dict[str, str] = {}  # run -> name, deleted ones too
        self.edits: list[ev.EditMade] = []
        self._time = start.time

    @property
    def status(self) -> ev.Status:
        return self.standing.status

    @property
    def logged_seconds(self) -> float:
        """Spent active, up to the latest event of any kind."""
        stretch = moment(self._time) - moment(self.standing.time) if self.status in ev.ACTIVE else 0.0
        return self.seconds + stretch

    def apply(self, event: Event) -> None:
        if step := _STEPS.get(type(event)):
            step(self, event)
        self._time = event.time

    def _resumed(self, event: ev.RunResumed) -> None:
        if self.status in ev.ACTIVE:  # Its host died, or it is live: the time since does not count twice.
            self.seconds = self.logged_seconds
            self.standing = ev.StatusChanged(status=self.status, reason=self.standing.reason, time=event.time)
        if event.model != self.model:
            self.measured = (0, 0)
        self.model, self.terms, self.since = event.model, event.terms, event.since or self.since

    def _status(self, event: ev.StatusChanged) -> None:
        if self.status in ev.ACTIVE:
            self.seconds += moment(event.time) - moment(self.standing.time)
        self.standing = event

    def _message(self, event: ev.Message) -> None:
        self.inbox.append(event)
        self.shown.update(event.shown)
        if event.key:
            self.keys.add(event.key)

    def _delivered(self, event: ev.Delivered) -> None:
        numbers = set(event.messages)
        taken = [message for message in self.inbox if message.seq in numbers]
        self.inbox = [message for message in self.inbox if message.seq not in numbers]
        images = tuple(image for message in taken for image in message.images)
        self.turns.append(Said("\n\n".join(map(as_read, taken)), images))
        self.proposal = None

    def _reply(self, event: ev.Reply) -> None:
        self.usage += event.usage
        self.replies += 1
        if event.usage.input_tokens:
            self.measured = (event.usage.input_tokens, len(self.turns))
        if event.calls or event.text.strip():
            self.turns.append(Answered(event.text, event.calls, event.model, event.native))
        self.open_calls = {call.id: False for call in event.calls}
        self.proposal = None if event.calls or event.problem else Proposal(event.text.strip())

    def _model_called(self, event: ev.ModelCalled) -> None:
        self.usage += event.usage

    def _cell_started(self, event: ev.CellStarted) -> None:
        self.open_calls[event.call] = True

    def _cell_finished(self, event: ev.CellFinished) -> None:
        self.open_calls.pop(event.call, None)
        images = tuple(image for image in event.images if not image.is_drawing)
        self.turns.append(Observed(event.call, as_observed(event), images))
        if event.finished:
            self.proposal = Proposal(event.answer)

    def _compacted(self, event: ev.Compacted) -> None:
        self.turns = [Said(event.text), *self.turns[len(self.turns) - event.kept :]]
        self.measured = (0, 0)
        self.shown = set(self.start.shown)

    def _harness_changed(self, event: ev.HarnessChanged) -> None:
        self.trees = Trees(event.tree, event.layers)

    def _child_started(self, event: ev.ChildStarted) -> None:
        self.children[event.child] = event.name

    def _edit_made(self, event: ev.EditMade) -> None:
        self.edits.append(event)


_STEPS: dict[type[Event], Callable[[State, Any], None]] = {
    ev.RunResumed: State._resumed,
    ev.StatusChanged: State._status,
    ev.Message: State._message,
    ev.Delivered: State._delivered,
    ev.Reply: State._reply,
    ev.ModelCalled: State._model_called,
    ev.CellStarted: State._cell_started,
    ev.CellFinished: State._cell_finished,
    ev.Compacted: State._compacted,
    ev.HarnessChanged: State._harness_changed,
    ev.ChildStarted: State._child_started,
    ev.EditMade: State._edit_made,
}


def as_read(message: ev.Message) -> str:
    """A message as the model reads it. The runner's own are marked, so that none passes for the person's."""
    return f"[runner] {message.text}" if message.source == "runner" else message.text


def as_observed(cell: ev.CellFinished) -> str:
    """A cell's result as the model reads it."""
    note = "Your answer is recorded." if cell.finished else _CELL_NOTES.get(cell.status)
    return "\n".join(filter(None, [cell.output.rstrip("\n"), note and f"[{note}]"])) or "[No output.]"
