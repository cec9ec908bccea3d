"""What became of a workspace's paths between two checkpoints, also as a patch that is safe to show."""

import json
import stat
from collections.abc import Callable, Iterable
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

from harness.base.env_files import is_env_file
from harness.git.scratch import patch_between
from harness.workspace.ignoring import kept_out_of_git
from harness.workspace.snapshots import git_mode
from harness.workspace.store import Blobs, Keeper

UNHELD = "unheld-"  # begins the blob of a file that the store could not take
_LARGEST = 5 * 2**20


class FileState(NamedTuple):
    """A file, a link or a folder. A folder has no blob."""

    mode: int
    blob: str = ""

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)


@dataclass(frozen=True)
class FileChange:
    path: str
    before: FileState | None
    after: FileState | None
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


def save(keeper: Keeper, changes: list[FileChange]) -> str:
    # Unlike msgspec's, this JSON can hold a file name that is not UTF-8.
    name = keeper.blobs.put(json.dumps([astuple(change) for change in changes]).encode())
    keeper.keep([name, *(item.blob for c in changes for item in (c.before, c.after) if item and item.blob)])
    return name


def load(blobs: Blobs, name: str) -> list[FileChange]:
    return [
        FileChange(path, before and FileState(*before), after and FileState(*after), ignored, unsure)
        for path, before, after, ignored, unsure in json.loads(blobs.get(name))
    ]


def nested_git(path: str) -> str | None:
    """The `.git` of a nested repository, if `path` is that or lies in it."""
    repository, found, _ = f"{path}/".partition("/.git/")
    return f"{repository}/.git" if found else None


def joined(changes: Iterable[FileChange]) -> dict[str, list[FileChange]]:
    """Each path's changes, oldest first. Those with nobody else's between them become one.

    A nested `.git` that was not there at first is left out, since undo never deletes a history.
    """
    paths: dict[str, list[FileChange]] = {}
    is_new: dict[str, bool] = {}
    for change in changes:
        folder = nested_git(change.path)
        if folder and is_new.setdefault(folder, change.path == folder and change.before is None):
            continue
        steps = paths.setdefault(change.path, [])
        last = steps[-1] if steps else None
        if last and (last.before, last.after) == (change.after, change.before):
            steps.pop()
        elif last and last.after == change.before and last.unsure == change.unsure:
            steps[-1] = replace(last, after=change.after, ignored=last.ignored or change.ignored)
        else:
            steps.append(change)
    return {path: steps for path, steps in sorted(paths.items()) if steps}


def patch(
    root: Path, in_git: bool, blobs: Blobs, changes: Iterable[FileChange], clean: Callable[[str], str]
) -> str:
    """Each content goes through `clean`. Files whose content is not shown are named before the patch."""
    paths = {
        path: [FileChange(path, _file(s.before), _file(s.after), s.ignored, s.unsure) for s in steps]
        for path, steps in joined(changes).items()
        if not all(step.is_folder for step in steps)
    }
    histories = sorted(set(filter(None, map(nested_git, paths))))
    notes = [f"# Deleted {_quoted(path)}, which is not shown: it is a repository.\n" for path in histories]
    paths = {path: steps for path, steps in paths.items() if not nested_git(path)}
    ignored = kept_out_of_git(root, paths, in_git) if root.is_dir() else set()
    rounds: list[list[FileChange]] = []
    for path, steps in paths.items():
        private = path in ignored or any(step.ignored for step in steps)
        for number, step in enumerate(steps):  # There are several if a person's changes came between.
            if why := _why_not_shown(blobs, step, private):
                notes.append(f"# {step.verb.capitalize()} {_quoted(path)}, which is not shown: {why}.\n")
            else:
                rounds += [[] for _ in range(number + 1 - len(rounds))]
                rounds[number].append(step)
    shown = (_diff(blobs, steps, clean) for steps in rounds)
    return clean("".join(notes)) + "".join(shown)


def _file(item: FileState | None) -> FileState | None:
    return None if item is None or item.is_folder else item


def _why_not_shown(blobs: Blobs, change: FileChange, ignored: bool) -> str | None:
    names = [item.blob for item in (change.before, change.after) if item]
    if is_env_file(change.path):
        return "it may hold secrets"
    if ignored:
        return "Git ignores it"
    if change.unsure:
        return "the change may be yours"
    if any(name.startswith(UNHELD) or not blobs.has(name) or blobs.size(name) > _LARGEST for name in names):
        return "it is too large"
    return None


def _diff(blobs: Blobs, changes: list[FileChange], clean: Callable[[str], str]) -> str:
    def cleaned(item: FileState) -> tuple[str, bytes]:
        text = clean(blobs.get(item.blob).decode(errors="surrogateescape"))
        return git_mode(item.mode), text.encode(errors="surrogateescape")

    return patch_between(
        {clean(change.path): cleaned(change.before) for change in changes if change.before},
        {clean(change.path): cleaned(change.after) for change in changes if change.after},
    )


def _quoted(path: str) -> str:
    return path if path.isprintable() else repr(path)
