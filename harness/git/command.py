"""The one place that starts `git`."""

import os
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from harness.base import programs
from harness.base.errors import HarnessError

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


class GitError(HarnessError):
    """Git failed. The message holds its own words."""


def without_git_variables(environ: Mapping[str, str]) -> dict[str, str]:
    return {
        key: value for key, value in environ.items() if not key.startswith("GIT_") or key.startswith(_KEPT)
    }


@dataclass(frozen=True)
class Git:
    """Git, run in `folder`. It holds no state, so any thread may use it."""

    folder: Path
    options: tuple[str, ...] = ()  # Git's own, which come before the command's name

    @property
    def command(self) -> list[str]:
        if (program := programs.find("git")) is None:
            raise GitError("git is not on the PATH. Install Git 2.38 or later.")
        return [program, "-C", str(self.folder), "-c", "core.fsmonitor=false", *self.options]

    @property
    def environ(self) -> dict[str, str]:
        return {**without_git_variables(os.environ), **_SET}

    def attempt(
        self, *args: str, stdin: bytes = b"", env: Mapping[str, str] | None = None
    ) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run(
            [*self.command, *args],
            input=stdin,
            capture_output=True,
            env={**self.environ, **(env or {})},
            start_new_session=_verb(args) in _LOCKING,
            check=False,
        )

    def raw(self, *args: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> bytes:
        done = self.attempt(*args, stdin=stdin, env=env)
        if done.returncode:
            said = (done.stderr or done.stdout).decode(errors="replace").strip()
            raise GitError(f"git {_verb(args)} failed in {self.folder}: {said}")
        return done.stdout

    def __call__(self, *args: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> str:
        return os.fsdecode(self.raw(*args, stdin=stdin, env=env)).removesuffix("\n")

    def maybe(self, *args: str) -> str | None:
        """The output, or None where a failure is an ordinary answer."""
        done = self.attempt(*args)
        return None if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")

    def fields(self, *args: str, env: Mapping[str, str] | None = None) -> list[str]:
        """The records of a command that was given `-z`."""
        return [os.fsdecode(field) for field in self.raw(*args, env=env).split(b"\0") if field]

    def resolve(self, revision: str) -> str | None:
        return self.maybe("rev-parse", "--quiet", "--verify", "--end-of-options", revision)

    def blobs(self, names: Iterable[str]) -> list[bytes | None]:
        """Many objects, by id or `revision:path`, in one call. A missing one is None."""
        asked = list(names)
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

    def identity(self) -> dict[str, str]:
        """Variables that let a commit be made where the person has set no name or address."""
        if self.maybe("-c", "user.useConfigOnly=true", "var", "GIT_COMMITTER_IDENT"):
            return {}
        fallback = {"NAME": "Git Harness", "EMAIL": "harness@localhost"}
        return {
            f"GIT_{who}_{key}": value for who in ("AUTHOR", "COMMITTER") for key, value in fallback.items()
        }


def _verb(args: Iterable[str]) -> str:
    return next((arg for arg in args if not arg.startswith("-") and "=" not in arg), "")
