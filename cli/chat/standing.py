"""How the chat's run stands, folded from its events."""

import re
import time
from dataclasses import dataclass, field

from harness.conversation import Usage
from harness.settings import ModelSettings
from harness.trajectory import events as ev
from harness.trajectory.approval_events import ApprovalAsked, ApprovalDecided
from harness.trajectory.event import Event, moment
from harness.trajectory.goal_events import GoalSet

_CORRECTION = re.compile(
    r"^\W*(no|nope|wrong|actually|stop|don['’]t|never|always)\b"
    r"|\b(instead|i said|i told you|that['’]s (not|wrong)|should have)\b|^아니|말고|하지 ?마|틀렸",
    re.IGNORECASE,
)


@dataclass
class Standing:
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
                self.stumbled |= event.status in ("error", "timeout", "died")
            case ev.Checked(passed=False):
                self.stumbled = True
