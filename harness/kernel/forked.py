"""One kernel, as the host drives it. A cell can forge any reply, so shapes and sizes are checked."""

import asyncio
import base64
import json
import logging
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Generic, Literal, TypeVar

import msgspec
import zmq
import zmq.asyncio
from jupyter_client.session import Session

from harness.base.conversation import Image, Json
from harness.base.errors import HarnessError
from harness.base.text import encodable, one_line
from harness.kernel.interface import (
    Bindings,
    Carried,
    CellResult,
    ContextFiles,
    HostHandler,
    Refusal,
    Variable,
)
from harness.kernel.processes import Process
from harness.kernel.scratch import Scratch

MOST_IMAGES = 8
LARGEST_IMAGE = 5_000_000  # in base64
LARGEST_ANSWER = 5 * 2**20
MOST_VARIABLES = 10_000
MOST_CALLS = 20_000  # at once
MESSAGE_LIMIT = 64 * 2**20
INTERRUPTS = 3  # A signal can arrive just before the cell starts, or be caught by it.
SECONDS_TO_OBEY = 1.0
OPERATION_SECONDS = 300
_SIGNATURES = {"image/png": b"\x89PNG\r\n\x1a\n", "image/jpeg": b"\xff\xd8\xff", "image/svg+xml": b""}

T = TypeVar("T")
Cut = Literal["timeout", "interrupted"]

_log = logging.getLogger(__name__)
_context = zmq.asyncio.Context()
_context.set(zmq.MAX_SOCKETS, min(_context.get(zmq.SOCKET_LIMIT), 16_384))
_session = Session(key=b"")  # Unsigned: only the owner can reach the socket, and replies are not trusted.


@dataclass(frozen=True)
class _Executed:
    status: Literal["ok", "error"]
    images: tuple[Image, ...] = ()
    answers: tuple[Json, ...] = ()
    skill_calls: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class _Operated(Generic[T]):
    value: T | None = None
    error: str | None = None


def _decode(reply: bytes, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(reply, type=shape)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise HarnessError(f"the kernel's reply made no sense ({one_line(str(error))})") from error


def _is_image(image: Image) -> bool:
    signature = _SIGNATURES.get(image.media_type)
    if signature is None or len(image.data) > LARGEST_IMAGE:
        return False
    try:
        return base64.b64decode(image.data, validate=True).startswith(signature)
    except ValueError:
        return False


def cell_result(reply: bytes, output: str) -> CellResult:
    try:
        executed = _decode(reply, _Executed)
        if executed.answers and len(msgspec.json.encode(executed.answers)) > LARGEST_ANSWER:
            raise HarnessError("the answer is too large")
    except HarnessError as error:
        return CellResult("error", f"{output}[{error}]\n")
    images = tuple(filter(_is_image, executed.images[:MOST_IMAGES]))
    if len(images) < len(executed.images):
        output += "[an image was left out: it is not a PNG or a JPEG]\n"
    calls = executed.skill_calls if len(msgspec.json.encode(executed.skill_calls)) <= LARGEST_ANSWER else ()
    answer = next(iter(executed.answers), None)
    return CellResult(executed.status, output, images, bool(executed.answers), answer, calls)


def operation_result(reply: bytes, shape: type[T]) -> T | None:
    operated: _Operated[T] = _decode(reply, _Operated[shape])  # type: ignore[valid-type]
    if operated.error is not None:
        raise HarnessError(one_line(operated.error, 500))
    return operated.value


def checked_variables(found: list[Variable] | None) -> list[Variable]:
    return [
        Variable(one_line(variable.name), one_line(variable.type), min(max(variable.size, 0), 2**62))
        for variable in (found or [])[:MOST_VARIABLES]
    ]


def checked_carried(found: Carried | None) -> Carried:
    found = found or Carried()
    lost = list(found.lost.items())[:MOST_VARIABLES]
    return Carried(
        tuple(map(one_line, found.names[:MOST_VARIABLES])),
        {one_line(name): one_line(reason, 200) for name, reason in lost},
    )


@dataclass(frozen=True)
class _Call:
    id: int
    name: str = ""
    args: dict[str, Json] = field(default_factory=dict)
    cancel: bool = False


class Calls:
    """Serves the first connection to `path`, which is the kernel's, and then stops listening."""

    def __init__(self, path: Path, host: HostHandler) -> None:
        self._path, self._host = path, host
        self._running: dict[int, asyncio.Task[None]] = {}
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.setblocking(False)
        self._listener.bind(str(path))
        self._listener.listen(1)
        self._serving = asyncio.create_task(self._serve())
        self._serving.add_done_callback(self._stop_listening)

    def _stop_listening(self, _: object = None) -> None:
        self._listener.close()
        self._path.unlink(missing_ok=True)

    async def _serve(self) -> None:
        connection, _ = await asyncio.get_running_loop().sock_accept(self._listener)
        self._stop_listening()
        reader, writer = await asyncio.open_unix_connection(sock=connection, limit=MESSAGE_LIMIT)
        try:
            # After nonsense the connection is closed, at which the kernel ends.
            with suppress(ValueError, OSError, RecursionError, msgspec.DecodeError):
                while line := await reader.readline():
                    self._accept(msgspec.json.decode(line, type=_Call), writer)
                    await writer.drain()  # A kernel that does not read gets no further answers.
        finally:
            writer.transport.abort()
            for task in self._running.values():
                task.cancel()

    def _accept(self, call: _Call, writer: asyncio.StreamWriter) -> None:
        if running := self._running.get(call.id):
            # Not at once: a call that was made is always begun, however soon it is cancelled.
            asyncio.get_running_loop().call_soon(running.cancel)
        elif not call.cancel:
            task = self._running[call.id] = asyncio.create_task(self._answer(call, writer))
            task.add_done_callback(lambda _: self._running.pop(call.id))

    async def _answer(self, call: _Call, writer: asyncio.StreamWriter) -> None:
        def refusal(message: str, kind: str = "HostError") -> str:
            return json.dumps({"id": call.id, "error": message, "kind": kind})

        reply = refusal(f"{call.name} was cancelled.")
        try:
            if len(self._running) > MOST_CALLS:
                raise Refusal(f"A kernel may have {MOST_CALLS:,} calls waiting. Make them in batches.")
            reply = json.dumps({"id": call.id, "value": await self._host(call.name, call.args)})
        except HarnessError as error:
            reply = refusal(str(error), error.kind if isinstance(error, Refusal) else "HostError")
        except Exception as error:
            _log.debug("The host call %s failed", call.name, exc_info=True)
            reply = refusal(f"{call.name} failed in the runner: {type(error).__name__}: {error}")
        finally:
            if not writer.is_closing():
                writer.write(reply.encode() + b"\n")

    def stop(self) -> None:
        self._serving.cancel()

    async def close(self) -> None:
        self.stop()
        # A handler may itself be closing this kernel.
        await asyncio.wait({self._serving, *self._running.values()} - {asyncio.current_task()}, timeout=5)


class Wire:
    """The kernel's shell channel, in Jupyter's protocol."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._socket = _context.socket(zmq.DEALER)
        self._socket.linger = 0
        self._socket.maxmsgsize = MESSAGE_LIMIT
        self._socket.rcvhwm = 2
        self._socket.bind(f"ipc://{path}")

    async def ask(self, kind: str, content: dict[str, Json]) -> bytes:
        """Send a request, and return its reply's content as JSON, unread."""
        request = _session.msg(kind, content)
        await self._socket.send_multipart(_session.serialize(request))
        while True:
            frames = await self._socket.recv_multipart()
            # The delimiter, signature, header, parent's header, metadata and content.
            if len(frames) == 6 and request["msg_id"].encode() in frames[3]:
                self._path.unlink(missing_ok=True)  # The kernel is connected, and nobody else should be.
                return frames[5]

    def close(self) -> None:
        self._socket.close()
        self._path.unlink(missing_ok=True)


def _with_line(output: str, line: str | None) -> str:
    if line is None:
        return output
    return (output and output.removesuffix("\n") + "\n") + f"{line}\n"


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
        advise: Callable[[str, str, bool], str | None],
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
        content = {"code": encodable(code)}
        async with self._turn:
            reply, cut = await self._ask("execute_request", content, seconds, excused, interrupted)
            if cut and reply is not None:
                await self._ask("operation_request", {"name": "end_children", "args": {}}, 10)
            output = await self._process.output()
        result = CellResult("died", output) if reply is None else cell_result(reply, output)
        output = _with_line(result.output, self._advise(code, output, result.status != "ok"))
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

    async def printing(self) -> str:
        return await self._process.peek()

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
            return operation_result(reply, shape)
        except HarnessError as error:
            raise HarnessError(f"{failure}: {error}") from error

    async def begin(self, context: ContextFiles | None) -> None:
        await self._operate("variables", object, "The kernel did not start")
        if context:
            await self._operate(
                "context", object, "The context could not be loaded", **msgspec.to_builtins(context)
            )

    async def bind(self, bindings: Bindings) -> None:
        await self._operate("bind", object, "The harness could not be bound", **msgspec.to_builtins(bindings))

    async def variables(self) -> list[Variable]:
        return checked_variables(await self._operate("variables", list[Variable], "No variables were listed"))

    async def snapshot(self, path: Path) -> Carried:
        name = f"snapshot-{self._process.number}"
        carried = await self._operate("snapshot", Carried, "The variables could not be saved", name=name)
        await asyncio.to_thread(self._scratch.take, name, path)
        return checked_carried(carried)

    async def restore(self, path: Path) -> Carried:
        view = await asyncio.to_thread(self._scratch.share, path)
        try:
            failure = f"The variables in {path} could not be restored"
            return checked_carried(await self._operate("restore", Carried, failure, path=str(view)))
        finally:
            view.unlink(missing_ok=True)

    async def close(self) -> None:
        try:
            await self._process.kill()
        finally:
            self._process.forget()
            self._wire.close()
        await self._calls.close()
