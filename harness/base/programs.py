"""The one check on what the host runs unasked and with no sandbox: no cell may have written it."""

import functools
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from string import Template

from harness.base import home
from harness.base.errors import UsageError

_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".php", ".jar")
_INTERPRETER = re.compile(r"(?:ba|da|z|fi)?sh|source|\.|python[\d.]*|node|ruby|perl|php")
# These take their code from the folder that they run in.
_LAUNCHER = re.compile(
    r"(?:^|[\s/;&|(`])(?:python[\d.]* -[mc]|make|just|npx"
    r"|(?:npm|pnpm|yarn|bun|uv|poetry|cargo|go) run)(?:\s|$)"
)


class Rewritable(UsageError):
    """A command of harness.yaml would run what a cell can write."""


def require(
    what: str,
    command: str | Sequence[str],
    folder: Path,
    environ: Mapping[str, str],
    writable: Sequence[Path] = (),
    guarded: Sequence[Path] = (),
) -> None:
    """`command` is a shell's line, or its words. `writable` adds to where cells have been able to write."""
    if isinstance(command, str):
        command = [Template(command).safe_substitute(environ)]
    for given in dict.fromkeys(_code(command, folder, environ)):
        for path in _ways_to(given):
            exposed = any(map(path.is_relative_to, writable)) or _was_open(path)
            if exposed and not any(map(path.is_relative_to, guarded)):
                raise Rewritable(
                    f"{what} was not started: it would run code from {path} outside the sandbox, and cells "
                    "can write there. A person must install it outside the workspace, or in the harness."
                )


def rewritable(commands: Mapping[str, str], folder: Path) -> list[str]:
    """The keys of those shell lines that `require` would refuse."""
    exposed = functools.cache(lambda given: any(map(_was_open, _ways_to(given))))
    lines = {key: Template(command).safe_substitute(os.environ) for key, command in commands.items()}
    return [key for key, line in lines.items() if any(map(exposed, _code([line], folder, os.environ)))]


def _ways_to(given: Path) -> list[Path]:
    """A cell can replace a link as well as what it leads to."""
    links = (up.parent.resolve() / up.name for up in (given, *given.parents) if up.is_symlink())
    return [*links, given.resolve()]


def find(name: str) -> str | None:
    """A program of the host's own, such as Git. An active `.venv` puts a cell's folder first on the PATH."""
    for found in _programs(name, filter(os.path.isabs, os.get_exec_path())):
        folder = found.rpartition("/")[0]
        if folder in os.defpath.split(os.pathsep) or not _was_open(Path(folder).resolve() / name):
            return found
    return None


def guarded_path(environ: Mapping[str, str]) -> dict[str, str]:
    """A PATH without the folders that cells can write, for the programs that a command starts in turn."""
    folders = filter(os.path.isabs, os.get_exec_path(environ))
    safe = [each for each in folders if not _was_open(Path(each).resolve())]
    return {"PATH": os.pathsep.join(safe) or os.defpath}


def _code(command: Sequence[str], folder: Path, environ: Mapping[str, str]) -> Iterator[Path]:
    """Every file that may be run. Any word may be a program, as after `env`, `|` or `sh -c`."""
    search, before = [os.path.join(folder, each) for each in os.get_exec_path(environ)], ""  # noqa: PTH118
    for word in (part for each in command for part in _words(each)):
        path = folder / re.sub(r"^~(?=/|$)", lambda _: environ.get("HOME", "~"), word)
        if before == "cd":
            folder = path
        elif os.path.isfile(path) and (  # noqa: PTH113 (it never raises)
            word.endswith(_SCRIPTS)
            or ("/" in word and os.access(path, os.X_OK))
            or _INTERPRETER.fullmatch(before.rpartition("/")[2])
        ):
            yield path
        if "/" not in word and (found := next(_programs(word, search), None)):
            yield Path(found)
        before = before if word.startswith("-") else word
    if _LAUNCHER.search(" ".join(command)):
        yield folder


def _programs(name: str, folders: Iterable[str]) -> Iterator[str]:
    """Each one on a PATH, where `shutil.which` gives the first. This is asked at every call of Git."""
    paths = (f"{folder.rstrip('/')}/{name}" for folder in folders if "\0" not in name)
    return (path for path in paths if os.access(path, os.X_OK) and not Path(path).is_dir())


def _words(text: str) -> Iterator[str]:
    yield text
    with suppress(ValueError):  # An argument need not be a shell's line.
        yield from (word for word in shlex.split(text) if " " in word and word != text)
    yield from (word for word in re.findall(r"[^\s;&|()<>`'\"]+", text) if word != text)


def _was_open(path: Path) -> bool:
    """Whether cells of any run could write there, by the records that `entries.unreviewed` keeps."""
    state, user = home.home(), Path.home().resolve()
    for folder in (path, *path.parents):
        with suppress(OSError):
            since = (state / "writable" / home.key_of(folder)).stat().st_mtime_ns
            if not user.is_relative_to(folder):
                return True
            # One run in the home folder must not bar every program for good, and its dot files were hidden.
            return not str(path).startswith(f"{user}/.") and path.lstat().st_ctime_ns >= since
        if os.path.lexists(state / "harnesses" / f"{home.key_of(folder)}.json"):  # It is read-only to cells.
            return False
    return False
