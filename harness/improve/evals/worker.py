"""One attempt on a cluster's worker: unpack the harness, make the attempt as usual, send back the logs."""

import asyncio
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace

from harness import __version__, home
from harness.errors import HarnessError
from harness.improve import policies as learning
from harness.improve.evals import bundles, workspaces
from harness.improve.evals.jobs import Attempt, Job
from harness.improve.evals.local import Local
from harness.kernel.sandbox import availability
from harness.models.catalog import Models
from harness.repo.compile import compile_tree
from harness.repo.git import Git
from harness.repo.repository import CONFIG, Repository
from harness.runtime import policies as running
from harness.runtime.host import Host
from harness.runtime.policy import discover
from harness.trajectory.store import ADDRESS, Store

RunFiles = dict[str, dict[str, bytes]]  # by run, then by name


@dataclass(frozen=True)
class Order:
    job: Job
    digest: str  # of the case as the caller has it, before its repository became a fixture
    harness: str  # names the folder that a worker keeps for it, so that its `requirements` install once
    version: str


def work(order: Order, keys: Mapping[str, str], *parts: bytes) -> tuple[Attempt, RunFiles]:
    if order.version != __version__:
        raise HarnessError(f"it has git-harness {__version__}")
    repository = _unpacked(order, parts)
    job, store = order.job, Store(repository.runs)
    wrapped = all(compile_tree(repository, arm.tree).config.sandbox.wrapper for arm in (job.arm, job.referee))
    if not wrapped and (fault := availability()):
        attempt = replace(Attempt.of(job), reason=f"A worker has no sandbox: {fault}")
    else:
        attempt = asyncio.run(_attempt(repository, job, {**os.environ, **keys}))
    files: RunFiles = {}
    for run in store.family(attempt.run) if attempt.run else ():
        kept = (path for path in (store.folder / run).iterdir() if path.is_file() and path.name != ADDRESS)
        files[run] = {path.name: path.read_bytes() for path in kept}
        workspaces.remove(store.folder / run)
    return replace(attempt, digest=order.digest), files


async def _attempt(repository: Repository, job: Job, environ: Mapping[str, str]) -> Attempt:
    host = Host(discover(running, learning), Models(lambda _: None, None))
    try:
        return await Local(host, repository, environ, trusted=True).attempt(job)  # The caller checked trust.
    finally:
        await host.close()


def _unpacked(order: Order, parts: tuple[bytes, ...]) -> Repository:
    from filelock import FileLock

    folder = home.folder("cache", "workers", order.harness)
    git = Git(folder)
    with FileLock(f"{folder}.lock"):
        git("init", "-q", "--template=", f"--object-format={bundles.object_format(order.job.arm.tree)}")
        (folder / CONFIG).touch()  # It only marks the folder: an attempt reads its own tree.
        for part in parts:
            bundles.unpack(git, part)
    return Repository.open(folder)
