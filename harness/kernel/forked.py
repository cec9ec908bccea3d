"""One kernel, as the host drives it."""

import asyncio
import signal
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Literal, TypeVar

from harness.conversation import Json
from harness.errors import HarnessError
from harness.kernel import replies
from harness.kernel.calls import Calls
from harness.kernel.interface import Bindings, Carried, CellResult, ContextFiles, Variable
from harness.kernel.processes import Process
from harness.kernel.scratch import Scratch
from harness.kernel.wire import Wire
from harness.text import encodable

INTERRUPTS = 3  # A signal can arrive just before the cell starts, or be caught by it.
SECONDS_TO_OBEY = 1.0
OPERATION_SECONDS = 300

T = TypeVar("T")
Cut = Literal["timeout", "interrupted"]


def _with_line(output: str, line: str | None) -> str:
    if line is None:
        return output
    return f"{output}{'' if output.endswith(chr(10)) or not output else chr(10)}{line}\n"


def _cause(code: int) -> str:
    if code == -signal.SIGKILL:
        return "it was killed, perhaps for using too much memory"
    return f"signal {signal.Signals(-code).name}" if -code in set(signal.Signals) else f"exit code {code}"


class ForkedKernel:
    def __init__(
        self,
        process: Process,
        wire: Wire,
        calls: Calls,
        scratch: Scratch,
        advise: Callable[[str], str | None],
    ) -> None:
        self._process, self._wire, self._calls, self._scratch = process, wire, calls, scratch
        self._advise = advise
        self._turn = asyncio.Lock()
        self._interrupted: asyncio.Future[None] | None = None
        self._abandoned: asyncio.Task[None] | None = None
        process.exited.add_done_callback(lambda _: calls.stop())

    @property
    def alive(self) -> bool:
        return not self._process.exited.done()

    async def execute(self, code: str, seconds: float, excused: Callable[[], float] = float) -> CellResult:
        interrupted = self._interrupted = asyncio.get_running_loop().create_future()
        content = {"code": encodable(code), "silent": False, "allow_stdin": False, "stop_on_error": False}
        async with self._turn:
            reply, cut = await self._ask("execute_request", content, seconds, excused, interrupted)
            if cut and reply is not None:
                await self._ask("operation_request", {"name": "end_children", "args": {}}, 10)
            output = await self._process.output()
        result = CellResult("died", output) if reply is None else replies.cell(reply, output)
        output = _with_line(result.output, self._advise(output))
        return replace(
            result, status=cut or result.status, output=_with_line(output, self._ending(cut, seconds))
        )

    def _ending(self, cut: Cut | None, seconds: float) -> str | None:
        if cut is None:
            return None if self.alive else f"[The kernel died: {_cause(self._process.exited.result())}.]"
        what = f"ran past its limit of {seconds:g} s" if cut == "timeout" else "was interrupted"
        if self.alive:
            return f"[The cell {what}. Variables are kept; processes that cells had started were ended.]"
        return f"[The cell {what} and did not stop, so the kernel was killed.]"

    def interrupt(self) -> None:
        if self._interrupted and not self._interrupted.done():
            self._interrupted.set_result(None)

    async def _ask(
        self,
        kind: str,
        content: dict[str, Json],
        seconds: float,
        excused: Callable[[], float] = float,
        interrupted: asyncio.Future[None] | None = None,
    ) -> tuple[bytes | None, Cut | None]:
        """The reply, or None if the kernel is dead; and why the work was cut short, if it was."""
        if self._abandoned:
            await asyncio.wait([self._abandoned])
        if not self.alive:
            return None, None
        asking = asyncio.create_task(self._wire.ask(kind, content))
        ends: list[asyncio.Future[Json]] = [asking, self._process.exited, *filter(None, [interrupted])]
        started = time.monotonic()
        cut: Cut | None = None
        try:
            while not any(end.done() for end in ends):
                if (left := seconds + excused() - (time.monotonic() - started)) <= 0:
                    break
                await asyncio.wait(
                    ends, timeout=min(max(left, 0.05), 60), return_when=asyncio.FIRST_COMPLETED
                )
            if self.alive and not asking.done():
                cut = "interrupted" if interrupted and interrupted.done() else "timeout"
            await self._stop(asking)
        except asyncio.CancelledError:
            self._abandoned = asyncio.create_task(self._stop(asking))  # The cell must not run on unseen.
            raise
        return (asking.result() if asking.done() and not asking.cancelled() else None), cut

    async def _stop(self, asking: asyncio.Task[bytes]) -> None:
        for _ in range(INTERRUPTS):
            if self.alive and not asking.done():
                self._process.signal(signal.SIGINT)
                ends: list[asyncio.Future[Json]] = [asking, self._process.exited]
                await asyncio.wait(ends, timeout=SECONDS_TO_OBEY, return_when=asyncio.FIRST_COMPLETED)
        if not asking.done() or asking.cancelled():
            asking.cancel()
            await self._process.kill()

    async def _operate(self, name: str, shape: type[T], failure: str, /, **args: Json) -> T | None:
        async with self._turn:
            reply, _ = await self._ask("operation_request", {"name": name, "args": args}, OPERATION_SECONDS)
        if reply is None:
            said = (await self._process.output()).strip()[-1000:]
            raise HarnessError(
                f"{failure}: the kernel died ({_cause(await self._process.exited)}). {said}".strip()
            )
        try:
            return replies.outcome(reply, shape)
        except HarnessError as error:
            raise HarnessError(f"{failure}: {error}") from error

    async def begin(self, context: ContextFiles | None) -> None:
        await self._operate("variables", object, "The kernel did not start")
        if context:
            await self._operate("context", object, "The context could not be loaded", **asdict(context))

    async def bind(self, bindings: Bindings) -> None:
        await self._operate("bind", object, "The harness could not be bound", **asdict(bindings))

    async def variables(self) -> list[Variable]:
        return replies.variables(await self._operate("variables", list[Variable], "No variables were listed"))

    async def snapshot(self, path: Path) -> Carried:
        name = f"snapshot-{self._process.number}"
        carried = await self._operate("snapshot", Carried, "The variables could not be saved", name=name)
        await asyncio.to_thread(self._scratch.take, name, path)
        return replies.carried(carried)

    async def restore(self, path: Path) -> Carried:
        view = await asyncio.to_thread(self._scratch.share, path)
        try:
            failure = f"The variables in {path} could not be restored"
            return replies.carried(await self._operate("restore", Carried, failure, path=str(view)))
        finally:
            view.unlink(missing_ok=True)

    async def close(self) -> None:
        try:
            await self._process.kill()
        finally:
            self._process.forget()
            self._wire.close()
        await self._calls.close()
