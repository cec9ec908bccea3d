"""Attempts on a Ray cluster. Workers share no folder with the caller, and need only this package."""

import asyncio
import contextlib
import logging
import os
import re
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from harness import __version__
from harness.base import home
from harness.base.errors import HarnessError, UsageError
from harness.base.source import install_command
from harness.base.text import one_line
from harness.entries.cases import File
from harness.entries.compile import compile_tree
from harness.entries.repository import CONFIG, Repository
from harness.git.command import Git
from harness.git.scratch import bundle, init_own, unbundle
from harness.kernel.sandbox import availability
from harness.kernel.scratch import remove
from harness.models.catalog import Models
from harness.models.providers import KEY_VARIABLES, PROVIDERS
from harness.proof import workspaces
from harness.proof.attempt import Local
from harness.proof.jobs import Attempt, Job, Lost
from harness.runtime.host import Host
from harness.trajectory.store import ADDRESS, Store

NewHost = Callable[[Models], Host]  # a function of a module, so that Ray sends only its name
RunFiles = dict[str, dict[str, bytes]]  # by run, then by name


def pack(sources: Sequence[Git], files: Sequence[File]) -> bytes:
    return bundle(sources, [(file.mode, file.oid) for file in files])


@dataclass(frozen=True)
class Order:
    job: Job
    digest: str  # of the case as the caller has it, before its repository became a fixture
    harness: str  # names the folder that a worker keeps for it, so that its `requirements` install once
    version: str
    new_host: NewHost


def work(order: Order, keys: Mapping[str, str], *parts: bytes) -> tuple[Attempt, RunFiles]:
    if order.version != __version__:
        raise HarnessError(f"it has git-harness {__version__}")
    repository = _unpacked(order, parts)
    job, store = order.job, Store(repository.runs)
    wrapped = all(compile_tree(repository, arm.tree).config.sandbox.wrapper for arm in (job.arm, job.referee))
    if not wrapped and (fault := availability()):
        attempt = replace(Attempt.of(job), reason=f"A worker has no sandbox: {fault}")
    else:
        attempt = asyncio.run(_attempt(order, repository, {**os.environ, **keys}))
    files: RunFiles = {}
    for run in store.family(attempt.run) if attempt.run else ():
        kept = (path for path in (store.folder / run).iterdir() if path.is_file() and path.name != ADDRESS)
        files[run] = {path.name: path.read_bytes() for path in kept}
        remove(store.folder / run)
    return replace(attempt, digest=order.digest), files


async def _attempt(order: Order, repository: Repository, environ: Mapping[str, str]) -> Attempt:
    host = order.new_host(Models(lambda _: None, None))
    try:  # The caller checked trust.
        return await Local(host, repository, environ, trusted=True).attempt(order.job)
    finally:
        await host.close()


def _unpacked(order: Order, parts: tuple[bytes, ...]) -> Repository:
    from filelock import FileLock

    folder = home.folder("cache", "workers", order.harness)
    with FileLock(f"{folder}.lock"):
        git = init_own(folder, like=order.job.arm.tree)
        (folder / CONFIG).touch()  # It only marks the folder: an attempt reads its own tree.
        for part in parts:
            unbundle(git, part)
    return Repository.open(folder)


@contextlib.asynccontextmanager
async def connected(
    address: str, repository: Repository, environ: Mapping[str, str], new_host: NewHost
) -> AsyncIterator["Cluster"]:
    ray, ours = await asyncio.to_thread(_connect, address)
    try:
        yield Cluster(ray, repository, environ, new_host)
    finally:
        if ours:
            await asyncio.to_thread(ray.shutdown)


def _connect(address: str) -> tuple[Any, bool]:
    """The module, and whether the connection is ours to close."""
    if address.strip() in ("", "local"):  # Ray would start a cluster of its own.
        raise UsageError("--ray takes the address of a running cluster: HOST:PORT, or `auto`.")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError as error:
        raise UsageError(f"--ray needs Ray. Install it with:\n  {install_command('ray')}") from error
    if ray.is_initialized():
        return ray, False
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError, ImportError, ray.exceptions.RayError) as error:
        raise HarnessError(
            f"Cannot join the Ray cluster at {address}: {one_line(str(error), 300)}"
        ) from error
    return ray, True


def variables_for(repository: Repository, job: Job, environ: Mapping[str, str]) -> dict[str, str]:
    """Only what the models and the harness name. The rest of a worker's environment is its own."""
    named, models = set(KEY_VARIABLES), list(PROVIDERS)
    for arm in (job.arm, job.referee):
        compiled = compile_tree(repository, arm.tree)
        config = compiled.config
        named |= {*config.key_variables, *config.sandbox.env}
        given = [
            arm.model,
            config.model,
            *config.roles.values(),
            *(entry.model for entry in compiled.entries),
        ]
        given += [name for model in config.models.values() for name in (model.name, model.fallback)]
        models += filter(None, given)
    stems = {model.partition("/")[0].removesuffix("_chat").upper() for model in models}
    # A key without its address would go to the provider, in place of the person's own server.
    named |= {f"{stem}_{end}" for stem in stems for end in ("API_KEY", "API_BASE", "BASE_URL", "API_VERSION")}
    return {name: value for name, value in environ.items() if name in named}


class Cluster:
    def __init__(
        self, ray: Any, repository: Repository, environ: Mapping[str, str], new_host: NewHost
    ) -> None:
        self._ray, self._repository, self._environ, self._new_host = ray, repository, environ, new_host
        # Ray must not retry by itself: a second try spends money that the cap does not know of.
        self._task = ray.remote(num_cpus=1, max_retries=0)(work)
        self._sent: dict[tuple[str, ...], Any] = {}
        self._packing = asyncio.Lock()

    async def attempt(self, job: Job) -> Attempt:
        try:
            async with self._packing:
                order, parts = await asyncio.to_thread(self._pack, job)
            return await self._send(order, parts)
        except Lost:
            raise
        except HarnessError as error:
            return replace(Attempt.of(job), reason=str(error))

    async def _send(self, order: Order, parts: list[Any]) -> Attempt:
        faults = self._ray.exceptions
        # An argument of their own, and small, so that Ray never puts the keys in a store that spills to disk.
        pending = self._task.remote(order, variables_for(self._repository, order.job, self._environ), *parts)
        try:
            returned: tuple[Attempt, RunFiles] = await pending
        except asyncio.CancelledError:
            self._ray.cancel(pending)
            raise
        except faults.RayTaskError as error:
            said = f"{type(error.cause).__name__}: {one_line(str(error.cause), 300)}"
            raise HarnessError(
                f"A worker failed ({said}). Each needs version {__version__}, "
                f"as `{install_command('ray')}` installs it here."
            ) from error
        except faults.RayError as error:
            raise Lost(f"The worker was lost: {one_line(str(error), 300)}") from error
        attempt, files = returned
        await asyncio.to_thread(self._keep, files)
        return attempt

    def _pack(self, job: Job) -> tuple[Order, list[Any]]:
        """Each harness tree and each case's files are bundled and sent once."""
        repository, case, sources = self._repository, job.case, [self._repository.git]
        if case.checkout:
            source, tree = workspaces.checked_out(repository, case.checkout, case.patch)
            hidden = case.hidden
            if case.hidden_at:
                _, files_at = workspaces.hidden_tree(repository, case.checkout, case.hidden_at)
                hidden = (File("", "040000", files_at),)
            case, sources = replace(case, fixture=tree, hidden=hidden, hidden_at=None), [*sources, source]
        files = (*case.context, *case.hidden)
        groups = [
            [File("", "040000", tree)]
            for tree in dict.fromkeys((job.arm.tree, job.referee.tree, case.fixture))
            if tree
        ]
        parts = []
        for group in filter(None, (*groups, list(files))):
            if (key := tuple(file.oid for file in group)) not in self._sent:
                self._sent[key] = self._ray.put(pack(sources, group))
            parts.append(self._sent[key])
        harness = home.key_of(repository.folder)
        return Order(replace(job, case=case), job.case.digest, harness, __version__, self._new_host), parts

    def _keep(self, files: RunFiles) -> None:
        store = Store(self._repository.runs)
        for run, contents in files.items():
            if not re.fullmatch(r"r-\w+", run) or any("/" in name for name in contents):
                raise HarnessError(f"A worker sent back {run!r}, which is not a run.")
            folder = store.make(run)
            for name, data in contents.items():
                (folder / name).write_bytes(data)
