"""The last step of a landing: a program that renames prepared files into place and moves HEAD.

`landing.py` starts it in a session of its own with every signal blocked, so it ends its work even when the
command that started it is killed. It needs no room on the disk to go back. The order is files, index, HEAD:
should the machine itself stop in between, the change is at worst staged, and no later commit undoes it.

It imports only the standard library, to start quickly.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

OURS = b"Git Harness is landing a commit.\n"  # what our index.lock holds; Git's own holds an index
STALE = 3  # the exit status when a file has changed since the landing was prepared
_PATIENCE = 2.0  # seconds to wait for another Git process


class Failed(Exception):
    pass


def stamp(path: Path) -> list[int] | None:
    """A value that changes when the file does."""
    try:
        found = path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return [found.st_ino, found.st_mode, found.st_size, found.st_mtime_ns]


class Switch:
    """`scratch` holds the files as they are, under `old`, and as they will be, under `new`."""

    def __init__(self, text: bytes) -> None:
        plan = json.loads(os.fsdecode(text))
        self.top, self.scratch, self.index = (Path(plan[key]) for key in ("top", "scratch", "index"))
        self.git: list[str] = plan["git"]
        self.caller: int = plan["caller"]
        self.stamps: dict[str, list[int] | None] = plan["stamps"]
        self.removed: list[str] = plan["removed"]
        self.written: list[str] = plan["written"]
        self.head, self.commit, self.reflog = plan["head"], plan["commit"], plan["reflog"]

    def run(self) -> int:
        lock = self.index.with_name("index.lock")
        descriptor = self._take(lock)
        try:
            os.write(descriptor, OURS)
            if any(stamp(Path(path)) != seen for path, seen in self.stamps.items()):
                return STALE
            with ExitStack() as undo:
                self._move_files(undo)
                self._move_index(undo)
                self._move_head()
                undo.pop_all()
            for name in self.removed:
                with suppress(OSError):  # the folder holds other files
                    os.removedirs((self.top / name).parent)
        finally:
            lock.unlink()
        return 0

    def _take(self, lock: Path) -> int:
        deadline = time.monotonic() + _PATIENCE
        while os.getppid() == self.caller:
            try:
                return os.open(lock, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
            except FileExistsError as error:
                if time.monotonic() > deadline:
                    raise Failed(
                        f"another Git process holds {lock}. If none is running, remove that file"
                    ) from error
                time.sleep(0.02)
        raise Failed("the command was stopped")

    def _move_files(self, undo: ExitStack) -> None:
        for name in self.removed:
            (self.top / name).unlink()
            undo.callback(shutil.move, self.scratch / "old" / name, self.top / name)
        for name in self.written:
            target, old = self.top / name, self.scratch / "old" / name
            if target.is_dir() and not target.is_symlink():
                for folder, _, _ in os.walk(target, topdown=False):
                    Path(folder).rmdir()
                    undo.callback(os.mkdir, folder)
            for parent in reversed(target.parents):
                if not parent.exists():
                    parent.mkdir()
                    undo.callback(parent.rmdir)
            if os.path.lexists(target):
                undo.callback(_put, old, target)
            else:
                undo.callback(target.unlink, missing_ok=True)
            _put(self.scratch / "new" / name, target)

    def _move_index(self, undo: ExitStack) -> None:
        draft = self.scratch / "draft"
        if self.written:  # Without their times and sizes, Git's plumbing would take the files for changed.
            refresh = ("add", "--refresh", "--pathspec-from-file=-", "--pathspec-file-nul")
            self._git(*refresh, stdin="\0".join(self.written), GIT_INDEX_FILE=str(draft))
        existed = self.index.exists()
        draft.replace(self.index)
        if existed:
            undo.callback((self.scratch / "index").replace, self.index)
        else:
            undo.callback(self.index.unlink)

    def _move_head(self) -> None:
        done = self._git("update-ref", "-m", self.reflog, "HEAD", self.commit, self.head or "")
        if done.returncode and self._git("rev-parse", "HEAD").stdout.strip() != self.commit.encode():
            raise Failed(f"Git could not move HEAD: {os.fsdecode(done.stderr).strip()}")

    def _git(self, *args: str, stdin: str = "", **env: str) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run(
            [*self.git, *args],
            input=os.fsencode(stdin),
            capture_output=True,
            env=os.environ | env,
            check=False,
        )


def _put(source: Path, target: Path) -> None:
    if target.is_symlink():  # `move` would write through it
        target.unlink()
    shutil.move(source, target)


if __name__ == "__main__":
    try:
        sys.exit(Switch(sys.stdin.buffer.read()).run())
    except (Failed, OSError) as failure:
        sys.exit(str(failure))
