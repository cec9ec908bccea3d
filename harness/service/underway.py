"""The runs that are under way, read from logs and locks, so that no host needs to answer."""

from dataclasses import replace

from harness.errors import UsageError
from harness.service.daemon import hosted
from harness.trajectory.log import Lock
from harness.trajectory.store import Store, Summary


def tree_of(store: Store, root: str) -> list[Summary]:
    """An open tree, each parent before its children; or, if its host died, one that was cut off."""
    try:
        members = [store.summary(start) for start in store.family_starts(store.start(root))]
    except (UsageError, FileNotFoundError):
        return []  # It is just being made or removed.
    if Lock.held(store.folder / root):
        return [] if members[0].status == "stopped" else members
    if (record := hosted.load(root)) and members[0].status != "stopped":
        reason = record.problem or "The daemon died. It goes on when the daemon is back."
        return [replace(members[0], reason=reason), *members[1:]]
    if not record and (path := hosted.path_of(root)).exists() and members[0].status == "interrupted":
        reason = f"Use `harness resume`: {path} is damaged, or from a later version."
        return [replace(members[0], reason=reason), *members[1:]]
    return members if members[0].status == "interrupted" else []
