"""The one store of workspaces' files, which undo, replay and pin share.

It holds ignored files such as `.env`, so it is in the owner-only home, which no cell sees:

    checkpoints/blobs/NAME      a file's content, named for its SHA-256; or a hard link to a large file
    checkpoints/runs/ROOT/      where a family's logs are, the blobs that it needs, and its open journals
    checkpoints/latest/KEY      a workspace's last journal, which saves reading its files again
"""

import contextlib
import fcntl
import hashlib
import os
import shutil
import stat
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec

from harness.base import home
from harness.base.errors import UsageError
from harness.base.files import draft_beside, write_whole

LARGEST_COPY = 64 * 2**20
COPIED_AT_ONCE = 2**30  # past this, a checkpoint links even small files
_LINKED = "link-"
_CLOCK_TICK, _COARSE_TICK = 20_000_000, 2_000_000_000  # ns in which a second write leaves the same times


class BlobLost(UsageError):
    """The store no longer has a content."""


def folder() -> Path:
    return home.home() / "checkpoints"


def stamp_of(status: os.stat_result) -> str:
    """While this stays the same, so does the file."""
    return f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def settled_stamp(status: os.stat_result) -> str:
    """Empty for a file so new that it could change again and keep its stamp."""
    tick = _CLOCK_TICK if status.st_ctime_ns % 10**7 else _COARSE_TICK
    return stamp_of(status) if time.time_ns() - status.st_ctime_ns > tick else ""


def is_linked(name: str) -> bool:
    return name.startswith(_LINKED)


def link_name(status: os.stat_result) -> str:
    """Without the change time, which making a link moves."""
    return f"{_LINKED}{status.st_ino}-{status.st_size}-{status.st_mtime_ns}"


@contextlib.contextmanager
def locked(kind: int = fcntl.LOCK_SH) -> Iterator[None]:
    """Shared by all who add to the store, so that `gc` never takes a blob that is about to be named."""
    top = home.folder("checkpoints")
    if not (top / ".gitignore").exists():  # The home may lie in a repository, as one of dotfiles.
        (top / ".gitignore").write_text("*\n")
    handle = os.open(top, os.O_RDONLY)
    try:
        fcntl.flock(handle, kind)
        yield
    finally:
        os.close(handle)


class Blobs(msgspec.Struct, frozen=True):
    """A folder of files named for their content. Those that it lacks are looked for in `earlier`."""

    folder: Path
    earlier: Path | None = None

    @classmethod
    def shared(cls, earlier: Path | None = None) -> "Blobs":
        return cls(folder() / "blobs", earlier)

    def put(self, data: bytes) -> str:
        name = hashlib.sha256(data).hexdigest()
        if not self._whole(name, len(data)):
            write_whole(self.folder / name, data)
        return name

    def put_file(self, path: Path) -> str:
        """A link or a pipe that has taken the file's place is neither followed nor waited for."""
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            if os.fstat(file.fileno()).st_size <= LARGEST_COPY:
                return self.put(file.read() or b"")
            name = hashlib.file_digest(file, "sha256").hexdigest()
            if not self._whole(name, file.tell()):
                with draft_beside(self.folder / name) as draft, draft.open("wb") as copy:
                    file.seek(0)
                    shutil.copyfileobj(file, copy)
                    copy.flush()
                    draft.replace(self.folder / name)
            return name

    def link(self, path: Path, status: os.stat_result) -> str:
        """It takes no room, and outlives the file's deletion or replacement, but not a write in place."""
        name = link_name(status)
        if not self._whole(name, status.st_size):
            with contextlib.suppress(FileExistsError):
                os.link(path, self.folder / name, follow_symlinks=False)
        return name

    def path(self, name: str) -> Path:
        """Of a blob that is still as it was stored."""
        path = self._place(name)
        if is_linked(name):
            whole = link_name(path.stat()) == name
        else:
            with path.open("rb") as file:
                whole = hashlib.file_digest(file, "sha256").hexdigest() == name
        if not whole:
            raise BlobLost(f"{path} has changed since it was recorded")
        return path

    def get(self, name: str) -> bytes:
        return self.path(name).read_bytes()

    def has(self, name: str) -> bool:
        return (self.folder / name).is_file()

    def size(self, name: str) -> int:
        return int(name.split("-")[2]) if is_linked(name) else self._place(name).stat().st_size

    def _place(self, name: str) -> Path:
        for place in filter(None, (self.folder, self.earlier)):
            if name.replace("-", "").isalnum() and (place / name).is_file():
                return place / name
        raise BlobLost(f"{self.folder / name} is gone")

    def _whole(self, name: str, size: int) -> bool:
        try:
            return (self.folder / name).stat().st_size == size  # A power cut can leave it short.
        except FileNotFoundError:
            self.folder.mkdir(mode=0o700, exist_ok=True)
            return False


class Keeper:
    """Puts files in the store for one family of runs. Call it while the store is `locked`."""

    def __init__(self, logs: Path) -> None:
        """`logs` is the root run's folder."""
        self.blobs, self.logs = Blobs.shared(), logs
        self.folder = folder() / "runs" / logs.name
        self.known: dict[str, str] = {}  # stamp -> blob

    def hold(self, files: dict[Path, os.stat_result]) -> dict[Path, str | OSError]:
        """Each file's blob, or why it has none. The smallest go first, so they are the ones copied."""
        held: dict[Path, str | OSError] = {}
        room = COPIED_AT_ONCE
        for path, status in sorted(files.items(), key=lambda item: item[1].st_size):
            if not (name := self.known.get(stamp_of(status))):
                stamp = settled_stamp(status)
                try:
                    name = self._hold(path, status, room)
                except OSError as error:
                    held[path] = error
                    continue
                room -= 0 if is_linked(name) else status.st_size
                if stamp:
                    self.known[stamp] = name
            held[path] = name
        return held

    def keep(self, names: list[str], listing: Literal["needs", "envs"] = "needs") -> None:
        """These blobs stay for as long as the family's logs do."""
        self.prepare()
        with (self.folder / listing).open("a") as needs:
            needs.write("".join(f"\n{name}" for name in names))

    def envs(self) -> set[str]:
        """The blob of each `.env` that the family has seen, in every version."""
        listing = self.folder / "envs"
        return set(filter(self.blobs.has, listing.read_text().split())) if listing.exists() else set()

    def prepare(self) -> None:
        if not (place := self.folder / "logs").exists():
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with draft_beside(place) as draft:
                draft.symlink_to(self.logs)
                draft.replace(place)

    def _hold(self, path: Path, status: os.stat_result, room: int) -> str:
        if stat.S_ISLNK(status.st_mode):
            return self.blobs.put(os.fsencode(path.readlink()))
        if status.st_size > min(LARGEST_COPY, room):
            try:
                return self.blobs.link(path, status)
            except OSError:  # The store may be on another disk.
                if status.st_size > room:
                    raise
        return self.blobs.put_file(path)
