"""Showing a tree of runs as it works: readable lines on stderr, or its events on stdout."""

import json

import click

from harness.cli.lines import lines_of
from harness.cli.output import note
from harness.text import one_line
from harness.trajectory import events as ev
from harness.trajectory.approval_events import ApprovalAsked, ApprovalDecided
from harness.trajectory.event import Event, to_json

_FOLDED = 9  # lines
_ALWAYS = (ev.Remarked, ev.EditMade, ApprovalAsked, ApprovalDecided)


class Progress:
    def __init__(self, root: str, *, as_events: bool = False, quiet: bool = False) -> None:
        self._root, self._as_events, self._quiet = root, as_events, quiet
        self._names: dict[str, str] = {}
        self.stumbled = False  # there was a failure or a correction, so there may be something to learn

    def show(self, run: str, event: Event) -> None:
        if isinstance(event, ev.ChildStarted):
            self._names[event.child] = event.name
        if run == self._root:
            self.stumbled |= _is_stumble(event)
        if self._as_events:
            click.echo(json.dumps({**to_json(event), "run": run}))
        elif isinstance(event, _ALWAYS) or (run == self._root and not self._quiet and _is_news(event)):
            prefix = "" if run == self._root else f"[{self._names.get(run, run)}] "
            for line in lines_of(event, _FOLDED):
                note(prefix + line.text, line.color, dim=line.dim)
        elif isinstance(event, ev.StatusChanged) and run != self._root and not self._quiet:
            reason = one_line(event.reason or "", 200)
            if event.status not in ev.ACTIVE:
                note(f"[{self._names.get(run, run)}] {event.status}. {reason}".strip(), dim=True)


def _is_news(event: Event) -> bool:
    """The person knows their own words, and the answer goes to stdout."""
    if isinstance(event, ev.Reply):
        return bool(event.calls or event.problem)
    return not isinstance(event, ev.StatusChanged) and not (
        isinstance(event, ev.Message) and event.source == "user"
    )


def _is_stumble(event: Event) -> bool:
    match event:
        case ev.CellFinished(status="error" | "timeout" | "died") | ev.Checked(passed=False):
            return True
        case ev.Message(source="user"):
            return event.seq > 3
    return False
