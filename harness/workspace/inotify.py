"""Asking Linux which names have changed, so that a checkpoint need not look at every file.

The system queues an event before the write that causes it returns, so a read after a cell has them all.
watchfiles cannot promise that, since it gathers events in a thread of its own.
"""

import contextlib
import ctypes
import os
import struct
import sys
import threading

# IN_MODIFY, IN_ATTRIB, IN_CLOSE_WRITE, IN_MOVED_FROM, IN_MOVED_TO, IN_CREATE, IN_DELETE and IN_DONT_FOLLOW
_EVENTS = 0x2 | 0x4 | 0x8 | 0x40 | 0x80 | 0x100 | 0x200 | 0x2000000
_OVERFLOW = 0x4000
_HEADER = struct.Struct("iIII")
# ext, XFS, Btrfs, ZFS, F2FS, tmpfs and overlay. Network, Docker Desktop and WSL mounts lose events.
_LOCAL = {0xEF53, 0x58465342, 0x9123683E, 0x2FC12FC1, 0xF2F52010, 0x01021994, 0x794C7630}
_instances = threading.Semaphore(16)  # A user has 128, which their editor needs too.
_libc = ctypes.CDLL(None)


class Inotify:
    """Once it cannot vouch for every folder, it closes, and `changed` gives None from then on."""

    def __init__(self, wanted: bool) -> None:
        self._handle: int | None = None
        self._folders: dict[int, str] = {}
        self._names: dict[str, set[str]] | None = {}
        if wanted and sys.platform == "linux" and _instances.acquire(blocking=False):
            if (handle := _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)) < 0:
                _instances.release()
            else:
                self._handle = handle

    @property
    def working(self) -> bool:
        return self._handle is not None

    def add(self, path: str, folder: str) -> None:
        """Report changes in `path` under the name `folder`."""
        if self._handle is None:
            return
        name, system = os.fsencode(path), (ctypes.c_ulong * 32)()
        local = _libc.statfs(name, system) == 0 and system[0] & 0xFFFFFFFF in _LOCAL
        if local and (watch := _libc.inotify_add_watch(self._handle, name, _EVENTS)) >= 0:
            self._folders[watch] = folder
        elif os.access(path, os.R_OK):
            self.close()

    def quiet(self) -> bool:
        """True only if it is sure that nothing has changed."""
        self._read()
        return self._handle is not None and self._names == {}

    def changed(self) -> dict[str, set[str]] | None:
        """The names in each folder since the last call, or None if it cannot tell."""
        self._read()
        names, self._names = self._names, {}
        return None if self._handle is None else names

    def close(self) -> None:
        if self._handle is not None:
            handle, self._handle = self._handle, None
            os.close(handle)
            _instances.release()

    def _read(self) -> None:
        with contextlib.suppress(BlockingIOError):
            while self._handle is not None:
                data, at = os.read(self._handle, 2**16), 0
                while at < len(data):
                    watch, mask, _, length = _HEADER.unpack_from(data, at)
                    at += _HEADER.size + length
                    if mask & _OVERFLOW:
                        self._names = None
                    elif length and self._names is not None and watch in self._folders:
                        name = os.fsdecode(data[at - length : at].rstrip(b"\0"))
                        self._names.setdefault(self._folders[watch], set()).add(name)
