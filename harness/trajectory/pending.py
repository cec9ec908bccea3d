"""The approvals that wait for a person, found without reading every log."""

import contextlib
import os
from dataclasses import dataclass

from harness.errors import UsageError
from harness.trajectory.approval_events import ApprovalAsked, ApprovalDecided, ApprovalKind
from harness.trajectory.event import decode
from harness.trajectory.store import Store

FLAG = "asking"  # an empty file in the folder of a run that may be waiting; the log decides


@dataclass(frozen=True)
class Pending:
    id: str
    run: str
    name: str | None
    workspace: str
    kind: ApprovalKind
    subject: str
    reason: str
    asked: str


def pending_approvals(store: Store) -> list[Pending]:
    """Oldest first."""
    found: list[Pending] = []
    with contextlib.suppress(FileNotFoundError):
        for run in os.listdir(store.folder):  # noqa: PTH208 (views call this many times a second)
            if os.access(f"{store.folder}/{run}/{FLAG}", os.F_OK):
                with contextlib.suppress(UsageError, OSError):  # One damaged log must not hide the others.
                    found += _of_run(store, run)
    return sorted(found, key=lambda pending: pending.asked)


def pending_named(store: Store, reference: str) -> Pending:
    """By its id or a unique prefix."""
    prefixes = (reference, f"a-{reference}")
    matches = [each for each in pending_approvals(store) if reference and each.id.startswith(prefixes)]
    if len(matches) > 1:
        raise UsageError(f"{reference!r} fits {len(matches)} approvals. Give more of the id.")
    if not matches:
        raise UsageError(f"{reference!r} is not waiting for an answer. `harness approve` lists what is.")
    return matches[0]


def spelled_out(subject: str) -> str:
    """Stricter than `printable`: all that leaves no mark, apart from a newline, becomes an escape."""
    return "".join(each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in subject)


def _of_run(store: Store, run: str) -> list[Pending]:
    start, waiting = store.start(run), {}
    if store.summary(start).status == "stopped":
        return []
    with store.path(run).open("rb") as log:
        for line in log:
            if b'"approval_' in line and line.endswith(b"\n"):
                with contextlib.suppress(ValueError):  # Opening the run names the damage.
                    if isinstance(event := decode(line), ApprovalAsked):
                        waiting[event.id] = event
                    elif isinstance(event, ApprovalDecided):
                        waiting.pop(event.id, None)
    return [
        Pending(e.id, run, start.name, start.workspace, e.kind, e.subject, e.reason, e.time)
        for e in waiting.values()
    ]
