"""Following one workspace, so as to say at any moment what has changed and to have what was there before.

The workspace and its repository are only read.
"""

import contextlib
import json
import os
import stat
from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from harness.base import home
from harness.base.env_files import is_env_file
from harness.base.files import write_whole
from harness.git import worktree
from harness.git.command import Git
from harness.workspace import store
from harness.workspace.changes import UNHELD, FileChange, FileState, nested_git
from harness.workspace.ignoring import MARKS, REBUILDABLE, with_parents
from harness.workspace.inotify import Inotify
from harness.workspace.store import Keeper, settled_stamp, stamp_of

MAX_UNTRACKED = 100_000
COPIED_FILES, COPIED_BYTES = 2000, 32 * 2**20  # In a larger repository, committed files are left to Git.
PULSE = 0.25  # seconds between signs of life, while the agent may be changing files
_IN_GIT = "git-"


class _Seen(NamedTuple):
    mode: int
    blob: str
    stamp: str

    @property
    def item(self) -> FileState:
        return FileState(self.mode, self.blob)


_Found = dict[str, os.stat_result | None]  # paths that may differ from what was seen; None is gone


class Tracker:
    """One thread uses it at a time, while the store is `locked`.

    Its journal is all that it has seen: a line for the whole workspace, then one for each change.
    """

    def __init__(
        self, root: Path, in_git: bool, keeper: Keeper, skipped: Iterable[Path], listen: bool = False
    ) -> None:
        self.root, self.keeper, self._in_git = root, keeper, in_git
        self.journal = keeper.folder / f"{home.key_of(root)}.journal"
        self.left_out: dict[str, str] = {}  # path -> why
        self._skipped = {str(path.relative_to(root)) for path in skipped if path.is_relative_to(root)}
        self._latest = store.folder() / "latest" / home.key_of(root)
        self._folders: dict[str, dict[str, _Seen]] = {"": {}}
        self._tracked: set[str] = set()  # with their folders
        self._ignored: set[str] = set()  # the outermost
        self._pending: dict[str, _Seen | None] = {}  # seen, and not yet in the journal
        self._events = Inotify(wanted=listen)

    def open(self) -> list[FileChange]:
        """Take in the workspace. If the journal was left open, returns what has changed since."""
        self._ask_git()
        if not self.journal.exists():
            self.keeper.known = {
                seen.stamp: seen.blob
                for seen in read_journal(self._latest).values()
                if seen.stamp and seen.blob and not seen.blob.startswith((_IN_GIT, UNHELD))
            }
            found = self._scan(None)
            first = self._take(found, self._committed(found))
            self.keeper.prepare()
            write_whole(self.journal, json.dumps(first).encode())
            return []
        alive = self.journal.stat().st_mtime + 2 * PULSE
        for path, seen in read_journal(self.journal).items():
            self._note(path, seen)
        changes = self.look(everything=True)
        return [replace(change, unsure=self._made_after(change, alive)) for change in changes]

    def quiet(self) -> bool:
        """Cheap enough for any thread. False if it takes a `look` to know."""
        return self._events.quiet()

    def look(self, everything: bool = False) -> list[FileChange]:
        """What has changed since the last look. Call `commit` once that is safely recorded."""
        named = self._events.changed()
        found = self._scan(None if everything else named)
        before = {path: self._seen(path) for path in found}
        unreported = self._in_living_repositories(found)
        after = self._take(found, {})
        self._pending |= after
        old = self._out_of_git({path: seen.item for path, seen in before.items() if seen})
        new = {path: seen.item for path, seen in after.items() if seen}
        return [
            FileChange(path, old.get(path), new.get(path), self._is_ignored(path))
            for path in sorted(found)
            if old.get(path) != new.get(path) and path not in unreported
        ]

    def commit(self) -> None:
        pending, self._pending = self._pending, {}
        if pending:
            with self.journal.open("a") as journal:
                journal.write(f"\n{json.dumps(pending)}")

    @property
    def listening(self) -> bool:
        return self._events.working

    def pulse(self) -> None:
        """After a crash, what changed up to the last pulse is the agent's doing."""
        with contextlib.suppress(OSError):  # Then later changes are only `unsure`.
            os.utime(self.journal)

    def close(self, finished: bool = False) -> None:
        """The journal stays open unless the agent has `finished` changing things."""
        self._events.close()
        if finished and self.journal.exists():
            self._latest.parent.mkdir(mode=0o700, exist_ok=True)
            self.pulse()
            self.journal.replace(self._latest)

    def _ask_git(self) -> None:
        git = Git(self.root)
        # With a repository that Git cannot read, which may be the task, every file is copied.
        if self._in_git and (tracked := worktree.tracked_files(git)) is not None:
            self._tracked = {"", *tracked}
            folders = {path.rpartition("/")[0] for path in self._tracked}
            self._tracked.update(each for folder in folders for each in with_parents(folder))
            ignored = worktree.outermost_untracked(git, only_ignored=True)
            self._ignored = {path.rstrip("/") for path in ignored}

    def _in_living_repositories(self, found: _Found) -> set[str]:
        """What happens inside a nested `.git`, such as a commit, is no change to undo. Its loss is one."""
        inside = {path: folder for path in found if (folder := nested_git(path)) and path != folder}
        gone = {path for path, status in found.items() if status is None and self._seen(path)}
        emptied = {
            inside[path] for path in gone & inside.keys() if path.startswith(f"{inside[path]}/objects/")
        }
        lost = {
            folder
            for folder in set(inside.values())
            if {f"{folder}/HEAD", f"{folder}/objects"} & gone
            # `git gc` deletes objects too, but only a new repository in its place rewrites these as well.
            or (folder in emptied and {f"{folder}/HEAD", f"{folder}/config"} <= found.keys())
        }
        return {path for path, folder in inside.items() if folder not in lost}

    def _is_ignored(self, path: str) -> bool:
        return path not in self._tracked and not self._ignored.isdisjoint(with_parents(path))

    def _seen(self, path: str) -> _Seen | None:
        folder, _, name = path.rpartition("/")
        return self._folders.get(folder, {}).get(name)

    def _note(self, path: str, seen: _Seen | None) -> None:
        folder, _, name = path.rpartition("/")
        if seen:
            self._folders.setdefault(folder, {})[name] = seen
        else:
            self._folders.get(folder, {}).pop(name, None)
        if seen and stat.S_ISDIR(seen.mode):
            self._folders.setdefault(path, {})
        else:
            self._folders.pop(path, None)

    def _scan(self, named: dict[str, set[str]] | None) -> _Found:
        """These names in these folders, with all below them; or everything."""
        found: _Found = {}
        waiting, last = deque([""] if named is None else []), deque[str]()
        for folder, names in sorted((named or {}).items()):
            if folder in self._folders and os.path.realpath(self.root / folder) == str(self.root / folder):
                waiting += self._compare(folder, names, found)
        room, done = MAX_UNTRACKED, set()
        while waiting or last:  # Data sets and histories go last, so that they never crowd out the source.
            folder = (waiting or last).popleft()
            if folder not in done and (listed := self._list(folder, room, found)) is not None:
                done.add(folder)
                room -= 0 if folder in self._tracked else len(listed)
                for below in self._compare(folder, listed | self._folders.get(folder, {}).keys(), found):
                    bulky = nested_git(below) or (self._ignored and self._is_ignored(below))
                    (last if bulky else waiting).append(below)
        return found

    def _list(self, folder: str, room: int, found: _Found) -> set[str] | None:
        """None for a folder that is not followed."""
        path, is_new = f"{self.root}/{folder}", folder not in self._folders
        self._events.add(path, folder)  # First, so that nothing falls between the listing and the events.
        try:
            names = set(os.listdir(path))  # noqa: PTH208
        except (FileNotFoundError, NotADirectoryError):
            return set()
        except OSError as error:
            self.left_out[folder] = str(error.strerror)
            return None
        if folder in self._tracked or not is_new:
            return names
        if MARKS.isdisjoint(names) and folder not in self.left_out:
            if len(names) <= room:
                return names
            self.left_out[folder] = f"past the limit of {MAX_UNTRACKED:,} files that Git does not track"
        found.pop(folder, None)
        return None

    def _compare(self, folder: str, names: set[str], found: _Found) -> list[str]:
        """Adds to `found`, and returns the folders among these names."""
        known, prefix, below = self._folders.get(folder, {}), folder and f"{folder}/", []
        for name in names:
            path, seen = prefix + name, known.get(name)
            status = self._status(path, name, seen is not None)
            if status and stat.S_ISDIR(status.st_mode):
                below.append(path)
                if not seen or seen.mode != status.st_mode:
                    found[path] = status
            elif (stamp_of(status) if status else None) != (seen.stamp if seen else None):
                found[path] = status
                found.update(dict.fromkeys(self._below(path)))
        return below

    def _status(self, path: str, name: str, known: bool) -> os.stat_result | None:
        try:
            status = os.lstat(f"{self.root}/{path}")
        except OSError:
            return None
        if path == ".git" or path in self._skipped:
            return None
        if stat.S_ISDIR(status.st_mode):
            rebuildable = name in REBUILDABLE and not nested_git(path)  # A branch may have such a name.
            return None if rebuildable and not known and path not in self._tracked else status
        return status if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode) else None

    def _below(self, folder: str) -> list[str]:
        paths = [f"{folder}/{name}" for name in self._folders.get(folder, ())]
        for path in paths:
            paths += (f"{path}/{name}" for name in self._folders.get(path, ()))
        return paths

    def _take(self, found: _Found, blobs: dict[str, str]) -> dict[str, _Seen | None]:
        """Have the store hold each file that has no blob yet, and note it all as seen."""
        files = {
            path: status for path, status in found.items() if status and not stat.S_ISDIR(status.st_mode)
        }
        stamps = {path: settled_stamp(status) for path, status in files.items()}
        envs = set(filter(is_env_file, files))  # always copied, since exports must know their values
        blobs = {path: blob for path, blob in blobs.items() if path not in envs}
        for path, status in files.items():
            if (seen := self._seen(path)) and seen.blob == store.link_name(status):
                blobs[path] = seen.blob  # Making the link changed its stamp.
        places = {path: self.root / path for path in files if path not in blobs}
        held = self.keeper.hold({place: files[path] for path, place in places.items()})
        for path, place in places.items():
            if isinstance(blob := held[place], FileNotFoundError) and not os.path.lexists(place):
                found[path] = None
            elif isinstance(blob, OSError):
                self.left_out[path], blobs[path] = str(blob.strerror), UNHELD + stamp_of(files[path])
            else:
                blobs[path] = blob
        taken = {
            path: status and _Seen(status.st_mode, blobs.get(path, ""), stamps.get(path, ""))
            for path, status in found.items()
        }
        if envs:
            self.keeper.keep([blobs[path] for path in envs if path in blobs], "envs")
        for path, noted in taken.items():
            self._note(path, noted)
        return taken

    def _committed(self, found: _Found) -> dict[str, str]:
        """The blobs of the files that Git holds byte for byte, where copying them would be slow."""
        sizes = {path: status.st_size for path, status in found.items() if status and path in self._tracked}
        if len(sizes) <= COPIED_FILES and sum(sizes.values()) <= COPIED_BYTES:
            return {}
        return {path: _IN_GIT + oid for path, oid in worktree.as_committed(Git(self.root), sizes).items()}

    def _out_of_git(self, items: dict[str, FileState]) -> dict[str, FileState]:
        """Git may prune an object, so what undo needs is copied as soon as the file changes."""
        paths = [path for path, item in items.items() if item.blob.startswith(_IN_GIT)]
        for at in range(0, len(paths), 1000):
            some = paths[at : at + 1000]
            contents = Git(self.root).blobs(items[path].blob.removeprefix(_IN_GIT) for path in some)
            for path, data in zip(some, contents, strict=True):
                blob = UNHELD + items[path].blob if data is None else self.keeper.blobs.put(data)
                items[path] = items[path]._replace(blob=blob)
        return items

    def _made_after(self, change: FileChange, moment: float) -> bool:
        """A deletion has no time, and putting a file back loses nothing."""
        try:
            return not change.is_folder and (self.root / change.path).lstat().st_ctime > moment
        except OSError:
            return False


def read_journal(path: Path) -> dict[str, _Seen]:
    seen: dict[str, list[object] | None] = {}
    with contextlib.suppress(FileNotFoundError), path.open() as lines:
        for line in lines:
            with contextlib.suppress(ValueError):  # A crash tore it, so those changes are found again.
                seen.update(json.loads(line))
    return {name: _Seen._make(facts) for name, facts in seen.items() if facts}
