"""The host's end of a kernel's calls."""

import asyncio
import json
import logging
import socket
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from harness.conversation import Json
from harness.errors import HarnessError
from harness.kernel.interface import HostHandler, Refusal

MESSAGE_LIMIT = 64 * 2**20
MOST_CALLS = 20_000  # at once

_log = logging.getLogger(__name__)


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
