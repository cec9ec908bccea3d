"""Putting a tree's events on the screen as they come, and a reply as it is written."""

import re

from rich.console import RenderableType

from harness.cli.chat import blocks
from harness.cli.chat.paint import Prose
from harness.cli.chat.screen import Screen
from harness.text import one_line
from harness.trajectory import events as ev
from harness.trajectory.approval_events import ApprovalDecided
from harness.trajectory.event import Event

_NAMED_CHILDREN = 8  # in one stretch of work; the status line counts the rest
_FENCE = re.compile(r"\s*(`{3,}|~{3,})(.*)")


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
