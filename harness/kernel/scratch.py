"""A sandbox's private folder. The host trusts only the part that the sandbox cannot write."""

import fcntl
import itertools
import os
import shutil
import stat
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from harness.base import home
from harness.base.errors import HarnessError
from harness.injected.capture import SPILL_LIMIT

TAKE_LIMIT = 2 * 2**30 + 2**26
_PREFIX = "box-"


def remove_tree(path: Path) -> None:
    """Remove a folder, also where a cell has taken away the right to. Links are never followed."""
    shutil.rmtree(path, ignore_errors=True)
    for parent, folders, _ in os.walk(path):
        for folder in (Path(parent, name) for name in folders):
            with suppress(OSError):
                if not folder.is_symlink():
                    folder.chmod(0o700)
    shutil.rmtree(path, ignore_errors=True)


def remove(path: Path) -> None:
    """Whatever is there, even a folder that was made read-only."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    path.chmod(0o700)
    remove_tree(path)


def sweep(parent: Path) -> None:
    """Remove the folders of hosts that were killed: nobody holds their lock."""
    for path in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            lock = os.open(path, os.O_RDONLY)
            try:
                if time.time() - os.fstat(lock).st_mtime > 60:  # A newer one may be about to be locked.
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    remove_tree(path)
            finally:
                os.close(lock)


class Scratch:
    def __init__(self) -> None:
        self.root = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=home.sockets()))
        self.lock = os.open(self.root, os.O_RDONLY)
        fcntl.flock(self.lock, fcntl.LOCK_EX)
        self.shared = self.root / "shared"
        self.tmp = self.root / "tmp"
        self.output = self.root / "output"
        self.outbox = self.root / "outbox"
        self.writable = (self.tmp, self.output, self.outbox)
        for folder in (self.shared, *self.writable):
            folder.mkdir(mode=0o700)
        self.empty = self.root / "empty"  # what a hidden file looks like
        self.empty.touch(mode=0o600)
        self._outbox = os.open(self.outbox, os.O_RDONLY)
        self._numbers = itertools.count(1)

    def share(self, path: Path) -> Path:
        view = self.shared / f"{next(self._numbers)}-{path.name[-50:]}"
        try:
            try:
                view.hardlink_to(path.resolve())
            except OSError:
                shutil.copyfile(path, view)
        except OSError as error:
            raise HarnessError(f"{path} could not be passed to the kernel: {error.strerror}.") from error
        return view

    def take(self, name: str, destination: Path) -> None:
        if not isinstance(name, str) or "/" in name or not name.isprintable():
            raise HarnessError(f"{name!r:.80} is not the name of a file in the kernel's outbox.")
        try:
            source = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=self._outbox)
            try:
                _copy(source, destination)
            finally:
                os.close(source)
                with suppress(OSError):
                    os.unlink(name, dir_fd=self._outbox)
        except OSError as error:
            raise HarnessError(
                f"The kernel's file {name:.80} could not be taken: {error.strerror}."
            ) from error

    def read(self, name: str) -> BinaryIO:
        """Take a file of output from the outbox. It is gone once it is closed."""
        path = self.root / f"read-{next(self._numbers)}"
        self.take(name, path)
        try:
            os.truncate(path, min(path.stat().st_size, SPILL_LIMIT))
            return path.open("rb")
        finally:
            path.unlink()

    def release(self) -> None:
        os.close(self._outbox)
        os.close(self.lock)

    def remove(self) -> None:
        remove_tree(self.root)
        self.release()


def _copy(source: int, destination: Path) -> None:
    """A copy and not a rename, since the kernel may still have the file open."""
    status = os.fstat(source)
    if not stat.S_ISREG(status.st_mode) or status.st_size > TAKE_LIMIT:
        raise OSError(0, f"it is not a regular file of at most {TAKE_LIMIT >> 30} GB")
    destination.parent.mkdir(parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(dir=destination.parent, prefix=".taking-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            left = status.st_size
            while chunk := os.read(source, min(left, 2**20)):
                left -= file.write(chunk)
        Path(name).replace(destination)
    finally:
        Path(name).unlink(missing_ok=True)
