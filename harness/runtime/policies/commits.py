"""`commit(message, paths)`: the one way in which a sandboxed cell changes the workspace's history.

Git runs no hook and no filter, enters no nested repository, and takes content only from private
copies, which are made without following a link.
"""

import asyncio
import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

from harness.base import home
from harness.base.env_files import is_env_file
from harness.base.redaction import Redactor
from harness.entries.project import Project
from harness.git.commits import whole, write_commit
from harness.git.history import AGENT_REFLOG, differences
from harness.git.inert import InertGit
from harness.git.landing import NotLanded, checkout
from harness.kernel import access
from harness.kernel.interface import Refusal
from harness.runtime.policy import Policy, host_call
from harness.runtime.run import Run
from harness.runtime.sandboxes import Sandboxes


def inert_git(project: Project) -> InertGit:
    return InertGit(project.root, project.git_dirs[:2][-1])


def within(name: str, places: Iterable[str]) -> bool:
    """Whatever the case, since some file systems ignore it."""
    return any(f"{name}/".casefold().startswith(f"{place}/".casefold()) or place == "." for place in places)


def commit_paths(
    project: Project,
    message: str,
    paths: Sequence[str],
    spared: Sequence[str],
    redactor: Redactor,
    lenient: bool = False,
) -> str | None:
    """Commit the changes under `paths` but not under `spared`, both from the root. None if there are none.

    A file that needs a filter or gains a secret is refused, or if `lenient`, left uncommitted.
    """
    try:
        return _commit(inert_git(project), redactor.mask(message).strip(), paths, spared, redactor, lenient)
    except NotLanded as error:
        raise Refusal(str(error)) from error


def _commit(
    git: InertGit,
    message: str,
    paths: Sequence[str],
    spared: Sequence[str],
    redactor: Redactor,
    lenient: bool,
) -> str | None:
    with (
        checkout(git.git, anywhere=True) as here,
        tempfile.TemporaryDirectory(prefix="harness-commit-") as folder,
    ):
        base = here.head
        names, new = git.changed_and_new(base, paths)
        if named := next((name for name in new if name in paths and is_env_file(name)), None):
            raise Refusal(f"A file such as {named} holds secrets, so only a person can add it to Git.")
        names += [name for name in new if not is_env_file(name)]
        names = [name for name in dict.fromkeys(names) if not within(name, spared)]
        tree = _tree_with(git, base, names, Path(folder, "files"), redactor, lenient)
        changes = differences(git.git, base, tree)
        if not changes:
            return None
        if lost := next((name for name in changes if within(name, spared)), None):
            raise Refusal(f"That commit would remove {lost}, which is protected.", "PermissionError")
        made = write_commit(git.git, here.head, whole(tree), f"{message}\n")
        here.land(made, f"{AGENT_REFLOG}: {message[:72]}", from_files=True)
        return made


def _tree_with(
    git: InertGit, base: str | None, names: list[str], private: Path, redactor: Redactor, lenient: bool
) -> str:
    private.mkdir()
    present = {name for name in names if _copy(git.root, name, private)}
    git.start_tree(private, base)
    filtered = git.filters_of(private, present)
    if filtered and not lenient:
        name, used = min(filtered.items())
        raise Refusal(
            f"{name} needs Git's `{used}` filter, a program that would run outside the sandbox. "
            "Leave it out, or ask for `git commit` with request_approval."
        )
    leaking = {name: what for name in present if (what := _new_secret(git, base, private, name, redactor))}
    if leaking and not lenient:
        name, what = min(leaking.items())
        raise Refusal(
            f"{name} holds the value of {what}, so nothing was committed. "
            "Have the file read it from the environment, or leave the file out."
        )
    added = sorted(present - filtered.keys() - leaking.keys())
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
            raise Refusal(f"A folder above {name} changed during the commit. Try again.")
        copy.parent.mkdir(parents=True, exist_ok=True)
        if stat.S_ISLNK(mode):
            copy.symlink_to(os.readlink(leaf, dir_fd=folder))
            return True
        with os.fdopen(os.open(leaf, flags, dir_fd=folder), "rb") as source, copy.open("xb") as target:
            shutil.copyfileobj(source, target)
        copy.chmod(0o700 if mode & stat.S_IXUSR else 0o600)
        return True


class Commits(Policy):
    def __init__(self, run: Run, sandboxes: Sandboxes) -> None:
        self.run, self._sandboxes = run, sandboxes

    @host_call("commit")
    async def commit(self, message: str, paths: list[str]) -> str:
        run = self.run
        project = run.project
        if run.state.terms.sandbox == "readonly":
            advice = 'Ask with `await request_sandbox("workspace", reason)`.'
            raise Refusal(f"The readonly sandbox makes no commits. {advice}", "PermissionError")
        if project.refusal:
            raise Refusal(project.refusal)
        if not project.git_dirs:
            raise Refusal(f"{run.workspace} was in no Git repository when this run began. Use `git` itself.")
        if not message.strip() or not paths or any("\0" in text for text in (message, *paths)):
            raise Refusal("A commit needs a message and at least one path, with no NUL.", "ValueError")
        spared = self._spared(project.root)
        names = [_named(project.root, run.workspace / path, spared) for path in paths]
        if made := await asyncio.to_thread(commit_paths, project, message, names, spared, run.redactor):
            run.remark(f"Committed {made[:10]}: {message.strip().splitlines()[0][:100]}")
            return made
        raise Refusal(
            "There is nothing to commit: those paths are unchanged, missing, ignored, "
            "or in a nested repository.",
            "ValueError",
        )

    def _spared(self, root: Path) -> list[str]:
        """What a cell cannot write, and what it cannot read: a commit would show it that."""
        spec = self._sandboxes.spec(self.run.state)
        paths = (*spec.protected, *spec.hidden, *access.private_in_home(spec), home.home())
        both = {form for path in paths for form in (path, path.resolve())}
        return [path.relative_to(root).as_posix() for path in both if path.is_relative_to(root)]


def _named(root: Path, path: Path, spared: list[str]) -> str:
    real = Path(os.path.normpath(path.parent.resolve() / path.name))  # A link itself may be committed.
    if not real.is_relative_to(root):
        raise Refusal(f"{path} is outside the repository, {root}.", "PermissionError")
    name = real.relative_to(root).as_posix()
    if within(name, spared) or ".git" in name.casefold().split("/"):
        raise Refusal(
            f"{name} is protected, so it cannot be committed. Change a harness with `harness.update`.",
            "PermissionError",
        )
    return name
