"""A subagent's own worktree: starting it from the workspace as it is, and committing what is left there.

Git runs no hook and no filter, enters no nested repository, and takes content only from private
copies, which are made without following a link.
"""

import os
import re
import shutil
import stat
import tempfile
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from harness.base import home
from harness.base.env_files import is_env_file
from harness.base.redaction import Redactor
from harness.entries.project import Project
from harness.git.command import Git
from harness.git.commits import whole, write_commit
from harness.git.history import AGENT_REFLOG, differences, note_agents_commits
from harness.git.inert import InertGit
from harness.git.landing import checkout
from harness.git.refs import HEADS, RefUpdate, update_refs
from harness.git.vetting import within
from harness.git.worktree import add_worktree, remove_worktree
from harness.kernel.interface import Refusal

_adding = threading.Lock()  # `git worktree add` can trip over another's half-made worktree


def inert_git(project: Project) -> InertGit:
    return InertGit(project.root, project.git_dirs[:2][-1])


def add(
    project: Project, workspace: Path, run: str, name: str, spared: Sequence[str], redactor: Redactor
) -> tuple[Path, str]:
    """The child's workspace and its branch, whose first commit has what was uncommitted but not `spared`."""
    if not project.git_dirs or not (head := Git(project.root).resolve("HEAD")):
        raise Refusal(f"worktree=True needs a Git repository with a commit, and {workspace} is not in one.")
    folder = home.folder("worktrees") / run
    branch = f"agent/{re.sub(r'[^A-Za-z0-9_]+', '-', name).strip('-') or 'child'}-{run[2:10]}"
    git = inert_git(project)
    with _adding:
        add_worktree(git.for_worktrees, folder, branch)
    try:
        names = [
            each for some in git.changed_and_new(head, ["."]) for each in some if not within(each, spared)
        ]
        if names:
            _bring_over(project.root, names, folder)
            keep(Project.at(folder), "Start from the uncommitted work in the workspace", spared, redactor)
        inner = folder / workspace.relative_to(project.root)
        if inner.resolve() != folder.resolve() / inner.relative_to(folder):  # The child could write there.
            raise Refusal(f"{inner.relative_to(folder)} is a link, so it cannot be a child's workspace.")
    except BaseException:
        remove_worktree(git.for_worktrees, folder)
        update_refs(git.for_worktrees, RefUpdate(HEADS + branch, None))
        raise
    update_refs(git.git, RefUpdate(f"refs/start/{branch}", git.git.resolve(HEADS + branch)))
    inner.mkdir(parents=True, exist_ok=True)
    return inner, branch


def _bring_over(root: Path, names: list[str], folder: Path) -> None:
    """All go before any comes, since a file may have taken a folder's place."""
    for path in (folder / name for name in names):
        if path.parent.resolve() == folder.resolve() / path.parent.relative_to(folder):
            with suppress(OSError):  # It is new, or its folder holds other files.
                path.unlink()
                os.removedirs(path.parent)
    for name in dict.fromkeys(names):
        _copy(root, name, folder)


def keep(project: Project, message: str, spared: Sequence[str], redactor: Redactor) -> None:
    """Commit what is uncommitted, apart from `spared` and any file that needs a filter or gains a secret."""
    git, message = inert_git(project), redactor.mask(message).strip()
    with (
        checkout(git.git, anywhere=True) as here,
        tempfile.TemporaryDirectory(prefix="harness-commit-") as folder,
    ):
        names, new = git.changed_and_new(here.head, ["."])
        names += [name for name in new if not is_env_file(name)]
        names = [name for name in dict.fromkeys(names) if not within(name, spared)]
        tree = _tree_with(git, here.head, names, Path(folder, "files"), redactor)
        changes = differences(git.git, here.head, tree)
        if lost := next((name for name in changes if within(name, spared)), None):
            raise Refusal(f"That commit would remove {lost}, which is protected.", "PermissionError")
        if changes:
            made = write_commit(git.git, here.head, whole(tree), f"{message}\n")
            note_agents_commits(project.git_dirs[-1], [made])
            here.land(made, f"{AGENT_REFLOG}: {message[:72]}", from_files=True)


def _tree_with(git: InertGit, base: str | None, names: list[str], private: Path, redactor: Redactor) -> str:
    private.mkdir()
    present = {name for name in names if _copy(git.root, name, private)}
    git.start_tree(private, base)
    leaking = {name for name in present if _new_secret(git, base, private, name, redactor)}
    added = sorted(present - git.filters_of(private, present).keys() - leaking)
    return git.finish_tree(private, added, removed=(name for name in names if name not in present))


def _new_secret(git: InertGit, base: str | None, private: Path, name: str, redactor: Redactor) -> str | None:
    """The name of a secret that the copy holds, and that the person had not committed in that file."""
    copy, found = private / name, {}
    if copy.is_symlink():
        found = redactor.values_in(str(copy.readlink()))
    elif redactor.masks:
        with copy.open(encoding="utf-8", errors="replace") as file:
            while lines := file.readlines(2**23):
                found |= redactor.values_in("".join(lines))
    if not found:
        return None
    before = git.text_at(base, name)
    return next((secret for value, secret in found.items() if value not in before), None)


def _copy(root: Path, name: str, private: Path) -> bool:
    """False if there is no such file. A link is copied as a link, and none is followed on the way."""
    *parents, leaf = name.split("/")
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    with ExitStack() as opened:
        opened.callback(os.close, folder := os.open(root, os.O_RDONLY))
        try:
            for parent in parents:
                if not stat.S_ISDIR(os.lstat(parent, dir_fd=folder).st_mode):
                    return False
                opened.callback(os.close, folder := os.open(parent, flags | os.O_DIRECTORY, dir_fd=folder))
            mode = os.lstat(leaf, dir_fd=folder).st_mode
        except FileNotFoundError:
            return False
        if not (stat.S_ISLNK(mode) or stat.S_ISREG(mode)):
            return False
        copy = private / name
        if any((private / parent).is_symlink() for parent in Path(name).parents):
            raise Refusal(f"A folder above {name} has just changed. Try again.")
        copy.parent.mkdir(parents=True, exist_ok=True)
        if stat.S_ISLNK(mode):
            copy.symlink_to(os.readlink(leaf, dir_fd=folder))
            return True
        with os.fdopen(os.open(leaf, flags, dir_fd=folder), "rb") as source, copy.open("xb") as target:
            shutil.copyfileobj(source, target)
        copy.chmod(stat.S_IMODE(mode) & 0o777 | 0o600)
        return True
