"""Git Harness from Python: in this process, with no daemon."""

import asyncio
import contextlib
import contextvars
import logging
import os
import resource
import tempfile
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from concurrent import futures
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, TypedDict, TypeVar, Unpack

from harness.base.conversation import Json
from harness.base.settings import Profile, Thinking
from harness.entries import trees
from harness.entries.discovery import find_harness
from harness.entries.repository import Repository
from harness.models import through_litellm
from harness.runtime.host import Host
from harness.runtime.request import RunRequest, RunResult
from harness.service.hosting import new_host
from harness.trajectory.store import Store

if TYPE_CHECKING:
    from harness.proof.gate import GateReport
    from harness.proof.replay import Replayed as ReplayReport

__all__ = ["Harness", "RunResult"]
Result = TypeVar("Result")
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
        return _wait(self._do(task, options))

    async def arun(self, task: str, **options: Unpack[RunOptions]) -> RunResult:
        """`run`, without blocking the caller's event loop. Cancelling it interrupts the run."""
        return await _await(self._do(task, options))

    async def _do(self, task: str, options: RunOptions) -> RunResult:
        with tempfile.TemporaryDirectory(prefix="harness-context-") as scratch:
            request = self._request(task=task, **_fields(options, Path(scratch, "context")))
            return await _hosted(lambda host: host.run(request))

    def refine(
        self,
        run: str = "last",
        instructions: str = "",
        *,
        model: str | None = None,
        base_url: str | None = None,
    ) -> RunResult:
        """Learn from a run. The result's `edits` are commits, adopted or pending as the harness says."""
        from harness.edits.refiner import refine
        from harness.edits.subject import subject_of

        subject = subject_of(Store(self._repository.runs), self._run(run))
        request = self._request(model=model, base_url=base_url)
        return _wait(_hosted(lambda host: refine(host, request, subject, instructions)))

    def replay(self, run: str = "last", *, at: str | None = None, loose: bool = False) -> "ReplayReport":
        """Run the cells again in a scratch folder. `status` is identical, diverged or not replayable."""
        from harness.proof.replay import replay_run

        repository, run = self._repository, self._run(run)
        tree = trees.tree_at(repository, at) if at else None
        return _wait(
            asyncio.to_thread(
                replay_run, repository, run, tree, loose=loose, trust=self._trust, environ=os.environ
            )
        )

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
        return _wait(_hosted(lambda host: gate(host, request, base=base, head=head, level=level)))

    def _run(self, reference: str) -> str:
        return Store(self._repository.runs).resolve(reference, Path.cwd())

    def _request(self, **fields: Any) -> RunRequest:
        workspace = Path(fields.pop("workspace", ".")).resolve()
        return RunRequest(str(self.path), str(workspace), dict(os.environ), trust=self._trust, **fields)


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


async def _hosted(work: Callable[[Host], Awaitable[Result]]) -> Result:
    host = new_host(_logger.info)
    try:
        return await work(host)
    finally:
        await host.close()


def _wait(work: Coroutine[Any, Any, Result]) -> Result:
    apart = _Apart(work)
    try:
        return apart.outcome.result()
    except KeyboardInterrupt:
        apart.cancel()
        futures.wait([apart.outcome])
        raise


async def _await(work: Coroutine[Any, Any, Result]) -> Result:
    apart = _Apart(work)
    outcome = asyncio.wrap_future(apart.outcome)
    try:
        return await asyncio.shield(outcome)
    except asyncio.CancelledError:
        apart.cancel()
        await asyncio.gather(outcome, return_exceptions=True)
        raise


class _Apart(Generic[Result]):
    """Work on a thread and an event loop of its own, so that it shares no client or task with the caller."""

    def __init__(self, work: Coroutine[Any, Any, Result]) -> None:
        self.outcome: futures.Future[Result] = futures.Future()
        self.outcome.set_running_or_notify_cancel()
        self._loop = asyncio.new_event_loop()
        context = contextvars.copy_context()
        context.run(through_litellm.GUEST.set, True)
        self._task = self._loop.create_task(work, context=context)
        threading.Thread(target=self._see_through, name="harness-api").start()

    def cancel(self) -> None:
        with contextlib.suppress(RuntimeError):  # It has just ended, and its loop is closed.
            self._loop.call_soon_threadsafe(self._task.cancel)

    def _see_through(self) -> None:
        try:
            with _process.borrowed(), asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                result = runner.get_loop().run_until_complete(self._task)
        except BaseException as error:
            self.outcome.set_exception(error)
        else:
            self.outcome.set_result(result)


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
