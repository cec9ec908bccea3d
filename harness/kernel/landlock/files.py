"""Changing files for a cell, where the rules allow it.

A path is opened first and judged by where it really led. The change is then made through that same
descriptor, so nothing that the cell does in between can send it elsewhere.
"""

import errno
import os
import stat
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack

from . import linux
from .linux import SystemCall, signed

HERE, NO_FOLLOW, REMOVE_FOLDER, FOLLOW, EMPTY_PATH = -100, 0x100, 0x200, 0x400, 0x1000
CHANGING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
_OWN = {"/dev/stdin": "/fd/0", "/dev/stdout": "/fd/1", "/dev/stderr": "/fd/2", "/dev/fd": "/fd"}
_OWN |= {"/proc/self": "", "/proc/thread-self": ""}
_NUMBERS = linux.numbers()


def refusal(code: int) -> OSError:
    return OSError(code, os.strerror(code))


def _deepest(rules: Mapping[str, str], path: str) -> str | None:
    while path and path not in rules:
        path = path.rpartition("/")[0]
    return rules.get(path or "/")


class Rules:
    def __init__(
        self, rules: Mapping[str, str], pinned: Collection[str], scratch: str, diverted: Sequence[str]
    ) -> None:
        self.rules, self.scratch, self._diverted = rules, scratch, diverted
        # Some file systems take `.GIT` for `.git`.
        self._folded = {path.casefold(): access for path, access in rules.items()}
        self._fixed = {path.casefold() for path in (*pinned, *rules)}

    def at(self, path: str) -> str | None:
        """None where no rule speaks, which Landlock hides."""
        access = _deepest(self.rules, path) if path.startswith("/") else None
        return _deepest(self._folded, path.casefold()) if access == "write" else access

    def divert(self, path: str) -> str:
        """Where a write to this path is made."""
        if self._diverted and "/hooks/" in path:
            parent, _, name = path.rpartition("/")
            if os.path.realpath(parent) == self._diverted[0]:
                return f"{self._diverted[1]}/{name}"
        return path

    def speak_of(self, folder: str) -> bool:
        return any(f"{path}/".startswith(f"{folder}/") for path in self.rules)

    def is_fixed(self, path: str) -> bool:
        return path.casefold() in self._fixed


class Files(ExitStack):
    """Serves one request. Its methods take the arguments of the system calls that they are named for."""

    def __init__(self, request: SystemCall, rules: Rules) -> None:
        super().__init__()
        self._request, self._rules = request, rules

    def spelled(self, folder: int, path: str) -> str:
        """The caller's path, as this process must say it."""
        proc = self._request.proc
        if not path.startswith("/"):
            start = f"{proc}/cwd" if signed(folder) == HERE else f"{proc}/fd/{signed(folder)}"
            return f"{start}/{path}" if path else start
        for name, own in _OWN.items():
            if f"{path}/".startswith(f"{name}/"):
                return proc + own + path.removeprefix(name)
        # Locks between processes live here, and so do other programs' data. So may the project.
        if path.startswith("/dev/shm/") and not self._rules.speak_of("/".join(path.split("/")[:4])):
            return f"{self._rules.scratch}/tmp/.shm-{path.removeprefix('/dev/shm/')}"
        return path

    def hold(self, path: str, flags: int = 0) -> tuple[str, str]:
        """A name for the file that stays with it, and its real path."""
        file = os.open(path, os.O_PATH | flags)
        self.callback(os.close, file)
        return f"/proc/self/fd/{file}", os.readlink(f"/proc/self/fd/{file}")

    def _path(self, folder: int, address: int, writing: bool = True) -> str:
        if not (path := self._request.text(address)):
            raise refusal(errno.ENOENT)
        path = self.spelled(folder, path)
        return self._rules.divert(path) if writing else path

    def _file(self, folder: int, address: int, flags: int = 0) -> str:
        """A file that is there, and may be changed."""
        if not address or (flags & EMPTY_PATH and not self._request.text(address)):
            held, real = self.hold(self.spelled(folder, ""))
        else:
            held, real = self.hold(self._path(folder, address), os.O_NOFOLLOW if flags & NO_FOLLOW else 0)
        if self._rules.at(real) != "write":
            raise refusal(errno.EROFS)
        return held

    def _name(self, path: str, new: bool = False, may_be_fixed: bool = False) -> str:
        """A name in a folder that may be made, moved or removed."""
        parent, _, name = path.rstrip("/").rpartition("/")
        held, real = self.hold(parent or "/", os.O_DIRECTORY)
        if new and os.path.lexists(f"{held}/{name}"):
            raise refusal(errno.EEXIST)
        real = f"{real.rstrip('/')}/{name}"
        if name in ("", ".", "..") or (self._rules.is_fixed(real) and not may_be_fixed):
            raise refusal(errno.EBUSY)
        if self._rules.at(real) != "write":
            raise refusal(errno.EROFS)
        return f"{held}/{name}"

    def _take_umask(self) -> None:
        os.umask(int(self._request.fact("status", "Umask"), 8))

    def _done(self, call: str, *args: int | str | bytes | None) -> None:
        linux.call(_NUMBERS[call], *(os.fsencode(arg) if isinstance(arg, str) else arg for arg in args))
        self._request.answer()

    def openat(self, folder: int, address: int, flags: int, mode: int, *_: int) -> None:
        path, flags = self._path(folder, address, bool(flags & CHANGING)), signed(flags)
        exclusive = flags & os.O_CREAT and flags & os.O_EXCL
        for _link in range(40):
            try:
                held, real = self.hold(path, os.O_NOFOLLOW if exclusive else flags & os.O_NOFOLLOW)
            except FileNotFoundError:
                if not flags & os.O_CREAT:
                    raise
                if os.path.islink(path):  # It leads to a file that is yet to be made.
                    path = os.path.join(os.path.dirname(path), os.readlink(path))
                    continue
                return self._open(self._name(path), flags | os.O_NOFOLLOW, mode)
            if exclusive:
                raise refusal(errno.EEXIST)
            return self._reopen(held, real, flags, mode)
        raise refusal(errno.ELOOP)

    def _reopen(self, held: str, real: str, flags: int, mode: int) -> None:
        access, kind = self._rules.at(real), stat.S_IFMT(os.stat(held).st_mode)
        stored = kind in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK) and not real.startswith(
            ("/proc/", "/memfd:")
        )
        if not flags & CHANGING or flags & os.O_PATH:
            if access == "hidden" and kind != stat.S_IFDIR and not flags & os.O_PATH:
                raise refusal(errno.EACCES)
        elif stored and access == "write":
            return self._open(held, flags & ~os.O_NOFOLLOW, mode)
        elif stored or not flags & (os.O_WRONLY | os.O_RDWR):
            raise refusal(errno.EROFS)
        return self._request.proceed()  # Landlock judges reads, pipes and devices.

    def _open(self, path: str, flags: int, mode: int) -> None:
        self._take_umask()
        file = os.open(path, flags | os.O_NONBLOCK, mode & 0o7777)  # A pipe put there must not hold us up.
        if not flags & os.O_NONBLOCK:
            os.set_blocking(file, True)
        self._request.give(file, flags)

    def mkdirat(self, folder: int, address: int, mode: int, *_: int) -> None:
        self._take_umask()
        self._done(
            "mkdirat", HERE, self._name(self._path(folder, address), new=True, may_be_fixed=True), mode
        )

    def mknodat(self, folder: int, address: int, mode: int, *_: int) -> None:
        self._take_umask()
        self._done("mknodat", HERE, self._name(self._path(folder, address), new=True), mode, 0)

    def symlinkat(self, target: int, folder: int, address: int, *_: int) -> None:
        name = self._name(self._path(folder, address), new=True)
        self._done("symlinkat", self._request.text(target), HERE, name)

    def linkat(self, old_folder: int, old: int, folder: int, address: int, flags: int, *_: int) -> None:
        name = self._name(self._path(folder, address), new=True)
        try:
            file = self._file(old_folder, old, flags & EMPTY_PATH | (0 if flags & FOLLOW else NO_FOLLOW))
        except OSError as error:  # At this code, programs copy the file instead.
            raise refusal(errno.EXDEV) if error.errno == errno.EROFS else error from error
        self._done("linkat", HERE, file, HERE, name, FOLLOW)

    def unlinkat(self, folder: int, address: int, flags: int, *_: int) -> None:
        os.lstat(path := self._path(folder, address))
        self._done("unlinkat", HERE, self._name(path), flags)

    def renameat2(self, old_folder: int, old: int, folder: int, address: int, flags: int, *_: int) -> None:
        source, target = self._name(self._path(old_folder, old)), self._name(self._path(folder, address))
        self._done("renameat2", HERE, source, HERE, target, flags)

    def truncate(self, address: int, length: int, *_: int) -> None:
        self._done("truncate", self._file(HERE, address), length)

    def fchmodat(self, folder: int, address: int, mode: int, *_: int) -> None:
        self._done("fchmodat", HERE, self._file(folder, address), mode)

    def fchownat(self, folder: int, address: int, user: int, group: int, flags: int, *_: int) -> None:
        self._done("fchownat", HERE, self._file(folder, address, flags), user, group, 0)

    def utimensat(self, folder: int, address: int, times: int, flags: int, *_: int) -> None:
        given = self._request.memory(times, 32).ljust(32, b"\0") if times else None
        self._done("utimensat", HERE, self._file(folder, address, flags), given, 0)


CALLS: dict[str, Callable[..., None]] = {
    **{name: getattr(Files, name) for name in ("openat", "mkdirat", "mknodat", "symlinkat", "linkat")},
    **{name: getattr(Files, name) for name in ("unlinkat", "renameat2", "truncate")},
    **{name: getattr(Files, name) for name in ("fchmodat", "fchownat", "utimensat")},
    "open": lambda files, *args: files.openat(HERE, *args),
    "creat": lambda files, path, mode, *_: files.openat(
        HERE, path, os.O_CREAT | os.O_WRONLY | os.O_TRUNC, mode
    ),
    "mkdir": lambda files, *args: files.mkdirat(HERE, *args),
    "mknod": lambda files, *args: files.mknodat(HERE, *args),
    "symlink": lambda files, target, path, *_: files.symlinkat(target, HERE, path),
    "link": lambda files, old, new, *_: files.linkat(HERE, old, HERE, new, 0),
    "unlink": lambda files, path, *_: files.unlinkat(HERE, path, 0),
    "rmdir": lambda files, path, *_: files.unlinkat(HERE, path, REMOVE_FOLDER),
    "rename": lambda files, old, new, *_: files.renameat2(HERE, old, HERE, new, 0),
    "renameat": lambda files, *args: files.renameat2(*args[:4], 0),
    "chmod": lambda files, *args: files.fchmodat(HERE, *args),
    "fchmod": lambda files, file, mode, *_: files.fchmodat(file, 0, mode),
    "chown": lambda files, *args: files.fchownat(HERE, *args[:3], 0),
    "lchown": lambda files, *args: files.fchownat(HERE, *args[:3], NO_FOLLOW),
    "fchown": lambda files, file, user, group, *_: files.fchownat(file, 0, user, group, 0),
}
