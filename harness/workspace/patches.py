"""Changes as a Git patch that is safe to show. It is made in a repository that is then thrown away."""

import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from harness.env_files import is_env_file
from harness.repo.git import Git
from harness.workspace.changes import UNHELD, Change, Item, joined
from harness.workspace.ignoring import kept_out_of_git
from harness.workspace.snapshots import git_mode
from harness.workspace.store import Blobs

_LARGEST = 5 * 2**20


def patch(
    root: Path, in_git: bool, blobs: Blobs, changes: Iterable[Change], clean: Callable[[str], str]
) -> str:
    """Each content goes through `clean`. Files whose content is not shown are named before the patch."""
    paths = {
        path: [Change(path, _file(s.before), _file(s.after), s.ignored, s.unsure) for s in steps]
        for path, steps in joined(changes).items()
        if not all(step.is_folder for step in steps)
    }
    ignored = kept_out_of_git(root, paths, in_git) if root.is_dir() else set()
    notes, rounds = [], list[list[Change]]()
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


def _file(item: Item | None) -> Item | None:
    return None if item is None or item.is_folder else item


def _why_not_shown(blobs: Blobs, change: Change, ignored: bool) -> str | None:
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


def _diff(blobs: Blobs, changes: list[Change], clean: Callable[[str], str]) -> str:
    stream = []
    for side in ("before", "after"):
        stream.append(f"commit refs/heads/{side}\ncommitter a <a> 0 +0000\ndata 0\n".encode())
        for change in changes:
            if item := change.before if side == "before" else change.after:
                data = clean(blobs.get(item.blob).decode(errors="surrogateescape")).encode(
                    errors="surrogateescape"
                )
                name = "".join(f"\\{byte:03o}" for byte in os.fsencode(clean(change.path)))
                stream += [
                    f'M {git_mode(item.mode)} inline "{name}"\ndata {len(data)}\n'.encode(),
                    data,
                    b"\n",
                ]
    with tempfile.TemporaryDirectory(prefix="harness-diff-") as folder:
        git = Git(Path(folder))
        git("init", "--quiet", "--bare", "--template=")
        git("--git-dir=.", "fast-import", "--quiet", stdin=b"".join(stream))
        return git.raw("--git-dir=.", "diff-tree", "-p", "-M", "before", "after").decode(errors="replace")


def _quoted(path: str) -> str:
    return path if path.isprintable() else repr(path)
