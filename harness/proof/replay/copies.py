"""The scratch copy of a recorded workspace, and what it borrows from the real one."""

import dataclasses
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from harness.base import home
from harness.git.command import Git
from harness.git.scratch import StandIn, commit_everything
from harness.kernel.access import INJECTED
from harness.kernel.interface import BUILT_IN, Isolation, TemplateSpec
from harness.kernel.scratch import remove
from harness.proof.replay.recording import NotReplayable
from harness.workspace.snapshots import EXECUTABLE, LINK, Snapshot, survey
from harness.workspace.store import Blobs, is_linked

MAX_COPIED = 2**30  # bytes of ignored files, where no sandbox can make them read-only
_SIGNED = "Git Harness <harness@localhost> 946684800 +0000"  # fixed, since a cell may print the commit


class WorkspaceCopy:
    """Under bubblewrap it is mounted in the real workspace's place, so that whatever names that path, such
    as an editable install, finds the recorded files. Elsewhere cells get the copy's own path."""

    def __init__(
        self, snapshots: Sequence[Snapshot], folder: Path, isolation: Isolation, workspaces: Sequence[Path]
    ) -> None:
        """`workspaces` are the folders under the root in which cells ran, or none for a pinned recording."""
        self.first, self.root, self._confined = snapshots[0], Path(snapshots[0].root), isolation in BUILT_IN
        self.folder, self._aside = folder / (self.root.name or "root"), folder / ".lent"
        self._git_dirs = {Path(each.git_dir) for each in snapshots if each.git_dir}
        self._lent = {path for each in snapshots for path in each.ignored}
        self._mounted: set[str] = set()  # of those, the ones that were there from the start
        self._environment: set[str] = set()
        self._built, self._real = False, bool(workspaces)
        ours = (folder, home.home(), home.sockets())
        self._apart = self._real and not any(path.resolve().is_relative_to(self.root) for path in ours)
        present = all(path.is_dir() and path.resolve() == path for path in workspaces)
        self.in_place = isolation == "bubblewrap" and self._apart and present
        self.seen = self.root if self.in_place else self.folder  # by cells

    def rebuild(self, snapshot: Snapshot, blobs: Blobs, move: Callable[[str], str]) -> None:
        """`move` points a link into the real workspace at the place where cells find this one."""
        folder, in_git = self.folder, bool(snapshot.git_dir or snapshot.branch)
        folder.mkdir(parents=True, exist_ok=True)
        if self.in_place and snapshot.git_dir:  # The copy's own .git covers the real one.
            snapshot = dataclasses.replace(snapshot, git_dir=str(self._set_aside(Path(snapshot.git_dir))))
        tracked = _check_out(snapshot, folder) if in_git else {}
        if self._built:
            _remove_others(
                snapshot, folder, in_git, {*snapshot.files, *self._lent, *self._environment, *tracked}
            )
        for path in snapshot.deleted:
            remove(_inside(folder, path))
        for path in snapshot.folders:
            _inside(folder, path).mkdir(parents=True, exist_ok=True)
        for path, (mode, blob) in snapshot.files.items():
            write(folder, path, mode, b"" if is_linked(blob) else blobs.get(blob))
            if is_linked(blob) and mode != LINK:  # It may not fit in memory.
                shutil.copyfile(blobs.path(blob), folder / path)
        for path, (mode, _) in (tracked | snapshot.files).items():
            if mode == LINK and (link := _inside(folder, path)).is_symlink():
                write(folder, path, LINK, os.fsencode(move(str(link.readlink()))))
        self._borrow([*snapshot.ignored, *(path for path, (mode, _) in tracked.items() if mode == "160000")])
        if in_git and not snapshot.git_dir:  # A pinned recording may carry the files and not their history.
            commit_everything(Git(folder), "Recorded files\n", snapshot.branch or "main", committer=_SIGNED)
        self._built = True

    def keep_environment(self) -> None:
        """What a set-up has added outlasts later snapshots, whether or not the project ignores it."""
        present, paths = survey(self.folder, (self.folder / ".git").exists())
        self._environment = {*paths, *present.folders} - {*self.first.files, *self.first.folders}

    def shown_in(self, spec: TemplateSpec) -> TemplateSpec:
        """Cells get the copy and, read-only, what it borrows. They see nothing else of today's workspace."""
        lent = [self.root / path for path in self._lent] if self._real else []
        if not self.in_place:
            paths = [*filter(None, [spec.environ.get("PYTHONPATH")]), *self._editable()]
            return dataclasses.replace(
                spec,
                environ={**spec.environ, **({"PYTHONPATH": os.pathsep.join(paths)} if paths else {})},
                readable=(*spec.readable, *self._git_dirs, *lent),
                hidden=(*spec.hidden, *([self.root] if self._apart else [])),
            )
        mounted = [self.root / path for path in self._mounted]
        runner = [path for path in (INJECTED, Path(sys.prefix)) if path.is_relative_to(self.root)]
        aside = {
            self._set_aside(path): path for path in {*self._git_dirs, *lent} - {*mounted} if path.exists()
        }
        return dataclasses.replace(
            spec,
            protected=(*spec.protected, *mounted, *runner),
            stand_ins={self.root: self.folder, **{path: path for path in (*mounted, *runner)}, **aside},
        )

    def _set_aside(self, real: Path) -> Path:
        """A second path for it: a link here, and a mount in the sandbox."""
        self._aside.mkdir(exist_ok=True)
        if not (link := self._aside / home.key_of(real)).is_symlink():
            link.symlink_to(real)
        return link

    def _borrow(self, paths: list[str]) -> None:
        """Mounts or links, which a sandbox makes read-only. With none, only a copy protects them."""
        room = MAX_COPIED

        def copy(source: str, destination: str) -> None:
            nonlocal room
            if (room := room - Path(source).stat().st_size) < 0:
                raise NotReplayable(
                    f"with no sandbox the ignored files of {self.root} must be copied, and they pass 1 GB"
                )
            if Path(source).is_file():
                shutil.copy2(source, destination)

        self._lent.update(paths)
        for path in (path for path in paths if path not in self._mounted):
            source, target = self.root / path, _inside(self.folder, path)
            if target.is_dir() and not target.is_symlink() and not any(target.iterdir()):
                target.rmdir()
            if os.path.lexists(target) or not (self._real and source.exists()):
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            if self.in_place and source.is_symlink():
                target.symlink_to(source.readlink())
            elif self.in_place and not self._built and source.resolve() == source:
                self._mounted.add(path)
                target.mkdir() if source.is_dir() else target.touch()
            elif self._confined:
                target.symlink_to(self._set_aside(source) if self.in_place else source)
            elif source.is_dir():
                shutil.copytree(source, target, symlinks=True, copy_function=copy)
            else:
                copy(str(source), str(target))

    def _editable(self) -> Iterator[str]:
        """The copy's folders in place of those that editable installs name in the real workspace."""
        for site in sorted(self.folder.glob("*/lib/python3*/site-packages")):
            pointers = (file.read_text(errors="replace") for file in sorted(site.glob("*.pth")))
            named = [Path(line) for text in pointers for line in text.splitlines()]
            for finder in sorted(site.glob("__editable__*finder.py")):  # setuptools lists each package
                mapping = re.search(r"(?m)^MAPPING.*", finder.read_text(errors="replace"))
                named += (
                    Path(name).parent for name in re.findall(r"'(/[^']+)'", mapping[0] if mapping else "")
                )
            yield from (
                str(self.folder / each.relative_to(self.root))
                for each in named
                if each.is_relative_to(self.root)
            )


def write(folder: Path, path: str, mode: str, data: bytes) -> None:
    target = _inside(folder, path)
    target.parent.mkdir(parents=True, exist_ok=True)
    remove(target)
    if mode == LINK:
        target.symlink_to(os.fsdecode(data))
    else:
        target.write_bytes(data)
        target.chmod(0o755 if mode == EXECUTABLE else 0o644)


def _inside(folder: Path, path: str) -> Path:
    """A recording may come from a stranger, and a cell may have left a link."""
    *parents, name = path.split("/")
    if {"", ".", ".."} & {*parents, name} or path.lower().partition("/")[0] == ".git":
        raise NotReplayable(f"its snapshot names {path!r}, which is not inside a workspace")
    for parent in parents:
        folder /= parent
        if folder.is_symlink() or folder.is_file():
            folder.unlink()
    return folder / name


def _remove_others(snapshot: Snapshot, folder: Path, in_git: bool, kept: set[str]) -> None:
    present, paths = survey(folder, in_git)
    kept |= {*snapshot.folders, *(str(parent) for path in kept for parent in Path(path).parents)}
    for path in {*paths, *present.folders} - kept:
        remove(_inside(folder, path))


def _check_out(snapshot: Snapshot, folder: Path) -> dict[str, tuple[str, str]]:
    """A repository of its own that borrows the real one's objects. Returns what its commit holds."""
    own = folder / ".git"
    if own.is_symlink() or own.is_file():
        own.unlink()
    for path in own.glob("*"):  # Git must obey nothing that a cell wrote. The folder itself is a mount.
        if path.name != "index" or path.is_symlink():
            remove(path)
    stand_in = StandIn(folder, snapshot.branch, snapshot.commit)
    if snapshot.git_dir and Path(snapshot.git_dir).is_dir():
        stand_in.link(Path(snapshot.git_dir), snapshot.ignored)
    if snapshot.commit and not stand_in.git.commit_of(snapshot.commit):
        raise NotReplayable(
            f"the workspace was at commit {snapshot.commit}, which {snapshot.git_dir} lacks. Fetch it"
        )
    return stand_in.check_out(snapshot.staged)
