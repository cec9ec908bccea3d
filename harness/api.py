"""Git Harness from Python: in this process, with no daemon."""

import asyncio
import contextlib
import contextvars
import functools
import logging
import os
import resource
import tempfile
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

from harness.base.conversation import Json
from harness.base.run_settings import Profile, Thinking
from harness.entries import trees
from harness.entries.discovery import find_harness
from harness.entries.repository import Repository
from harness.models import through_litellm
from harness.runtime.request import RunRequest, RunResult
from harness.service import operations as ops
from harness.service.server import InProcess
from harness.trajectory.store import Store

if TYPE_CHECKING:
    from harness.proof.gate import GateReport
    from harness.proof.replay import Replayed as ReplayReport

__all__ = ["Harness", "RunResult"]
_logger = logging.getLogger("harness")


class RunOptions(TypedDict, total=False):
    """Each has the meaning of the flag of `harness run` with the same name."""

    workspace: str | os.PathLike[str]
    context: str | os.PathLike[str] | Sequence[os.PathLike[str] | str]
    agent: str
    name: str
    model: str
    base_url: str
    thinking: Thinking
    until: str | Sequence[str]
    protect: str | Sequence[str]
    goal: str
    plan: bool
    sandbox: Profile
    schema: Json
    max_cost: float
    max_tokens: int
    max_turns: int
    max_time: float


class Harness:
    """A harness on disk. Errors are `HarnessError`s; a run that fails is a result, not an error."""

    def __init__(self, repository: Repository, trust: bool) -> None:
        self._repository, self._trust = repository, trust

    @classmethod
    def open(cls, path: str | os.PathLike[str] | None = None, *, trust: bool = False) -> "Harness":
        """The harness in this folder or, with none, the one that the command would find."""
        return cls(find_harness(None if path is None else Path(path).resolve(), Path.cwd()), trust)

    @property
    def path(self) -> Path:
        return self._repository.folder

    def run(self, task: str, **options: Unpack[RunOptions]) -> RunResult:
        """Do a task. As `context`, a `str` is the text itself, and a `Path` or a list names files."""
        with self._task(task, options) as request, _hosting() as client:
            return _result(client.call(ops.Wait(request.harness, client.call(ops.Start(request)))))

    async def arun(self, task: str, **options: Unpack[RunOptions]) -> RunResult:
        """`run`, without blocking the caller's event loop. Cancelling it interrupts the run."""
        held = contextlib.ExitStack()
        try:
            request, client = held.enter_context(self._task(task, options)), held.enter_context(_hosting())
            run = await asyncio.wrap_future(client.submit(ops.Start(request)))
            return _result(await asyncio.wrap_future(client.submit(ops.Wait(request.harness, run))))
        finally:
            await asyncio.to_thread(held.close)

    @contextlib.contextmanager
    def _task(self, task: str, options: RunOptions) -> Iterator[RunRequest]:
        with tempfile.TemporaryDirectory(prefix="harness-context-") as scratch:
            yield self._request(task=task, **_fields(options, Path(scratch, "context")))

    def refine(
        self,
        run: str = "last",
        instructions: str = "",
        *,
        model: str | None = None,
        base_url: str | None = None,
    ) -> RunResult:
        """Learn from a run. The result's `edits` are commits, adopted or pending as the harness says."""
        refine = ops.Refine(self._request(model=model, base_url=base_url), self._run(run), instructions)
        with _hosting() as client:
            return client.call(refine)

    def replay(self, run: str = "last", *, at: str | None = None, loose: bool = False) -> "ReplayReport":
        """Run the cells again in a scratch folder. `status` is identical, diverged or not replayable."""
        from harness.proof.replay import replay_run

        repository, run = self._repository, self._run(run)
        tree = trees.tree_at(repository, at) if at else None
        replay = functools.partial(replay_run, loose=loose, trust=self._trust, environ=os.environ)
        # On a thread of its own, since the caller's may have a running loop.
        with _process.borrowed(), ThreadPoolExecutor(1) as apart:
            return apart.submit(replay, repository, run, tree).result()

    def gate(
        self,
        *,
        base: str | None = None,
        head: str | None = None,
        level: Literal["static", "replay", "live"] | None = None,
        model: str | None = None,
        base_url: str | None = None,
    ) -> "GateReport":
        """Test the change from `base` to `head`, as `harness gate` does. See `passed` and `levels`."""
        from harness.proof.gate import gate

        request = self._request(model=model, base_url=base_url)
        with _hosting() as client:
            return client.run(gate(client.host, request, base=base, head=head, level=level))

    def _run(self, reference: str) -> str:
        return Store(self._repository.runs).resolve(reference, Path.cwd())

    def _request(self, **fields: Any) -> RunRequest:
        workspace = Path(fields.pop("workspace", ".")).resolve()
        fields |= {"trust": self._trust, "layers": dict(self._repository.layers)}
        return RunRequest(str(self.path), str(workspace), dict(os.environ), **fields)


def _fields(options: RunOptions, copy: Path) -> dict[str, Any]:
    if unknown := options.keys() - RunOptions.__annotations__.keys():
        raise TypeError(f"run() has no argument {min(unknown)!r}")
    fields: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
    fields["max_seconds"] = fields.pop("max_time", None)
    if isinstance(fields.get("context"), str):
        copy.write_text(fields.pop("context"), encoding="utf-8", errors="replace", newline="")
        fields["context_copy"] = str(copy)
    for key in {"context", "until", "protect"} & fields.keys():
        several = [fields[key]] if isinstance(fields[key], str | os.PathLike) else fields[key]
        fields[key] = tuple(str(Path(each).absolute() if key == "context" else each) for each in several)
    return fields


def _result(waited: RunResult | None) -> RunResult:
    assert waited  # A wait with no limit ends only when the run does.
    return waited


@contextlib.contextmanager
def _hosting() -> Iterator[InProcess]:
    """A host on a thread and a loop of its own, so that it shares no client or task with the caller."""
    with _process.borrowed():
        guest = contextvars.copy_context()
        guest.run(through_litellm.GUEST.set, True)
        with contextlib.closing(InProcess(_logger.info, context=guest)) as client:
            yield client


class _Process:
    """A host raises the limit on open files, and hides a warning. The last call to end undoes both."""

    def __init__(self) -> None:
        self._lock, self._calls, self._before = threading.Lock(), 0, (0, 0)
        self._filter: object = None

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[None]:
        with self._lock:
            if not self._calls:
                self._before = resource.getrlimit(resource.RLIMIT_NOFILE)
                self._filter = through_litellm.quiet()
            self._calls += 1
        try:
            yield
        finally:
            with self._lock:
                self._calls -= 1
                if not self._calls:
                    resource.setrlimit(resource.RLIMIT_NOFILE, self._before)
                    through_litellm.unfilter(self._filter)


_process = _Process()
