"""Putting a run's events on the screen: those of the past, those that come, and a reply as it is written."""

import re
import time
from dataclasses import dataclass, field

from rich.console import RenderableType

from harness.base.conversation import Usage
from harness.base.settings import ModelSettings
from harness.base.text import one_line
from harness.cli.chat import blocks
from harness.cli.chat.blocks import Prose
from harness.cli.chat.screen import Screen
from harness.trajectory import events as ev
from harness.trajectory.descriptions import is_failure
from harness.trajectory.event import Event, moment
from harness.trajectory.events import ApprovalAsked, ApprovalDecided, GoalSet
from harness.trajectory.store import Store, pending_approvals

_NAMED_CHILDREN = 8  # in one stretch of work; the status line counts the rest
_FENCE = re.compile(r"\s*(`{3,}|~{3,})(.*)")
_CORRECTION = re.compile(
    r"^\W*(no|nope|wrong|actually|stop|don['’]t|never|always)\b"
    r"|\b(instead|i said|i told you|that['’]s (not|wrong)|should have)\b|^아니|말고|하지 ?마|틀렸",
    re.IGNORECASE,
)
_TURNS, _MOST_EVENTS = 3, 80


def settled(text: str) -> int:
    """The length of the Markdown blocks at the start that no further text can change."""
    end = place = 0
    fence, after_blank = "", False
    for line in text.splitlines(keepends=True):
        if after_blank and not fence and not line[0].isspace():
            end = place
        if marks := _FENCE.match(line):
            if not fence:
                fence = marks[1]
            elif marks[1].startswith(fence) and not marks[2].strip():
                fence = ""
        after_blank, place = line.isspace(), place + len(line)
    return end


class Transcript:
    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self.tail = ""  # of the reply that is being written
        self.typed: list[str] = []  # messages that are on the screen before they are in the log
        self.unfolded: RenderableType | None = None  # the whole of what was last folded
        self._shown = ""  # the part of the reply before `tail`
        self._reply = ""
        self._children: list[str] = []

    def stream(self, partial: str) -> None:
        """Finished blocks go to the scrollback, so that a long reply can be read from its start."""
        if not partial:
            return
        if not partial.startswith(self._shown):  # The call failed midway, and began again.
            self._shown = ""
        rest = partial[len(self._shown) :]
        done, self.tail = rest[: settled(rest)], rest[settled(rest) :]
        if done:
            self._shown += done
            self._screen.show(Prose(done))

    def show(self, event: Event) -> None:
        """One of the root's events."""
        match event:
            case ev.Message(source="user") if event.text in self.typed:
                self.typed.remove(event.text)
            case ev.Reply():
                self._finish(event)
            case ev.CellStarted() if f"\n{event.code.strip()}\n```" in self._reply:
                pass  # A model with no tool calls wrote it in its reply.
            case ev.ChildStarted():
                self._started(event)
            case ev.StatusChanged() if event.status not in ev.ACTIVE:
                self._ended(event)
            case _:
                self._show_block(event)

    def show_of_child(self, run: str, name: str, event: Event) -> None:
        if isinstance(event, ev.EditMade | ApprovalDecided):
            self._show_block(event)
        elif isinstance(event, ev.Remarked) and event.warning:
            self._screen.show(blocks.problem(f"{name}: {event.text}", "yellow"), aside=True, close=True)
        elif isinstance(event, ev.StatusChanged) and event.status not in ev.ACTIVE and run in self._children:
            text = f"{name}: {event.status}. {one_line(event.reason or '', 200)}"
            self._screen.show(blocks.remark(text), aside=True, close=True)

    def _show_block(self, event: Event) -> None:
        if block := blocks.block_of(event):
            close = isinstance(event, ev.CellFinished | ev.EditMade | ev.ChildStarted | ApprovalDecided)
            self._screen.show(block, aside=True, close=close)
        if blocks.is_folded(event):
            self.unfolded = blocks.block_of(event, whole=True)

    def _finish(self, reply: ev.Reply) -> None:
        shown = self._shown.strip()
        rest = reply.text.strip().removeprefix(shown)
        self._shown, self.tail, self._reply = "", "", reply.text
        if rest.strip():
            self._screen.show(Prose(rest), aside=bool(reply.calls or reply.problem))
        if reply.problem:
            self._show_block(reply)

    def _started(self, event: ev.ChildStarted) -> None:
        if len(self._children) < _NAMED_CHILDREN:
            self._children.append(event.child)
            self._show_block(event)

    def _ended(self, event: ev.StatusChanged) -> None:
        cut_off, self._shown, self.tail, self._children = self.tail, "", "", []
        if cut_off.strip():
            self._screen.show(Prose(cut_off), aside=True)
        if event.answer is not None and str(event.answer).strip() != self._reply.strip():
            self._screen.show(blocks.answer(event.answer))
        self._show_block(event)


@dataclass
class Standing:
    """How the chat's run stands, as a fold over the events of its family."""

    root: str = ""
    status: ev.Status = "done"
    activity: str = "Thinking"
    since: float = field(default_factory=time.time)  # when this stretch of work began
    model: ModelSettings | None = None
    terms: ev.Terms = field(default_factory=ev.Terms)
    goal: str | None = None
    usage: Usage = field(default_factory=Usage)
    names: dict[str, str] = field(default_factory=dict)
    children: set[str] = field(default_factory=set)  # those at work
    unread: set[int] = field(default_factory=set)  # the person's messages, until the model is given them
    approvals: dict[str, tuple[str, ApprovalAsked]] = field(default_factory=dict)
    stumbled: bool = False  # a correction or a failure, so there may be something to learn
    _answered: bool = False

    def apply(self, run: str, event: Event) -> None:
        match event:
            case ev.Reply() | ev.ModelCalled():
                self.usage += event.usage
            case ev.ChildStarted():
                self.names[event.child] = event.name
            case ApprovalAsked():
                self.approvals[event.id] = (run, event)
            case ApprovalDecided():
                self.approvals.pop(event.id, None)
            case ev.StatusChanged() if run != self.root:
                (self.children.add if event.status in ev.ACTIVE else self.children.discard)(run)
        if run == self.root:
            self._apply_own(event)
            self._apply_work(event)

    def _apply_own(self, event: Event) -> None:
        match event:
            case ev.RunStarted() | ev.RunResumed():
                self.goal = event.terms.goal if event.terms.goal != self.terms.goal else self.goal
                self.model, self.terms = event.model, event.terms
            case GoalSet():
                self.goal = event.text
            case ev.StatusChanged():
                if self.status not in ev.ACTIVE:
                    self.since = moment(event.time)
                if event.status == "done" and self.status in ev.ACTIVE:
                    self.goal = None
                self.status, self.usage = event.status, event.usage
                waiting = f"Waiting {event.reason or ''}".rstrip(". ")
                self.activity = waiting if event.status == "waiting" else "Thinking"
            case ev.Message(source="user"):
                self.unread.add(event.seq)
                cut_in = self.status in (*ev.ACTIVE, "interrupted")
                self.stumbled |= self._answered and (cut_in or bool(_CORRECTION.search(event.text[:400])))
            case ev.Delivered():
                self.unread -= set(event.messages)

    def _apply_work(self, event: Event) -> None:
        match event:
            case ev.Reply():
                self._answered = True
            case ev.CellStarted():
                self.activity = "Running"
            case ev.CellFinished():
                self.activity = "Thinking"
        self.stumbled |= is_failure(event)


def recall(store: Store, standing: Standing, transcript: Transcript | None) -> int:
    """Bring `standing` up to date, and show the last few turns. Returns the number of the last event."""
    root, events = standing.root, list(store.events(standing.root))
    for event in events:
        standing.apply(root, event)
    standing.stumbled = False
    family = store.family(root) if standing.status in ev.ACTIVE else [root]
    standing.children = {run for run in family[1:] if store.summary(store.start(run)).status in ev.ACTIVE}
    standing.approvals = {
        each.id: (
            each.run,
            ApprovalAsked(id=each.id, kind=each.kind, subject=each.subject, reason=each.reason),
        )
        for each in pending_approvals(store)
        if each.run in family
    }
    asked = [
        at for at, event in enumerate(events) if isinstance(event, ev.Message) and event.source == "user"
    ]
    recent = events[asked[-_TURNS:][0] if asked else 0 :]
    for at, event in enumerate(recent, -len(recent)):
        due = at >= -_MOST_EVENTS or (isinstance(event, ev.Message) and event.source == "user")
        if transcript and due and not (isinstance(event, ApprovalAsked) and event.id in standing.approvals):
            transcript.show(event)
    return events[-1].seq
