"""Catching up with a run that the chat did not start."""

from collections.abc import Iterator

from harness.cli.chat.standing import Standing
from harness.cli.chat.transcript import Transcript
from harness.trajectory import events as ev
from harness.trajectory.approval_events import ApprovalAsked
from harness.trajectory.pending import pending_approvals
from harness.trajectory.store import Store

_TURNS, _MOST_EVENTS = 3, 80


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


def last_here(store: Store, workspace: str) -> str | None:
    """Unlike `last`, never a run of another folder: its agent would work on that folder's files."""
    return next((start.run for start in conversations(store) if start.workspace == workspace), None)


def conversations(store: Store) -> Iterator[ev.RunStarted]:
    return (start for start in store.starts() if start.parent is None and start.purpose in ("task", "chat"))
