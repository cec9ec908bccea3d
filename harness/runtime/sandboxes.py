"""The templates of one family of runs: one for each profile and workspace, since mounts are fixed."""

import asyncio
import contextlib
import dataclasses
import functools
import os
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING

from msgspec import structs

from harness.base import home
from harness.base.errors import HarnessError
from harness.base.marker import marked
from harness.base.settings import Config
from harness.entries import authorship, unreviewed
from harness.entries.exports import exports_folder
from harness.entries.guides import find_guides
from harness.entries.project import Project
from harness.entries.repository import COMPILED_PATHS, CONFIG, Repository, layers_of
from harness.git.command import Location
from harness.git.worktree import submodule_links
from harness.kernel import sandbox
from harness.kernel.access import writable_roots
from harness.kernel.detached import loopback_of_jobs
from harness.kernel.interface import BUILT_IN, Isolation, Template, TemplateSpec
from harness.kernel.output import Outputs
from harness.runtime import context
from harness.runtime.secrets import Secrets
from harness.trajectory.events import Context, RunStarted, Terms
from harness.trajectory.outputs import FOLDER, shown_folder
from harness.trajectory.state import State

if TYPE_CHECKING:  # A replay needs no model.
    from harness.runtime.setup import Setup


class Mounts:
    """Make it just before the template starts."""

    def __init__(self, spec: TemplateSpec, isolation: Isolation) -> None:
        self.enforced = isolation in BUILT_IN
        self.writable = writable_roots(spec)
        # The other sandboxes judge a path each time that it is used, so they have no mount to lose.
        self._by_path = () if isolation == "bubblewrap" else spec.protected
        self._files: dict[Path, int] = {}  # held open, so that no other file can get the same inode
        for path in (path for path in spec.protected if any(map(path.is_relative_to, self.writable))):
            with suppress(OSError):
                self._files[path] = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)

    def protects(self, path: Path) -> bool:
        if not self.enforced:
            return False
        if not any(map(path.is_relative_to, self.writable)):
            return True
        return any(self._intact(mount) for mount in (path, *path.parents))

    def close(self) -> None:
        while self._files:
            os.close(self._files.popitem()[1])

    def _intact(self, mount: Path) -> bool:
        if mount in self._by_path and not mount.is_symlink():
            return True
        try:
            return mount in self._files and os.path.samestat(os.fstat(self._files[mount]), mount.lstat())
        except OSError:
            return False


def template_spec(
    repository: Repository,
    config: Config,
    project: Project,
    workspace: Path,
    terms: Terms,
    environ: Mapping[str, str],
    hash_seed: int,
    given: Context | None = None,
) -> TemplateSpec:
    """What a kernel that works in `workspace` under these terms may see and change."""
    protected = [*repository.paths, *(workspace / path for path in terms.protect)]
    others = [
        dataclasses.replace(repository, folder=folder)
        for folder in unreviewed.known_under([project.root])
        if folder != repository.folder
        and (folder / CONFIG).is_file()
        and not folder.is_relative_to(home.home())
    ]
    protected += [path for other in others for path in other.paths]
    if repository.common_dir in project.git_dirs:  # Another worktree has a copy of the harness.
        protected += [project.root / path.relative_to(repository.top) for path in repository.paths]
    if not project.root.is_relative_to(repository.folder):
        protected.append(repository.folder)
    if config.sandbox.git == "readonly":
        protected += [project.root / ".git"] if project.refusal else project.git_dirs
        protected += submodule_links(project.root)
    if repository.common_dir not in project.git_dirs:
        protected += [repository.git_dir, repository.common_dir]
    for layer in layers_of(repository)[1:]:
        protected += layer.paths if project.root.is_relative_to(layer.folder) else [layer.folder]
        protected += [] if layer.common_dir in project.git_dirs else [layer.git_dir, layer.common_dir]
    hidden = tuple(map(Path, terms.hide))
    if any(map(repository.folder.is_relative_to, hidden)):  # Its history would show it just as well.
        hidden += (repository.git_dir, repository.common_dir)
        if repository.common_dir in project.git_dirs and repository.prefix:
            hidden += (project.root / repository.prefix,)
    in_view = repository.folder.is_relative_to(project.root) and not hidden
    shown = [*(_committed_runs(repository) if in_view else ()), *project.git_dirs]
    shown += context.outside_paths(given)
    settings = structs.replace(config.sandbox, profile=terms.sandbox)
    if terms.hide:  # One attempt must not leave anything for another.
        settings = structs.replace(settings, readable=settings.readable + settings.writable, writable=())
    python = config.kernel.python
    secrets = functools.cache(lambda: Secrets(config, project.root))
    return TemplateSpec(
        workspace=workspace,
        environ=marked(environ),
        sandbox=settings,
        writable=(project.root,),
        protected=tuple(dict.fromkeys(protected)),
        hidden=(repository.runs, *(log for other in others for log in other.runs.glob("r-*")), *hidden),
        readable=(
            exports_folder(repository),
            *(path for path in shown if path.exists() and path not in _writable_git(config, project)),
        ),
        checkout=Location(project.root, project.git_dirs[:2][-1], project.git_dirs[-1])
        if project.git_dirs
        else None,
        secrets=config.key_variables,
        python=str(project.root / Path(python).expanduser()) if python and "/" in python else python,
        packages=home.folder("packages", home.key_of(repository.folder)),
        keeps_added=not terms.hide,  # An attempt must not depend on another, or change a later one.
        requirements=config.requirements,
        hash_seed=hash_seed,
        outputs=Outputs(lambda: secrets().redactor(environ).mask),
    )


def _committed_runs(repository: Repository) -> list[Path]:
    """Hiding these would make `git status` in a cell report them as deleted."""
    with contextlib.suppress(OSError):  # Only a folder that is there now can show what is adopted later.
        (repository.runs / "evidence").mkdir(exist_ok=True)
    others = (path for path in repository.runs.glob("*") if not path.name.startswith("r-"))
    return [path for path in others if not path.is_symlink()]


def _writable_git(config: Config, project: Project) -> tuple[Path, ...]:
    return project.git_dirs if config.sandbox.git == "writable" else ()


def require_sandbox(setup: "Setup", terms: Terms) -> None:
    """Refuse a run that nothing can confine, before any model call is paid for."""
    settings = structs.replace(setup.config.sandbox, profile=terms.sandbox)
    sandbox.choose(TemplateSpec(setup.project.root, setup.environ, settings))


class Sandboxes:
    """A run is known here by its state, which has its workspace and its terms."""

    def __init__(
        self,
        setup: "Setup",
        root: RunStarted,
        start_template: Callable[[TemplateSpec], Awaitable[Template]],
        warn: Callable[[str], None],
    ) -> None:
        self._setup, self._root, self._start_template, self._warn = setup, root, start_template, warn
        self._templates: dict[tuple[object, ...], asyncio.Task[Template]] = {}
        self._mounts: dict[Mounts, Path] = {}  # -> its workspace
        self._warned = False
        self._harnesses: set[Path] = set()  # those that lie where a cell can write
        self._recorded = False
        self._periods: list[IO[str]] = []  # the open records that cells can write a folder

    @property
    def unenforced(self) -> bool:
        """Some of the family's cells run with no sandbox, or in one whose rules we do not know."""
        return not all(mounts.enforced for mounts in self._mounts)

    def protects(self, path: Path) -> bool:
        """True if no cell of this family can change the path just now."""
        return all(mounts.protects(path) for mounts in self._mounts)

    def record_exposure(self) -> None:
        """Have a person review what appears in those parts of a harness that a sandbox has no mount over."""
        confined = [mounts for mounts in self._mounts if mounts.enforced]
        for folder in self._harnesses:
            if names := [
                n for n in COMPILED_PATHS if not all(each.protects(folder / n) for each in confined)
            ]:
                unreviewed.expose(folder, names)

    def spec(self, run: State) -> TemplateSpec:
        setup, seed = self._setup, self._root.hash_seed
        kept = Outputs(
            lambda: setup.redactor.mask, shown_folder(seed), setup.store.folder / self._root.run / FOLDER
        )
        kept.show_kept()
        return dataclasses.replace(self.spec_like(run, seed), outputs=kept)

    def spec_like(self, run: State, hash_seed: int) -> TemplateSpec:
        """For a run like this one that has the given seed, and may be yet to start."""
        setup, terms, given = self._setup, run.terms, self._root.context
        workspace = Path(run.start.workspace)
        project = setup.project_at(workspace)
        spec = template_spec(
            setup.repository, setup.config, project, workspace, terms, setup.environ, hash_seed, given
        )
        # An attempt must not depend on a server, and a refiner reads text that anyone may have written.
        hosts = spec.sandbox.hosts if self._root.kind.own_work else None
        return dataclasses.replace(spec, readable=(*spec.readable, shown_folder(hash_seed)), hosts=hosts)

    def warm(self, run: State) -> "asyncio.Task[Template]":
        """Start the run's template, if it is not there yet, without waiting for it."""
        terms = run.terms
        key = (run.start.workspace, terms.sandbox, terms.protect, terms.hide)
        if key not in self._templates or _spent(self._templates[key]):
            spec, jobs = self.spec(run), self._setup.store.folder / run.start.run / "jobs"
            spec = dataclasses.replace(spec, loopback=loopback_of_jobs(spec, jobs))
            self._templates[key] = asyncio.create_task(self._start(spec, self._templates.get(key)))
        return self._templates[key]

    async def get(self, run: State) -> Template:
        starting = self.warm(run)
        await asyncio.wait([starting])  # It goes on for other runs if this one is cancelled.
        if starting.cancelled():
            raise HarnessError("The kernel did not start: its sandbox has ended.")
        template = starting.result()
        if template.warning and not self._warned:
            self._warned = True
            self._warn(template.warning)
        return template

    async def close(self, workspace: str | None = None) -> None:
        """End every template, or those of one workspace."""
        self.record_exposure()
        tasks = [self._templates.pop(key) for key in list(self._templates) if workspace in (None, key[0])]
        # Listed now, because a run that wakes meanwhile adds those of its new template.
        ending = [each for each, folder in self._mounts.items() if workspace in (None, str(folder))]
        for task in tasks:
            task.cancel()  # One that is still starting may have minutes of installing ahead of it.
        for started in await asyncio.gather(*tasks, return_exceptions=True):
            if not isinstance(started, BaseException):
                await started.close()
        for mounts in ending if workspace else list(self._mounts):
            self._mounts.pop(mounts, None)
            mounts.close()
        if workspace is None and self._periods:
            find_guides(self._setup.project, self._setup.workspace)  # which notes who wrote them
            while self._periods:
                self._periods.pop().close()
            authorship.end_periods()

    def outlast(self, spec: TemplateSpec, lock: Path) -> None:
        """Record that a job, which may outlive this process, can write for as long as it holds `lock`."""
        self._begin_periods(writable_roots(spec), lock)

    def _begin_periods(self, writable: list[Path], lock: Path | None = None) -> None:
        if self._root.kind.attempt:
            return
        safe_git = next(
            (folder for folder in self._setup.project.git_dirs[-1:] if self.protects(folder)), None
        )
        roots = {root for root in writable if not root.is_relative_to(home.home())}
        self._periods += [authorship.begin_period(root, safe_git, lock) for root in roots]

    async def _start(self, spec: TemplateSpec, dead: "asyncio.Task[Template] | None") -> Template:
        if dead and not dead.cancelled() and dead.exception() is None:
            await dead.result().close()
        mounts = Mounts(spec, sandbox.choose(spec)[0])
        self._mounts[mounts] = spec.workspace
        if not self._root.kind.attempt:  # An attempt's folder is thrown away.
            self._record(mounts.writable)
        self._begin_periods(mounts.writable)
        return await self._start_template(spec)

    def _record(self, writable: list[Path]) -> None:
        repository, state = self._setup.repository, home.home()
        if not (self._recorded or repository.unmade or unreviewed.is_new(repository.folder)):
            unreviewed.start_afresh(repository)
        self._recorded = True
        roots = [root for root in writable if not root.is_relative_to(state)]
        for root in roots:
            unreviewed.open_to_cells(root)
        self._harnesses |= {each for each in unreviewed.known_under(roots) if not each.is_relative_to(state)}
        self.record_exposure()


def _spent(task: "asyncio.Task[Template]") -> bool:
    return task.done() and (task.cancelled() or task.exception() is not None or not task.result().alive)
