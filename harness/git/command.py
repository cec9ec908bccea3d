"""The one place that starts `git`.

Transfers, merges and worktrees go through GitPython's command layer. Its `Repo` is not used: it is not safe
in threads, and it cannot read SHA-256 or reftable repositories. Importing GitPython takes as long as some
fifty Git processes, so the questions that quick commands ask are plain calls.
"""

import os
import re
import stat
import subprocess
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from harness.base import programs
from harness.base.errors import HarnessError, UsageError

if TYPE_CHECKING:
    from git.cmd import Git as GitPython

NO_HOOKS = ("-c", f"core.hooksPath={os.devnull}")

# Inside a hook, Git's other variables would point us at another repository or index.
_KEPT = (
    *("GIT_ALLOW_PROTOCOL", "GIT_ASKPASS", "GIT_AUTHOR_EMAIL", "GIT_AUTHOR_NAME", "GIT_COMMITTER_EMAIL"),
    *(
        "GIT_COMMITTER_NAME",
        "GIT_CONFIG_COUNT",
        "GIT_CONFIG_GLOBAL",
        "GIT_CONFIG_KEY_",
        "GIT_CONFIG_NOSYSTEM",
    ),
    *("GIT_CONFIG_SYSTEM", "GIT_CONFIG_VALUE_", "GIT_EXEC_PATH", "GIT_HTTP_", "GIT_SSH", "GIT_SSL_"),
)
_SET = {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "GIT_LITERAL_PATHSPECS": "1", "LC_ALL": "C"}
# Killed half-way, these leave lock files that stop the person's own Git. They run in a session of their own,
# where a signal to our process group does not reach them.
_LOCKING = frozenset({"update-ref", "fast-import", "merge", "init"})
# These put the work tree's files through filters. So does `merge`, which a person asks for as for `git pull`.
_FILTERING = frozenset({"status", "add", "update-index", "checkout-index", "ls-files", "worktree"})
_FILTER_COMMANDS = (".clean", ".smudge", ".process")
_CONFIGURING = ("GIT_CONFIG_", "HOME", "XDG_CONFIG_HOME")
_BY_ID = re.compile(r"[0-9a-f]{40,64}(:.*)?")
_REMEMBERED = 256
_small_blobs: dict[tuple[Path, str], bytes] = {}  # What an object id names never changes.
_importing = threading.Lock()


class GitError(HarnessError):
    """Git failed. The message holds its own words."""


def without_git_variables(environ: Mapping[str, str]) -> dict[str, str]:
    return {
        key: value for key, value in environ.items() if not key.startswith("GIT_") or key.startswith(_KEPT)
    }


@dataclass(frozen=True)
class Git:
    """Git, run in `folder`. It holds no state, so any thread may use it.

    The methods that take Git's arguments are for this package alone.
    """

    folder: Path
    options: tuple[str, ...] = ()  # Git's own, which come before the command's name
    by_gitpython: bool = False

    @property
    def gitpython(self) -> "Git":
        return replace(self, by_gitpython=True)

    @property
    def command(self) -> list[str]:
        if (program := programs.find("git")) is None:
            raise GitError("git is not on the PATH. Install Git 2.38 or later.")
        return [program, "-C", str(self.folder), "-c", "core.fsmonitor=false", *self.options]

    @property
    def environ(self) -> dict[str, str]:
        return {**without_git_variables(os.environ), **_SET}

    def command_for(self, verb: str) -> list[str]:
        """A filter whose program a cell can write, such as one in `.venv`, is switched off.

        If it is `required`, Git then refuses to store or write a file that needs it. `status` goes on, and
        takes such a file for changed.
        """
        settings = filter_settings(self) if verb in _FILTERING else {}
        commands = {key: value for key, value in settings.items() if key.endswith(_FILTER_COMMANDS)}
        keys = programs.rewritable(commands, self.folder)
        off = [f"{key}=" for key in keys]
        off += [f"{key.rpartition('.')[0]}.required=false" for key in keys if verb == "status"]
        return [*self.command, *(word for setting in off for word in ("-c", setting))]

    def attempt(
        self, *args: str, stdin: bytes = b"", env: Mapping[str, str] | None = None
    ) -> subprocess.CompletedProcess[bytes]:
        verb = _verb(args)
        only_lists = verb == "ls-files" and {"-m", "--modified"}.isdisjoint(args)  # so no filter runs
        command = [*(self.command if only_lists else self.command_for(verb)), *args]
        environ, alone = {**self.environ, **(env or {})}, verb in _LOCKING
        if not self.by_gitpython:
            return subprocess.run(
                command, input=stdin, capture_output=True, env=environ, start_new_session=alone, check=False
            )
        # GitPython can add variables to ours, but not take any away.
        unset = [word for name in os.environ.keys() - environ.keys() for word in ("-u", name)]
        started = _gitpython(command[0]).execute(
            ["/usr/bin/env", *unset, *command] if unset else command,
            istream=subprocess.PIPE,
            as_process=True,
            env=environ,
            start_new_session=alone,
        )
        output, said = started.communicate(stdin)
        return subprocess.CompletedProcess(command, started.returncode, output, said)

    def raw(self, *args: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> bytes:
        done = self.attempt(*args, stdin=stdin, env=env)
        if done.returncode:
            raise GitError(f"git {_verb(args)} failed in {self.folder}: {complaint(done)}")
        return done.stdout

    def __call__(self, *args: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> str:
        return os.fsdecode(self.raw(*args, stdin=stdin, env=env)).removesuffix("\n")

    def maybe(self, *args: str) -> str | None:
        """The output, or None where a failure is an ordinary answer."""
        done = self.attempt(*args)
        return None if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")

    def fields(self, *args: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> list[str]:
        """The records of a command that was given `-z`."""
        return [os.fsdecode(field) for field in self.raw(*args, stdin=stdin, env=env).split(b"\0") if field]

    def resolve(self, revision: str) -> str | None:
        return self.maybe("rev-parse", "--quiet", "--verify", "--end-of-options", revision)

    def commit_of(self, revision: str) -> str | None:
        # A suffix would become part of a revision such as `:/text`, so that is resolved first.
        named = self.resolve(revision) if ":" in revision else revision or None
        return named and self.resolve(f"{named}^{{commit}}")

    def setting(self, name: str) -> str | None:
        return self.maybe("config", "--get", name)

    def blobs(self, names: Iterable[str]) -> list[bytes | None]:
        """Many objects, by id or `revision:path`, in one call. A missing one is None."""
        asked = list(names)
        found = {name: _small_blobs.get((self.folder, name)) for name in asked}
        unknown = [name for name, data in found.items() if data is None]
        found.update(zip(unknown, self._read(unknown), strict=True))
        for name in filter(_BY_ID.fullmatch, unknown):
            if len(_small_blobs) > _REMEMBERED:
                _small_blobs.clear()
            if (data := found[name]) is not None and len(data) < 2**15:
                _small_blobs[self.folder, name] = data
        return [found[name] for name in asked]

    def _read(self, asked: list[str]) -> list[bytes | None]:
        if not asked:
            return []
        output = self.raw("cat-file", "--batch", stdin=b"".join(os.fsencode(name) + b"\n" for name in asked))
        found: list[bytes | None] = []
        position = 0
        for _ in asked:
            end = output.index(b"\n", position)
            size = output[position:end].rpartition(b" ")[2]
            position = end + 1
            if size.isdigit():
                found.append(output[position : position + int(size)])
                position += int(size) + 1
            else:
                found.append(None)
        return found

    def committer(self) -> str | None:
        """The person, as `Name <address>`, if they have set both."""
        variables = tuple(os.environ.get(f"GIT_COMMITTER_{key}") for key in ("NAME", "EMAIL"))
        return _committer(self, *variables, *settings_like(self, r"^(user|committer)\."))

    def identity(self) -> dict[str, str]:
        """Variables that let a commit be made where the person has set no name or address."""
        if self.committer():
            return {}
        fallback = {"NAME": "Git Harness", "EMAIL": "harness@localhost"}
        return {
            f"GIT_{who}_{key}": value for who in ("AUTHOR", "COMMITTER") for key, value in fallback.items()
        }


class Location(NamedTuple):
    top: Path
    git_dir: Path
    common_dir: Path  # what linked worktrees share


def locate(folder: Path) -> Location | None:
    """The work tree around `folder`, if there is one. Git is asked again once its files have changed."""
    if (known := _located.get(folder)) and known[1] == _stamps(folder, known[0]):
        return known[0]
    done = Git(folder).attempt(
        "rev-parse", "--path-format=absolute", "--show-toplevel", "--git-dir", "--git-common-dir"
    )
    said = os.fsdecode(done.stderr).strip()
    if done.returncode and "not a git repository" not in said and "work tree" not in said:
        raise UsageError(f"Git cannot read {folder}: {said}")
    if done.returncode:
        return None
    found = Location(*(Path(os.fsdecode(line)).resolve() for line in done.stdout.splitlines()))
    if len(_located) > _REMEMBERED:
        _located.clear()
    _located[folder] = found, _stamps(folder, found)
    if found.git_dir == found.top / ".git":  # Then it is also what Git would find from the top.
        _located[found.top] = found, _stamps(found.top, found)
    return found


_located: dict[Path, tuple[Location, list[object]]] = {}


def _stamps(folder: Path, location: Location) -> list[object]:
    """Of all that decides which repository a folder is in."""
    real = folder.resolve()
    marks = [above / name for above in (real, *real.parents) for name in (".git", "HEAD")]
    settings = [location.git_dir / name for name in ("commondir", "config.worktree")]
    stamps: list[object] = [real, real.is_dir()]
    for path in (*marks, *settings, location.common_dir / "config"):
        with suppress(OSError):
            status = path.stat()
            # A folder's time moves with each lock that Git takes in it.
            changed = 0 if stat.S_ISDIR(status.st_mode) else status.st_ctime_ns
            stamps.append((path, status.st_ino, status.st_uid, changed))
    return [*stamps, (location.git_dir / "HEAD").exists()]


def settings_like(git: Git, pattern: str) -> list[tuple[str, str]]:
    """The name and value of each setting whose name has the pattern. A name may come twice."""
    return [each for each in _settings(git) if re.search(pattern, each[0])]


def _settings(git: Git) -> list[tuple[str, str]]:
    """Git is asked again once a file of settings has changed, or a variable that it goes by."""
    key = git, *((name, os.environ[name]) for name in os.environ if name.startswith(_CONFIGURING))
    if (known := _known_settings.get(key)) and known[1] == _changed_at(known[1]):
        return known[0]
    fields = (git.maybe("config", "-z", "--show-origin", "--list") or "").split("\0")
    found = [field.partition("\n")[::2] for field in fields[1::2]]
    files = [origin.removeprefix("file:") for origin in fields[::2] if origin.startswith("file:")]
    xdg = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    usual = (
        ".git/config",
        os.environ.get("GIT_CONFIG_GLOBAL", Path.home() / ".gitconfig"),
        f"{xdg}/git/config",
    )
    if len(_known_settings) > _REMEMBERED:
        _known_settings.clear()
    # These bring in other files, of which Git names only those that apply and hold something just now.
    if found and not any(name.startswith(("include", "extensions.worktreeconfig")) for name, _ in found):
        _known_settings[key] = found, _changed_at({git.folder / file for file in (*files, *usual)})
    return found


_known_settings: dict[object, tuple[list[tuple[str, str]], dict[Path, tuple[int, int]]]] = {}


@lru_cache(_REMEMBERED)
def _committer(git: Git, *_what_it_depends_on: object) -> str | None:
    said = git.maybe("-c", "user.useConfigOnly=true", "var", "GIT_COMMITTER_IDENT")
    return said and said.rsplit(" ", 2)[0]


def filter_settings(git: Git) -> dict[str, str]:
    return dict(settings_like(git, r"^filter\."))


def _changed_at(files: Iterable[Path]) -> dict[Path, tuple[int, int]]:
    stamps = dict.fromkeys(files, (0, 0))
    for path in stamps:
        with suppress(OSError):
            stamps[path] = (status := path.stat()).st_ino, status.st_ctime_ns
    return stamps


def version() -> tuple[tuple[int, ...], str]:
    """The major and minor number, and Git's own words."""
    said = Git(Path("/"))("--version")
    return tuple(int(number) for number in re.findall(r"\d+", said)[:2]), said


def records(items: Iterable[str]) -> bytes:
    """The input of a command that was given `-z`."""
    return b"".join(os.fsencode(item) + b"\0" for item in items)


def complaint(done: subprocess.CompletedProcess[bytes]) -> str:
    return (done.stderr or done.stdout).decode(errors="replace").strip() or "Git failed."


@cache
def _gitpython(program: str) -> "GitPython":
    """As it is imported, GitPython runs the first `git` on the PATH, which a cell may have written."""
    name = "GIT_PYTHON_GIT_EXECUTABLE"
    with _importing:
        before, os.environ[name] = os.environ.get(name), program
        try:
            from git.cmd import Git as GitPython
        finally:
            del os.environ[name]
            os.environ.update({name: before} if before else {})
    return GitPython("/")


def _verb(args: Iterable[str]) -> str:
    return next((arg for arg in args if not arg.startswith("-") and "=" not in arg), "")
