"""Serving the operations: on an owner-only Unix socket, one line of JSON in and one out, or in this process.

Before its answer the host may send lines with a `notice`, or with a `question` that takes `yes` or `no`.
"""

import asyncio
import contextlib
import functools
import json
import logging
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from contextvars import Context, ContextVar
from pathlib import Path
from typing import Any

import msgspec

from harness import __version__
from harness.base import home
from harness.base.conversation import Json
from harness.base.errors import HarnessError, UsageError
from harness.base.ids import new_id
from harness.models.catalog import Models
from harness.service.assembly import new_host
from harness.service.client import Confirm, Notice
from harness.service.handlers import HANDLERS
from harness.service.hosting import Service
from harness.service.operations import PROTOCOL, Hello, Operation, Result, Shutdown

_LINE_LIMIT = 64 * 2**20
_UNREAD_LIMIT = 2**16  # bytes of notices that a client has not read, past which it gets no more
_ANY_PROTOCOL = (Hello.tag(), Shutdown.tag())  # so that a client of another version can replace the daemon
_logger = logging.getLogger(__name__)
_caller: ContextVar[tuple[asyncio.StreamReader, asyncio.StreamWriter, asyncio.AbstractEventLoop]]
_caller = ContextVar("caller")


def notice(text: str) -> None:
    """Tell the client whose call led here, if it is still waiting."""
    caller = _caller.get(None)
    if caller and not caller[1].is_closing() and caller[1].transport.get_write_buffer_size() < _UNREAD_LIMIT:
        caller[1].write(json.dumps({"notice": text}).encode() + b"\n")


def confirm(question: str) -> bool:
    """Ask that client, from a thread. With no client it is yes, as for a command that nobody attends."""
    if not (caller := _caller.get(None)) or caller[1].is_closing():
        return True
    reader, writer, loop = caller

    async def ask() -> bool:
        writer.write(json.dumps({"question": question}).encode() + b"\n")
        with contextlib.suppress(ConnectionError):
            return await reader.readline() == b"yes\n"
        return False

    return asyncio.run_coroutine_threadsafe(ask(), loop).result()


async def listen(service: Service, address: Path) -> asyncio.Server:
    """`address` must be in `home.sockets()`, which nobody else can enter and no sandbox shows."""
    address.unlink(missing_ok=True)
    server = await asyncio.start_unix_server(
        functools.partial(_serve, service), address, limit=_LINE_LIMIT, backlog=1024
    )
    address.chmod(0o600)
    service.host.address = address
    return server


async def _serve(service: Service, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    _caller.set((reader, writer, asyncio.get_running_loop()))
    with contextlib.closing(writer), contextlib.suppress(ConnectionError, asyncio.CancelledError):
        writer.write(json.dumps(await _answer(service, reader)).encode() + b"\n")
        await writer.drain()


async def _answer(service: Service, reader: asyncio.StreamReader) -> dict[str, Json]:
    try:
        try:
            request = json.loads(await reader.readline())
            protocol, operation, args = request["protocol"], request["operation"], dict(request["args"])
        except (ValueError, KeyError, TypeError) as error:
            raise UsageError(f"The request is not one line of JSON under {_LINE_LIMIT >> 20} MB.") from error
        if protocol != PROTOCOL and operation not in _ANY_PROTOCOL:
            raise HarnessError(
                f"The host is version {__version__}, which speaks another protocol. Restart it."
            )
        return {"value": msgspec.to_builtins(await service.perform(service.read(operation, args)))}
    except HarnessError as error:
        return {"error": str(error), "exit_code": error.exit_code, "powers": getattr(error, "powers", None)}
    except Exception as error:
        _logger.exception("An operation crashed")
        return {"error": f"Unexpected {type(error).__name__} in the host: {error}", "exit_code": 1}


class InProcess:
    """A `Client`. It also listens on a socket, so that `stop`, `send` and `approve` reach its runs."""

    remote = False

    def __init__(
        self, notice: Notice, confirm: Confirm | None = None, context: Context | None = None
    ) -> None:
        """All its work sees the context variables of `context`."""
        self._context = context or Context()
        self.host = new_host(Models(notice, confirm))
        self.service = Service(self.host, HANDLERS)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="harness-host", daemon=True)
        self._thread.start()
        self._address = home.sockets() / f"{new_id(str(os.getpid()))}.sock"
        self._server = self.run(listen(self.service, self._address))

    def call(self, operation: Operation[Result]) -> Result:
        return _awaited(self.submit(operation))

    def submit(self, operation: Operation[Result]) -> Future[Result]:
        checked = self.service.read(operation.tag(), operation.to_json())  # as if it had crossed a socket
        return self._begin(self.service.perform(checked))

    def run(self, work: Coroutine[Any, Any, Result]) -> Result:
        """For work that needs the host itself, as a suite does: run it on the host's loop, and wait."""
        return _awaited(self._begin(work))

    def close(self) -> None:
        if self._loop.is_closed():
            return
        try:
            self.run(self._close())
        finally:
            self._address.unlink(missing_ok=True)
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def _begin(self, work: Coroutine[Any, Any, Result]) -> Future[Result]:
        return self._context.copy().run(asyncio.run_coroutine_threadsafe, work, self._loop)

    async def _close(self) -> None:
        await self.service.close()
        self._server.close()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await self._loop.shutdown_asyncgens()


def _awaited(future: Future[Result]) -> Result:
    try:
        return future.result()
    finally:
        future.cancel()  # on Ctrl-C
