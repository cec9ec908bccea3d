"""Git Harness from Python: in this process, with no daemon."""

import asyncio
import contextlib
import logging
import os
import tempfile
from collections.abc import AsyncIterator, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypedDict, TypeVar, Unpack

from harness.conversation import Json
from harness.repo.discovery import find_harness
from harness.repo.repository import Repository
from harness.runtime.host import Host
from harness.runtime.request import RunRequest, RunResult
from harness.service.hosting import new_host
from harness.settings import Profile, Thinking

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
        return _wait(self.arun(task, **options))

    async def arun(self, task: str, **options: Unpack[RunOptions]) -> RunResult:
        """`run`, on the caller's event loop. Cancelling it interrupts the run."""
        with tempfile.TemporaryDirectory(prefix="harness-context-") as scratch:
            request = self._request(task=task, **_fields(options, Path(scratch, "context")))
            async with _hosting() as host:
                return await host.run(request)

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


@contextlib.asynccontextmanager
async def _hosting() -> AsyncIterator[Host]:
    host = new_host(_logger.info)
    try:
        yield host
    finally:
        await host.close()


def _wait(work: Coroutine[Any, Any, Result]) -> Result:
    """Also where a loop is running already, as in a notebook."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(asyncio.run, work).result()
    return asyncio.run(work)
