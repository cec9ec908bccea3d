"""What became of a workspace's paths between two checkpoints."""

import json
import stat
from collections.abc import Iterable
from dataclasses import astuple, dataclass, replace
from typing import Literal, NamedTuple

from harness.workspace.store import Blobs, Keeper

UNHELD = "unheld-"  # begins the blob of a file that the store could not take


class Item(NamedTuple):
    """A file, a link or a folder. A folder has no blob."""

    mode: int
    blob: str = ""

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)


@dataclass(frozen=True)
class Change:
    path: str
    before: Item | None
    after: Item | None
    ignored: bool = False  # by Git, when the run set to work
    unsure: bool = False  # the person may have made it

    @property
    def is_folder(self) -> bool:
        return all(item.is_folder for item in (self.before, self.after) if item)

    @property
    def verb(self) -> Literal["added", "changed", "deleted"]:
        """For the file, so one that gave way to a folder was deleted."""
        was, stays = (item is not None and not item.is_folder for item in (self.before, self.after))
        return "deleted" if not stays else "changed" if was else "added"


def save(keeper: Keeper, changes: list[Change]) -> str:
    # Unlike msgspec's, this JSON can hold a file name that is not UTF-8.
    name = keeper.blobs.put(json.dumps([astuple(change) for change in changes]).encode())
    keeper.keep([name, *(item.blob for c in changes for item in (c.before, c.after) if item and item.blob)])
    return name


def load(blobs: Blobs, name: str) -> list[Change]:
    return [
        Change(path, before and Item(*before), after and Item(*after), ignored, unsure)
        for path, before, after, ignored, unsure in json.loads(blobs.get(name))
    ]


def joined(changes: Iterable[Change]) -> dict[str, list[Change]]:
    """Each path's changes, oldest first. Those with nobody else's between them become one."""
    paths: dict[str, list[Change]] = {}
    for change in changes:
        steps = paths.setdefault(change.path, [])
        last = steps[-1] if steps else None
        if last and (last.before, last.after) == (change.after, change.before):
            steps.pop()
        elif last and last.after == change.before and last.unsure == change.unsure:
            steps[-1] = replace(last, after=change.after, ignored=last.ignored or change.ignored)
        else:
            steps.append(change)
    return {path: steps for path, steps in sorted(paths.items()) if steps}
