"""Putting a run's events on the screen: those of the past, those that come, and a reply as it is written."""

import re
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace
from rich.console import RenderableType

from harness.base.conversation import Usage
from harness.base.run_settings import ModelSettings
from harness.base.text import count, one_line
from harness.cli.chat import blocks
from harness.cli.chat.blocks import Prose
from harness.cli.chat.screen import Screen
from harness.cli.lines import folded
from harness.service.undo import FileDiff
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
_ITEM = re.compile(r"([-*+]|\d+[.)]) ")
_TURNS, _MOST_EVENTS = 3, 80
_TALL = 8  # lines of a block that is being written, past which its start goes to the scrollback
_MOST_FOLDS = 50
Diffs = Callable[[ev.WorkspaceChanged], tuple[list[FileDiff], int]]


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


def overflowing(block: str) -> tuple[int, str]:
    """How much of a tall code block or list can be shown already, and the fence that is open there."""
    lines = block.split("\n")[:-1]
    if len(lines) <= _TALL:
        return 0, ""
    end = place = 0
    fence = opening = open_there = ""
    for line in lines:
        marks = _FENCE.match(line)
        closes = bool(fence and marks and marks[1].startswith(opening) and not marks[2].strip())
        if not closes and (line.strip() and fence[:1] in ("`", "~") if fence else _ITEM.match(line)):
            end, open_there = place, fence
        if marks and (closes or not fence):
            fence, opening = "" if closes else line, marks[1]
        place += len(line) + 1
    return end, open_there and f"{open_there}\n"


class Transcript:
    def __init__(self, screen: Screen, diffs: Diffs) -> None:
        self._screen, self._diffs = screen, diffs
        self.tail = ""  # of the reply that is being written
        self.typed: list[str] = []  # messages that are on the screen before they are in the log
        self.folds = deque[RenderableType](maxlen=_MOST_FOLDS)  # the whole of each block that is folded
        self._shown = ""  # the part of the reply before `tail`
        self._fence = ""  # the line that opened a code block, if `_shown` ends inside one
        self._joined = False  # `_shown` ends inside a block
        self._reply = ""
        self._children: list[str] = []

    def stream(self, partial: str) -> None:
        """Finished blocks go to the scrollback, so that a long reply can be read from its start."""
        if not partial:
            return
        if not partial.startswith(self._shown):  # The call failed midway, and began again.
            self._begin_again()
        self.tail = self._fence + partial[len(self._shown) :]
        if end := settled(self.tail):
            self._let_go(end, "", joined=False)
        end, fence = overflowing(self.tail)
        if end > len(self._fence):
            self._let_go(end, fence, joined=True)

    def _let_go(self, end: int, fence: str, joined: bool) -> None:
        self._screen.show(Prose(self.tail[:end]), close=self._joined)
        self._shown += self.tail[len(self._fence) : end]
        self.tail, self._fence, self._joined = fence + self.tail[end:], fence, joined

    def _begin_again(self) -> None:
        self._shown, self.tail, self._fence, self._joined = "", "", "", False

    def is_last_reply(self, text: str) -> bool:
        return text.strip() == self._reply.strip()

    def show(self, event: Event) -> None:
        """One of the root's events."""
        match event:
            case ev.Message(source="user") if event.text in self.typed:
                self.typed.remove(event.text)
                self._keep_whole(event)
            case ev.CellFinished():  # The files' own diffs follow it.
                self._show_block(replace(event, output=blocks.without_diffs(event.output)))
            case ev.WorkspaceChanged():
                self._changed(event)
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
        if isinstance(event, ev.WorkspaceChanged):
            self._changed(event, f" ({name})")
        elif isinstance(event, ev.EditMade | ApprovalDecided):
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
        self._keep_whole(event)

    def _keep_whole(self, event: Event) -> None:
        if blocks.is_folded(event) and (whole := blocks.block_of(event, whole=True)):
            self.folds.append(whole)

    def _changed(self, event: ev.WorkspaceChanged, by: str = "") -> None:
        files, others = self._diffs(event) if event.files and not event.undo else ([], 0)
        for file in files:
            hunks = blocks.hunks_of(file.patch)
            self._screen.show(blocks.changed_file(file.verb, file.path + by, hunks), aside=True)
            if folded(hunks, blocks.DIFF_ROWS) != folded(hunks, None):
                self.folds.append(blocks.changed_file(file.verb, file.path + by, hunks, whole=True))
        if others:
            text = f"{count(others, 'more file' if files else 'file')} changed{by}: /diff"
            self._screen.show(blocks.remark(text), aside=True)

    def _finish(self, reply: ev.Reply) -> None:
        text, shown = reply.text.strip(), self._shown.strip()
        goes_on = self._joined and text.startswith(shown)
        rest = self._fence * goes_on + text.removeprefix(shown).lstrip("\n")
        self._begin_again()
        self._reply = reply.text
        if rest.strip():
            self._screen.show(Prose(rest), aside=bool(reply.calls or reply.problem), close=goes_on)
        if reply.problem:
            self._show_block(reply)

    def _started(self, event: ev.ChildStarted) -> None:
        if len(self._children) < _NAMED_CHILDREN:
            self._children.append(event.child)
            self._show_block(event)

    def _ended(self, event: ev.StatusChanged) -> None:
        cut_off, self._children = self.tail, []
        self._begin_again()
        if cut_off.strip():
            self._screen.show(Prose(cut_off), aside=True)
        if event.answer is not None and not self.is_last_reply(str(event.answer)):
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
