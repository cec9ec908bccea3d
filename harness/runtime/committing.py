"""Committing files that a cell wrote, without letting those files steer Git.

Git runs no hook and no filter, enters no nested repository, and takes content only from private
copies, which are made without following a link.
"""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

from harness.env_files import is_env_file
from harness.git.commits import whole, write_commit
from harness.git.landing import NotLanded, checkout
from harness.kernel.interface import Refusal
from harness.repo.git import Git
from harness.repo.project import Project
from harness.trajectory.redaction import Redactor


class InertGit:
    """Git in one project, with everything turned off that would start a program."""

    def __init__(self, project: Project) -> None:
        self.root, self.git_dir = project.root, project.git_dirs[:2][-1]
        keys = Git(self.root).fields("config", "-z", "--name-only", "--list", env=self._place(self.root))
        self.filters = {key[7:].rpartition(".")[0] for key in keys if key.startswith("filter.")}
        off = ("clean=", "smudge=", "process=", "required=false")
        settings = [f"filter.{name}.{setting}" for name in self.filters for setting in off]
        settings += [f"core.hooksPath={os.devnull}", "submodule.recurse=false", "core.splitIndex=false"]
        self.options = [word for setting in settings for word in ("-c", setting)]

    def __call__(self, *args: str, stdin: Iterable[str] = (), private: Path | None = None) -> list[str]:
        """Records in and out, each ended by NUL. `private` is a work tree with its index beside it."""
        env = self._place(private or self.root) | ({"GIT_INDEX_FILE": f"{private}.index"} if private else {})
        fed = b"".join(os.fsencode(record) + b"\0" for record in stdin)
        output = Git(private or self.root)(*self.options, *args, stdin=fed, env=env)
        return output.removesuffix("\0").split("\0") if output else []

    def _place(self, work_tree: Path) -> dict[str, str]:
        return {"GIT_DIR": str(self.git_dir), "GIT_WORK_TREE": str(work_tree)}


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
        return _commit(InertGit(project), redactor.mask(message).strip(), paths, spared, redactor, lenient)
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
    place = (f"--git-dir={git.git_dir}", f"--work-tree={git.root}")
    inert = Git(git.root, (*git.options, *place))
    with (
        checkout(inert, anywhere=True) as here,
        tempfile.TemporaryDirectory(prefix="harness-commit-") as folder,
    ):
        base = here.head or git("mktree")[0]
        names = git("diff-index", "-z", "--name-only", "--ignore-submodules=all", base, "--", *paths)
        new = git("ls-files", "-z", "--others", "--exclude-standard", "--", *paths)
        if named := next((name for name in new if name in paths and is_env_file(name)), None):
            raise Refusal(f"A file such as {named} holds secrets, so only a person can add it to Git.")
        names += [name for name in new if not is_env_file(name)]
        # Git lists a nested repository as a folder.
        names = [name for name in dict.fromkeys(names) if not name.endswith("/") and not within(name, spared)]
        tree = _tree_with(git, base, names, Path(folder, "files"), redactor, lenient)
        changes = git("diff-tree", "-z", "-r", "--name-only", "--no-renames", base, tree)
        if not changes:
            return None
        if lost := next((name for name in changes if within(name, spared)), None):
            raise Refusal(f"That commit would remove {lost}, which is protected.", "PermissionError")
        made = write_commit(inert, here.head, whole(tree), f"{message}\n")
        here.land(made, f"commit (agent): {message[:72]}", from_files=True)
        return made


def _tree_with(
    git: InertGit, base: str, names: list[str], private: Path, redactor: Redactor, lenient: bool
) -> str:
    private.mkdir()
    present = {name for name in names if _copy(git.root, name, private)}
    git("read-tree", base, private=private)
    found = git("check-attr", "-z", "--stdin", "filter", stdin=present, private=private)
    filtered = {name: used for name, used in zip(found[::3], found[2::3], strict=True) if used in git.filters}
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
    gone = (name for name in names if name not in present)
    git("update-index", "-z", "--force-remove", "--stdin", stdin=gone, private=private)
    added = sorted(present - filtered.keys() - leaking.keys())
    git("update-index", "-z", "--add", "--replace", "--stdin", stdin=added, private=private)
    return git("write-tree", private=private)[0]


def _new_secret(git: InertGit, base: str, private: Path, name: str, redactor: Redactor) -> str | None:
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
    before = Git(git.root, (f"--git-dir={git.git_dir}",)).maybe("cat-file", "blob", f"{base}:{name}") or ""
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
