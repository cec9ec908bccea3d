"""A root run and its descendants, with all that they share."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec

from harness.base.redaction import Redactor
from harness.base.settings import ModelSettings
from harness.entries.entry import Compiled
from harness.entries.project import Project
from harness.entries.repository import Repository
from harness.entries.trees import Scan
from harness.models.interface import Model, ModelChoice
from harness.runtime.policy import Ending
from harness.runtime.run import Run
from harness.runtime.sandboxes import Sandboxes
from harness.runtime.secrets import Secrets
from harness.runtime.view import View
from harness.trajectory.events import RunStarted
from harness.trajectory.log import Lock, Log, LogFull
from harness.trajectory.store import Store

if TYPE_CHECKING:
    from harness.runtime.host import Host

Shared = TypeVar("Shared")
CLOSED = "Its host closed."


class Slots:
    """Taking a slot twice, or freeing one that is not held, does nothing."""

    def __init__(self, count: int) -> None:
        self._free = asyncio.Semaphore(count)
        self._holders: set[str] = set()

    async def acquire(self, run: str) -> None:
        if run not in self._holders:
            await self._free.acquire()
            self._holders.add(run)

    def release(self, run: str) -> None:
        if run in self._holders:
            self._holders.remove(run)
            self._free.release()


class Family:
    def __init__(
        self,
        host: "Host",
        root: str,
        repository: Repository,
        project: Project,
        compiled: Compiled,
        environ: Mapping[str, str],
    ) -> None:
        self.host, self.id, self.repository, self.project = host, root, repository, project
        self.environ = environ  # its client's, with that client's keys
        self.config = compiled.config  # as it was trusted when the tree opened; only entries reload
        self.secrets = Secrets(self.config, project.root)
        self.store = Store(repository.runs)
        self.view = View(repository, project, root, compiled)
        self.sandboxes = Sandboxes(self)
        self.slots = Slots(self.config.limits.concurrent)
        self.runs: dict[str, Run] = {}
        self.trusted = False  # by --trust, whatever the harness asks for
        self.watched = False  # someone wants the root's replies as they are written
        self.closing = False
        self.first_look: Scan | None = None  # at the disk, from which the view was made
        self._lock = Lock(repository.runs / root)
        self._models: dict[ModelSettings | str, Model] = {}
        self._projects: dict[Path, Project] = {}
        self._shared: dict[object, object] = {}
        self._waiters: dict[asyncio.Future[None], Callable[[], object]] = {}
        self._checking = False

    @property
    def root(self) -> Run:
        return self.runs[self.id]

    @property
    def redactor(self) -> Redactor:
        """It knows the workspace's `.env` files as they stand now, so ask again after a cell."""
        used = {run.state.model.api_key_env or "" for run in self.runs.values() if run.parent is None}
        return self.secrets.redactor(self.environ, used)

    @property
    def busy(self) -> bool:
        return any(run.busy for run in self.runs.values())

    def shared(self, make: Callable[["Family"], Shared]) -> Shared:
        """The tree's one instance of `make`, for state that a policy shares between runs."""
        if make not in self._shared:
            self._shared[make] = make(self)
        return self._shared[make]  # type: ignore[return-value]

    def share(self, make: Callable[["Family"], object], instance: object) -> None:
        """Have `shared(make)` give this instance."""
        self._shared[make] = instance

    def project_at(self, workspace: Path) -> Project:
        if workspace not in self._projects:
            is_root = workspace == self.root.workspace
            self._projects[workspace] = self.project if is_root else Project.at(workspace)
        return self._projects[workspace]

    async def model(self, settings: ModelSettings) -> Model:
        if settings not in self._models:
            known = {**self.config.models, settings.name: settings}
            self._models[settings] = await self.host.models.open(
                ModelChoice(settings.name, self.environ, known=known)
            )
        return self._models[settings]

    async def model_named(self, name: str) -> Model:
        if name not in self._models:
            choice = ModelChoice(name, self.environ, known=self.config.models)
            self._models[name] = await self.host.models.open(choice)
        return self._models[name]

    def set_environ(self, environ: Mapping[str, str]) -> None:
        """Use another client's keys from now on."""
        self.environ = environ
        self._models.clear()

    def create(self, start: RunStarted) -> Run:
        log, mask = Log(self.store.path(start.run)), self.redactor.mask
        context = start.context and dataclasses.replace(start.context, shape=mask(start.context.shape))
        prompt = tuple(map(mask, start.system_prompt))
        start = msgspec.structs.replace(start, system_prompt=prompt, context=context)
        self.runs[start.run] = run = Run(self, log, log.append(start))
        return run

    def load(self, run_id: str) -> Run:
        """Open a run and its descendants from their logs."""
        self.store.start(run_id)  # Names the cause if the log is empty.
        log = Log(self.store.path(run_id))
        events = log.load()
        start = next(events)
        assert isinstance(start, RunStarted)
        self.runs[run_id] = run = Run(self, log, start, events)
        log.close()
        for child in run.state.children:
            if self.store.path(child).exists():
                self.load(child)
        return run

    def changed(self) -> None:
        """Something that a call to `until` may be waiting for has happened."""
        if self._waiters and not self._checking:
            self._checking = True
            asyncio.get_running_loop().call_soon(self._check)

    async def until(self, condition: Callable[[], object], seconds: float | None = None) -> bool:
        """Wait for a condition on statuses and inboxes. False if the time ran out first."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    waiter = asyncio.get_running_loop().create_future()
                    self._waiters[waiter] = condition
                    try:
                        await waiter
                    finally:
                        del self._waiters[waiter]
        return bool(condition())

    async def close(self) -> None:
        """Interrupt what is still working, save the variables, and free everything."""
        self.closing = True
        self.changed()
        try:
            for run in self.runs.values():
                run.halt(Ending("interrupted", CLOSED))
            for run in list(self.runs.values()):
                await run.idle()
            for run in reversed(self.runs.values()):
                for policy in run.policies:
                    with contextlib.suppress(LogFull):  # The run's status gives this cause.
                        await policy.close()
                await run.kernel.close()
                run.log.close()
        finally:
            await self.sandboxes.close()
            self._lock.release()

    def _check(self) -> None:
        self._checking = False
        for future, condition in self._waiters.items():
            if not future.done() and condition():
                future.set_result(None)
