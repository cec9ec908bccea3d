"""The one way to land a commit in a checkout: HEAD, the index and the files all move, or none does.

The person's other work, staged or not, stays as it is. All that takes time or room is prepared here, in a
folder of our own, where a signal or a full disk harms nothing. `switch.py` then renames it into place.
"""

import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

import msgspec

from harness.base.errors import HarnessError
from harness.git import switch
from harness.git.command import NO_HOOKS, Git, GitError, complaint, records
from harness.git.commits import Content, write_commit
from harness.git.history import differences
from harness.git.objects import SUBMODULE, Blob
from harness.git.refs import head_ref
from harness.git.worktree import uncommitted

EDIT_BRANCHES = "refs/heads/refine/"
UNDER_WAY = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick or revert",
    "BISECT_LOG": "bisect",
}
_PLAIN = (*NO_HOOKS, "-c", "core.safecrlf=false", "-c", "core.splitIndex=false")
_TRIES = 5  # an editor's `git status` may rewrite the index while we prepare

_Side = dict[str, Blob | None]  # what one commit has at each of the paths that differ


class NotLanded(HarnessError):
    """The checkout is as it was."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"Nothing was committed: {cause}.")
        self.cause = cause


def commit_files(
    git: Git, files: Mapping[str, Content], message: str, *, sign: bool = False, anywhere: bool = False
) -> str:
    """Commit these files on HEAD and put them in the checkout. `git` runs at its top, where paths start."""
    with checkout(git, anywhere=anywhere) as here:
        commit = write_commit(git, here.head, files, message, sign=sign)
        here.land(commit, f"commit: {message.splitlines()[0]}")
    return commit


def settled_head(git: Git, *, anywhere: bool = False) -> str | None:
    """HEAD's commit, if another may follow it now. With `anywhere`, HEAD need not be on a working branch."""
    return _settled_head(git, _git_dir(git), anywhere)


def _settled_head(git: Git, git_dir: Path, anywhere: bool) -> str | None:
    for name, what in UNDER_WAY.items():
        # Under reftable these two are refs, and no files.
        in_table = name in ("CHERRY_PICK_HEAD", "REVERT_HEAD") and (git_dir / "reftable").is_dir()
        if (git_dir / name).exists() or (in_table and git.resolve(name)):
            raise NotLanded(f"a {what} is under way in {git.folder}. Finish it first")
    if not anywhere:
        branch = head_ref(git)
        if branch is None:
            raise NotLanded(f"HEAD is detached in {git.folder}. Switch to a branch first")
        if branch.startswith(EDIT_BRANCHES):
            raise NotLanded(f"{git.folder} is on {branch}. Switch to the branch that you work on")
    return git.resolve("HEAD^{commit}")


@contextmanager
def checkout(git: Git, *, anywhere: bool = False) -> Iterator["Checkout"]:
    """The checkout at whose top `git` runs, for one landing at a time. Our processes queue for it."""
    git_dir = _git_dir(git)
    with turn_at(git_dir) as turn:
        plain = replace(git, options=(*git.options, *_PLAIN))
        yield Checkout(plain, git_dir, _settled_head(git, git_dir, anywhere), turn)


@contextmanager
def turn_at(git_dir: Path) -> Iterator[int]:
    """A lock, which a process that inherits the descriptor holds too."""
    turn = os.open(git_dir, os.O_RDONLY)
    try:
        fcntl.flock(turn, fcntl.LOCK_EX)
        with suppress(FileNotFoundError):
            if (lock := git_dir / "index.lock").read_bytes() == switch.OURS:
                lock.unlink()  # A switch that still lived would hold the turn.
        yield turn
    finally:
        os.close(turn)


class Checkout(msgspec.Struct, frozen=True):
    _git: Git
    _git_dir: Path
    head: str | None  # None on a branch that has no commit yet
    _turn: int

    def land(self, commit: str, reflog: str, *, from_files: bool = False) -> None:
        """Move from `head` to `commit`. With `from_files` the commit was made of the files, which stay."""
        old, new = self._difference(commit)
        for _ in range(_TRIES):
            with self._scratch() as scratch:
                plan = self._prepare(scratch, old, new, from_files)
                if self._switch({**plan, "head": self.head, "commit": commit, "reflog": reflog}):
                    return
        raise NotLanded(f"another program keeps changing {self._git.folder}. Try again when it has ended")

    def check(self, commit: str, folders: Collection[str] = ()) -> None:
        """Refuse as `land` would, or if any other file in `folders` is uncommitted. It changes nothing."""
        old, new = self._difference(commit)
        if folders:
            _refuse_dirty(set(uncommitted(self._git, folders)) - new.keys())
        with self._scratch() as scratch:
            self._require_clean(scratch, old, new)

    def fast_forward(self, commit: str) -> str:
        """By Git's own means, which know of sparse checkouts and submodules. Returns any complaint."""
        carefully = ("--ff-only", "--quiet", "--no-autostash", "--no-overwrite-ignore")
        done = self._git.gitpython.attempt("merge", *carefully, commit, env=self._git.identity())
        return complaint(done) if done.returncode else ""

    def _difference(self, commit: str) -> tuple[_Side, _Side]:
        found = differences(self._git, self.head, commit).items()
        return {path: each.before for path, each in found}, {path: each.after for path, each in found}

    @contextmanager
    def _scratch(self) -> Iterator[Path]:
        scratch = self._git_dir / "harness-landing"
        shutil.rmtree(scratch, ignore_errors=True)  # left by a command that was killed
        # A Git process of that command may still be writing, so each landing has a folder of its own.
        own = scratch / os.urandom(4).hex()
        try:
            own.mkdir(parents=True)
            yield own
        except (OSError, GitError) as error:
            raise NotLanded(str(error).rstrip(".")) from error
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def _prepare(self, scratch: Path, old: _Side, new: _Side, from_files: bool) -> dict[str, object]:
        top, index = self._git.folder, self._git_dir / "index"
        paths = [] if from_files else [path for path in new if _is_file(old[path]) or _is_file(new[path])]
        stamps = {str(place): switch.stamp(place) for place in (index, *(top / path for path in paths))}
        if not from_files:
            self._require_clean(scratch, old, new)
        if index.exists():
            shutil.copy2(index, scratch / "index")
            shutil.copy2(index, scratch / "draft")
        gone = {path: ("0", blob[1]) for path, blob in old.items() if blob and not new[path]}
        env = self._index(scratch / "draft", gone | {path: blob for path, blob in new.items() if blob})
        written = [path for path in paths if _is_file(new[path])]
        if written:
            arguments = ("checkout-index", f"--prefix={scratch}/new/", "-z", "--stdin")
            self._git(*arguments, stdin=records(written), env=env)
        present = [path for path in paths if _lies_at(top / path)]
        for path in present:
            (kept := scratch / "old" / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(top / path, kept, follow_symlinks=False)
        return {
            "git": self._git.command_for("add"),
            "top": str(top),
            "index": str(index),
            "scratch": str(scratch),
            "stamps": stamps,
            "removed": [path for path in present if not _is_file(new[path])],
            "written": written,
            "caller": os.getpid(),
        }

    def _require_clean(self, scratch: Path, old: _Side, new: _Side) -> None:
        """A path may be as either commit has it, so a landing that the machine cut short can be repeated."""
        git, top = self._git, self._git.folder
        for parent in {str(parent) for path in new for parent in PurePosixPath(path).parents[:-1]}:
            if _lies_at(top / parent) and parent not in new:
                raise NotLanded(f"{top / parent} is a file or a link, where a folder is needed. Move it away")
        staged: _Side = {}
        sparse = set()
        for row in git.fields("ls-files", "-z", "-t", "--stage", "--", *{p.partition("/")[0] for p in new}):
            facts, _, path = row.partition("\t")
            tag, mode, oid, _ = facts.split()
            staged[path] = (mode, oid)
            if tag == "S" and path in new and not os.path.lexists(top / path):
                sparse.add(path)
        dirty = {path for path in new if staged.get(path) not in (old[path], new[path])}
        if unlike := self._unlike(scratch / "before", old) - sparse:
            dirty |= self._unlike(scratch / "after", {path: new[path] for path in unlike})
        for path in (path for path in new if _is_file(new[path]) and not _lies_at(top / path)):
            inside = (place for place in (top / path).rglob("*") if _lies_at(place))
            dirty |= {place.relative_to(top).as_posix() for place in inside} - new.keys()
        _refuse_dirty(dirty)

    def _unlike(self, index: Path, side: _Side) -> set[str]:
        """The paths whose files differ. Unlike `git status`, it sees ignored and assume-unchanged files."""
        env = self._index(index, {path: blob for path, blob in side.items() if blob and _is_file(blob)})
        extra = {path for path, blob in side.items() if not blob and _lies_at(self._git.folder / path)}
        return extra | set(self._git.fields("ls-files", "-z", "--modified", env=env))

    def _index(self, index: Path, entries: Mapping[str, Blob]) -> dict[str, str]:
        env = {"GIT_INDEX_FILE": str(index)}
        rows = records(f"{mode} {oid}\t{path}" for path, (mode, oid) in entries.items())
        self._git(
            "update-index", "-z", "--force-write-index", "--replace", "--index-info", stdin=rows, env=env
        )
        return env

    def _switch(self, plan: Mapping[str, object]) -> bool:
        """False if the plan is out of date. A signal to this thread waits until the switch has ended."""
        environ = self._git.environ | self._git.identity()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            done = subprocess.run(
                [sys.executable, "-I", "-S", "-X", "utf8", switch.__file__],
                input=os.fsencode(json.dumps(plan, ensure_ascii=False)),
                capture_output=True,
                env=environ,
                pass_fds=[self._turn],
                start_new_session=True,
                check=False,
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        if done.returncode < 0:
            raise HarnessError(f"The commit in {self._git.folder} was cut short. Run the command again.")
        if done.returncode not in (0, switch.STALE):
            raise NotLanded(os.fsdecode(done.stderr).strip().rstrip("."))
        return done.returncode == 0


def cause_of(error: HarnessError) -> str:
    """What went wrong, as a clause for a caller's own sentence."""
    return error.cause if isinstance(error, NotLanded) else str(error).rstrip(".")


def _refuse_dirty(paths: set[str]) -> None:
    if paths:
        listed = ", ".join(sorted(paths)[:10])
        raise NotLanded(f"there are uncommitted changes in {listed}. Commit or undo them first")


def _git_dir(git: Git) -> Path:
    return Path(git("rev-parse", "--absolute-git-dir"))


def _is_file(blob: Blob | None) -> bool:
    return blob is not None and blob[0] != SUBMODULE


def _lies_at(path: Path) -> bool:
    """Whether anything but a folder is there."""
    return path.is_symlink() or (path.exists() and not path.is_dir())
