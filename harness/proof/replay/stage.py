"""Where a replay happens: the scratch workspaces, their sandboxes, and the kernels in them."""

import asyncio
import dataclasses
import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

from msgspec import structs

from harness.base import home
from harness.base.errors import HarnessError
from harness.base.layer import Trees
from harness.base.settings import Config
from harness.entries.project import Project
from harness.entries.repository import Repository
from harness.kernel import sandbox
from harness.kernel.interface import (
    Bindings,
    ContextFiles,
    HostHandler,
    Kernel,
    KernelSetup,
    Template,
    TemplateSpec,
)
from harness.kernel.sandbox import remove_caches
from harness.kernel.template import start_template
from harness.proof.replay import guard
from harness.proof.replay.copies import WorkspaceCopy
from harness.proof.replay.masking import Masking
from harness.proof.replay.recording import HOME, NotReplayable, Recording, mover
from harness.runtime import context
from harness.runtime.sandboxes import template_spec
from harness.runtime.view import bindings_of
from harness.trajectory import events as ev
from harness.trajectory.events import WorkspaceRecorded
from harness.workspace.snapshots import Snapshot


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
        self._trees = trees
        self._environ = environ
        if recording.pinned:  # It has an environment of its own, whatever is active in this checkout.
            from harness.proof.furnishing import without_project

            self._environ = without_project(environ, repository.top)
        narrowed = structs.replace(config.sandbox, profile="workspace", writable=())
        self._config = structs.replace(config, sandbox=narrowed)
        self._isolation, self.warning = sandbox.choose(TemplateSpec(folder, environ, narrowed))
        self._snapshots = dict(map(self._snapshot, _recorded(recording)))
        used = [] if recording.pinned else [Path(recording.start(run).workspace) for run in recording.logs]
        self._copies = {
            root: WorkspaceCopy(
                [each for each in self._snapshots.values() if each.root == root],
                folder / str(number),
                self._isolation,
                [path for path in used if path.is_relative_to(root)],
            )
            for number, root in enumerate(dict.fromkeys(each.root for each in self._snapshots.values()))
        }
        self.masking = Masking(recording, config, environ, folder / "output")
        moves = self.masking.moves | ({HOME: str(Path.home())} if recording.pinned else {})
        copied = {root: str(copy.folder) for root, copy in self._copies.items()}
        self._to_copy = mover(moves | copied)
        self.to_scratch = mover(moves | {root: str(copy.seen) for root, copy in self._copies.items()})
        self.to_recorded = mover({scratch: root for root, scratch in (moves | copied).items()})
        self._variables: dict[
            WorkspaceCopy, dict[str, str]
        ] = {}  # of each that has been built: its environment's
        self._ahead: set[WorkspaceCopy] = set()  # built before the log reached its first snapshot
        self.lacking: str | None = None  # why a pinned workspace got no environment
        self._templates: dict[tuple[object, ...], Template] = {}
        self._bindings: dict[tuple[Trees, str | None], Bindings] = {}
        self._contexts: dict[str, ev.Context | None] = {}
        self._handed: dict[str, Path] = {}

    async def restore(self, event: WorkspaceRecorded) -> None:
        snapshot = self._snapshots[event.snapshot or ""]
        await self._build(copy := self._copies[snapshot.root])
        if copy in self._ahead:
            self._ahead.remove(copy)
        else:
            await asyncio.to_thread(copy.rebuild, snapshot, self.recording.blobs, self.to_scratch)

    async def _build(self, copy: WorkspaceCopy) -> None:
        """Before its first sandbox starts, whose mounts and variables depend on what is there."""
        if copy in self._variables:
            return
        await asyncio.to_thread(copy.rebuild, copy.first, self.recording.blobs, self.to_scratch)
        self._variables[copy] = {}
        self._ahead.add(copy)
        root = self.recording.root
        if self.recording.pinned and (workspace := Path(root.workspace)).is_relative_to(copy.root):
            from harness.proof.furnishing import furnish
            from harness.workspace.environments import SetupFailed

            inside = workspace.relative_to(copy.root).as_posix().removesuffix(".")
            try:
                self._variables[copy] = await furnish(
                    self._repository,
                    self._config,
                    copy.folder,
                    self._environ,
                    inside=inside,
                    commands=root.terms.until,
                )
            except SetupFailed as error:  # Its cells may need none.
                self.lacking = str(error)
            await asyncio.to_thread(copy.keep_environment)

    async def kernel(
        self, start: ev.RunStarted, terms: ev.Terms, event: ev.KernelStarted, host: HostHandler
    ) -> tuple[Kernel, Template]:
        await self._build(copy := self._copy(start))
        workspace = self._workspace(start)
        (copy.folder / workspace.relative_to(copy.seen)).mkdir(parents=True, exist_ok=True)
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
            await self._call(kernel, "install", list(self._copies), own)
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
        await self._call(kernel, "move_in", {root: str(copy.seen) for root, copy in self._copies.items()})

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
        workspace = self._workspace(start) if self._templates else None
        for key in [key for key in self._templates if key[0] == workspace]:
            await self._templates.pop(key).close()

    async def close(self) -> None:
        await asyncio.gather(*(template.close() for template in self._templates.values()))
        for copy in self._copies.values():
            remove_caches(copy.folder)

    def _snapshot(self, event: WorkspaceRecorded) -> tuple[str, Snapshot]:
        snapshot = self.recording.snapshot(event)
        if self.recording.pinned:  # Whatever it says, it gets nothing of this machine but this repository.
            git_dir = str(self._repository.common_dir) if snapshot.commit else None
            snapshot = dataclasses.replace(snapshot, git_dir=git_dir, ignored=())
        return event.snapshot or "", snapshot

    def _copy(self, start: ev.RunStarted) -> WorkspaceCopy:
        workspace = Path(os.path.normpath(start.workspace))
        around = [copy for copy in self._copies.values() if workspace.is_relative_to(copy.root)]
        if not around:
            raise NotReplayable(f"its workspace, {start.workspace}, was not recorded")
        return max(around, key=lambda copy: len(copy.root.parts))

    def _workspace(self, start: ev.RunStarted) -> Path:
        """As cells see it."""
        copy = self._copy(start)
        workspace = (copy.seen / Path(os.path.normpath(start.workspace)).relative_to(copy.root)).resolve()
        if not workspace.is_relative_to(copy.seen):
            raise NotReplayable(f"its workspace, {start.workspace}, is a link out of what was recorded")
        return workspace

    def _project(self, start: ev.RunStarted) -> Project:
        copy = self._copy(start)
        git_dirs = (copy.seen / ".git",) if (copy.folder / ".git").exists() else ()
        return Project(copy.seen, git_dirs, start.project, (copy.seen.name,))

    def _spec(self, start: ev.RunStarted, terms: ev.Terms, event: ev.KernelStarted) -> TemplateSpec:
        config, root, copy, project = (
            self._config,
            self.recording.root,
            self._copy(start),
            self._project(start),
        )
        if event.isolation == "none":  # Its cells could write to .git, and this one is only a copy.
            config = structs.replace(config, sandbox=structs.replace(config.sandbox, git="writable"))
        terms = structs.replace(terms, sandbox="readonly" if event.sandbox == "readonly" else "workspace")
        environ = {**self._environ, **self._variables[copy]}
        if paths := environ.get("PYTHONPATH"):
            environ["PYTHONPATH"] = self.to_scratch(paths)
        workspace, given = self._workspace(start), self._context(root)
        spec = template_spec(
            self._repository, config, project, workspace, terms, environ, root.hash_seed, given
        )
        mirrored = (Path(self.to_scratch(str(path))) for path in spec.protected)
        spec = dataclasses.replace(
            spec,
            protected=(*spec.protected, *(path for path in mirrored if path != project.root / ".git")),
            readable=(*spec.readable, self.masking.folder),
            outputs=self.masking.outputs(self.to_recorded),
            # The gate replays code that nobody has trusted, and later runs import what `%pip` added.
            packages=None if self.recording.pinned else spec.packages,
        )
        return copy.shown_in(spec)

    def _files(self, start: ev.RunStarted, template: Template) -> ContextFiles | None:
        if handed := self._handed.get(start.run):
            return ContextFiles("value", {context.OWN_COPY: str(template.share(handed))})
        return context.files_for(self._context(start), self.recording.folder / start.run, template)

    def _context(self, start: ev.RunStarted) -> ev.Context | None:
        if start.run not in self._contexts:
            given = start.context
            files = tuple(self._found(start.run, file) for file in given.files) if given else ()
            self._contexts[start.run] = given and structs.replace(given, files=files)
        return self._contexts[start.run]

    def _found(self, run: str, file: ev.ContextFile) -> ev.ContextFile:
        places = [self._to_copy(file.path), file.path]
        if self.recording.pinned:
            moved = [place for place in places[:1] if Path(place).resolve().is_relative_to(self.folder)]
            places = [*moved, str(self.recording.blobs.folder / Path(file.sha256).name)]
        for place in dict.fromkeys(places):
            if (path := self.recording.folder / run / place).is_file():
                with path.open("rb") as content:
                    if hashlib.file_digest(content, "sha256").hexdigest() == file.sha256:
                        return structs.replace(file, path=place)
        raise NotReplayable(f"its context, {self.recording.folder / run / file.path}, is gone or has changed")


def _recorded(recording: Recording) -> list[WorkspaceRecorded]:
    found = [e for events in recording.logs.values() for e in events if isinstance(e, WorkspaceRecorded)]
    if not found and any(isinstance(e, ev.CellStarted) for e in recording.logs[recording.root.run]):
        raise NotReplayable("its log holds no record of its workspace")
    return found
