"""Where a replay happens: the scratch workspaces, their sandboxes, and the kernels in them."""

import asyncio
import dataclasses
import hashlib
import os
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path

from harness.base import home
from harness.base.errors import HarnessError
from harness.base.layer import Trees
from harness.base.settings import Config
from harness.entries.project import Project
from harness.entries.repository import Repository
from harness.git.command import Git
from harness.git.scratch import StandIn, commit_everything
from harness.kernel import sandbox
from harness.kernel.interface import (
    BUILT_IN,
    Bindings,
    ContextFiles,
    HostHandler,
    Kernel,
    KernelSetup,
    Template,
    TemplateSpec,
)
from harness.kernel.template import start_template
from harness.proof.replay import guard
from harness.proof.replay.masking import Masking
from harness.proof.replay.recording import HOME, NotReplayable, Recording, mover
from harness.proof.workspaces import remove, remove_caches
from harness.runtime import context
from harness.runtime.sandboxes import template_spec
from harness.runtime.view import bindings_of
from harness.trajectory import events as ev
from harness.trajectory.events import WorkspaceRecorded
from harness.workspace.snapshots import EXECUTABLE, LINK, Snapshot, survey
from harness.workspace.store import Blobs, is_linked

MAX_COPIED = 2**30  # bytes of ignored files, where no sandbox can make them read-only
_SIGNED = "Git Harness <harness@localhost> 946684800 +0000"  # fixed, since a cell may print the commit


def rebuild(
    snapshot: Snapshot, blobs: Blobs, folder: Path, confined: bool, move: Callable[[str], str]
) -> None:
    """`move` points a link into the real workspace at this one instead."""
    fresh = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    in_git = bool(snapshot.git_dir or snapshot.branch)
    tracked = _check_out(snapshot, folder) if in_git else {}
    if not fresh:
        _remove_others(snapshot, folder, in_git, {*snapshot.files, *snapshot.ignored, *tracked})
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
    submodules = [path for path, (mode, _) in tracked.items() if mode == "160000"]
    _borrow(Path(snapshot.root), folder, [*snapshot.ignored, *submodules], confined)
    if in_git and not snapshot.git_dir:  # A pinned recording carries the files and not their history.
        commit_everything(Git(folder), "Recorded files\n", snapshot.branch or "main", committer=_SIGNED)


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


def _borrow(real: Path, folder: Path, paths: list[str], confined: bool) -> None:
    """Links, which the sandbox makes read-only. With no sandbox, only a copy keeps the real ones safe."""
    room = MAX_COPIED

    def copy(source: str, destination: str) -> None:
        nonlocal room
        if (room := room - Path(source).stat().st_size) < 0:
            raise NotReplayable(
                f"with no sandbox the ignored files of {real} must be copied, and they take over 1 GB"
            )
        if Path(source).is_file():
            shutil.copy2(source, destination)

    for path in paths:
        source, target = real / path, _inside(folder, path)
        if target.is_dir() and not target.is_symlink() and not any(target.iterdir()):
            target.rmdir()
        if os.path.lexists(target) or not source.exists():
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        if confined:
            target.symlink_to(source)
        elif source.is_dir():
            shutil.copytree(source, target, symlinks=True, copy_function=copy)
        else:
            copy(str(source), str(target))


class Stage:
    def __init__(
        self,
        repository: Repository,
        recording: Recording,
        config: Config,
        trees: Mapping[str, str],
        folder: Path,
        environ: Mapping[str, str],
    ) -> None:
        """`trees` gives the harness tree to use in place of each recorded one."""
        self._repository, self.recording, self.folder = repository, recording, folder
        self._trees, self._environ = trees, environ
        narrowed = dataclasses.replace(config.sandbox, profile="workspace", writable=())
        self._config = dataclasses.replace(config, sandbox=narrowed)
        self._isolation, self.warning = sandbox.choose(TemplateSpec(folder, environ, narrowed))
        self._snapshots = dict(map(self._snapshot, _recorded(recording)))
        roots = dict.fromkeys(snapshot.root for snapshot in self._snapshots.values())
        self._roots = {root: folder / str(n) / (Path(root).name or "root") for n, root in enumerate(roots)}
        moves = {root: str(scratch) for root, scratch in self._roots.items()}
        moves |= {HOME: str(Path.home())} if recording.pinned else {}
        self.masking = Masking(recording, config, environ, folder / "output")
        moves |= self.masking.moves
        self.to_scratch = mover(moves)
        self.to_recorded = mover({scratch: root for root, scratch in moves.items()})
        self._templates: dict[tuple[object, ...], Template] = {}
        self._bindings: dict[tuple[Trees, str | None], Bindings] = {}
        self._contexts: dict[str, ev.Context | None] = {}
        self._handed: dict[str, Path] = {}

    async def restore(self, event: WorkspaceRecorded) -> None:
        snapshot = self._snapshots[event.snapshot or ""]
        confined = self._isolation in BUILT_IN
        folder = self._roots[snapshot.root]
        await asyncio.to_thread(rebuild, snapshot, self.recording.blobs, folder, confined, self.to_scratch)

    async def kernel(
        self, start: ev.RunStarted, terms: ev.Terms, event: ev.KernelStarted, host: HostHandler
    ) -> tuple[Kernel, Template]:
        workspace = self._workspace(start)
        workspace.mkdir(parents=True, exist_ok=True)
        await asyncio.to_thread(self._context, self.recording.root)
        self.masking.secrets.add_workspace(self._project(start).root)
        key = (workspace, event.sandbox, terms.protect)
        if key not in self._templates or not self._templates[key].alive:
            if dead := self._templates.pop(key, None):
                await dead.close()
            self._templates[key] = await start_template(self._spec(start, terms, event))
        template = self._templates[key]
        files = await asyncio.to_thread(self._files, start, template)
        kernel = await template.kernel(KernelSetup(workspace, event.seed, files, event.output_limit), host)
        if self._isolation == "none":
            own = [str(self.folder), str(template.scratch), str(home.home())]
            await self._call(kernel, "install", list(self._roots), own)
        if not event.literal_shell:
            await self._call(kernel, "expand_shell_lines")
        return kernel, template

    async def bindings(self, start: ev.RunStarted, recorded: Trees) -> Bindings:
        tree = Trees(self._trees[recorded.tree], recorded.layers)
        if (tree, start.agent) not in self._bindings:
            project = self._project(self.recording.root)
            made = await asyncio.to_thread(bindings_of, self._repository, tree, project, start.agent)
            self._bindings[tree, start.agent] = made
        return self._bindings[tree, start.agent]

    async def move_in(self, kernel: Kernel) -> None:
        """Variables that a fork inherited bring along a current folder in the real workspace."""
        await self._call(kernel, "move_in", {root: str(scratch) for root, scratch in self._roots.items()})

    async def _call(self, kernel: Kernel, function: str, *args: object) -> None:
        source = Path(guard.__file__).read_text(encoding="utf-8") + f"\n{function}(*{args!r})"
        if (result := await kernel.execute(f"exec({source!r}, {{}})", 60)).status != "ok":
            raise HarnessError(f"The kernel could not be prepared for a replay: {result.output}")

    def hand_over(self, template: Template, saved: str, child: str) -> None:
        """The child gets the value that its replayed parent saved."""
        if child in self.recording.logs:
            path = self.folder / f"context-{len(self._handed)}"
            template.take(saved, path)
            self._handed[child] = path

    async def leave(self, start: ev.RunStarted) -> None:
        """End the templates of a workspace in which nothing more happens."""
        workspace = self._workspace(start)
        for key in [key for key in self._templates if key[0] == workspace]:
            await self._templates.pop(key).close()

    async def close(self) -> None:
        await asyncio.gather(*(template.close() for template in self._templates.values()))
        for root in self._roots.values():
            remove_caches(root)

    def _snapshot(self, event: WorkspaceRecorded) -> tuple[str, Snapshot]:
        snapshot = self.recording.snapshot(event)
        if self.recording.pinned:  # Whatever it says, it gets nothing of this machine but this repository.
            git_dir = str(self._repository.common_dir) if snapshot.commit else None
            snapshot = dataclasses.replace(snapshot, git_dir=git_dir, ignored=())
        return event.snapshot or "", snapshot

    def _workspace(self, start: ev.RunStarted) -> Path:
        return Path(self.to_scratch(start.workspace)).resolve()

    def _project(self, start: ev.RunStarted) -> Project:
        workspace = self._workspace(start)
        root = next((root for root in self._roots.values() if workspace.is_relative_to(root)), None)
        if root is None:
            raise NotReplayable(f"its workspace, {start.workspace}, was not recorded")
        git_dirs = (root / ".git",) if (root / ".git").exists() else ()
        return Project(root, git_dirs, start.project, (root.name,))

    def _spec(self, start: ev.RunStarted, terms: ev.Terms, event: ev.KernelStarted) -> TemplateSpec:
        config, root, project = self._config, self.recording.root, self._project(start)
        if event.isolation == "none":  # Its cells could write to .git, and this one is only a copy.
            config = dataclasses.replace(config, sandbox=dataclasses.replace(config.sandbox, git="writable"))
        terms = dataclasses.replace(terms, sandbox="readonly" if event.sandbox == "readonly" else "workspace")
        workspace, given = self._workspace(start), self._context(root)
        spec = template_spec(
            self._repository, config, project, workspace, terms, self._environ, root.hash_seed, given
        )
        real = {Path(snapshot.root) for snapshot in self._snapshots.values() if not self.recording.pinned}
        real |= {Path(snapshot.git_dir) for snapshot in self._snapshots.values() if snapshot.git_dir}
        mirrored = (Path(self.to_scratch(str(path))) for path in spec.protected)
        return dataclasses.replace(
            spec,
            environ={**spec.environ, **self._editable_paths(project.root)},
            protected=(*spec.protected, *(path for path in mirrored if path != project.root / ".git")),
            readable=(*spec.readable, *real, self.masking.folder),
            outputs=self.masking.outputs(self.to_recorded),
            # The gate replays code that nobody has trusted, and later runs import what `%pip` added.
            packages=None if self.recording.pinned else spec.packages,
        )

    def _editable_paths(self, root: Path) -> dict[str, str]:
        """An editable install names the real workspace, whose files have moved on since."""
        files = sorted(root.glob("*/lib/python3*/site-packages/*.pth"))
        lines = [line for file in files for line in file.read_text(errors="replace").splitlines()]
        moved = [self.to_scratch(line) for line in lines if line[:1] == "/" and self.to_scratch(line) != line]
        paths = [*filter(None, [self.to_scratch(self._environ.get("PYTHONPATH", ""))]), *moved]
        return {"PYTHONPATH": ":".join(paths)} if paths else {}

    def _files(self, start: ev.RunStarted, template: Template) -> ContextFiles | None:
        if handed := self._handed.get(start.run):
            return ContextFiles("value", {context.OWN_COPY: str(template.share(handed))})
        return context.files_for(self._context(start), self.recording.folder / start.run, template)

    def _context(self, start: ev.RunStarted) -> ev.Context | None:
        if start.run not in self._contexts:
            given = start.context
            files = tuple(self._found(start.run, file) for file in given.files) if given else ()
            self._contexts[start.run] = given and dataclasses.replace(given, files=files)
        return self._contexts[start.run]

    def _found(self, run: str, file: ev.ContextFile) -> ev.ContextFile:
        places = [self.to_scratch(file.path), file.path]
        if self.recording.pinned:
            moved = [place for place in places[:1] if Path(place).resolve().is_relative_to(self.folder)]
            places = [*moved, str(self.recording.blobs.folder / Path(file.sha256).name)]
        for place in dict.fromkeys(places):
            if (path := self.recording.folder / run / place).is_file():
                with path.open("rb") as content:
                    if hashlib.file_digest(content, "sha256").hexdigest() == file.sha256:
                        return dataclasses.replace(file, path=place)
        raise NotReplayable(f"its context, {self.recording.folder / run / file.path}, is gone or has changed")


def _recorded(recording: Recording) -> list[WorkspaceRecorded]:
    found = [e for events in recording.logs.values() for e in events if isinstance(e, WorkspaceRecorded)]
    if not found and any(isinstance(e, ev.CellStarted) for e in recording.logs[recording.root.run]):
        raise NotReplayable("its log holds no record of its workspace")
    return found
