"""A host in this process, on a thread of its own, so that a client is the same with or without a daemon."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import msgspec

from harness import home
from harness.conversation import Json
from harness.ids import new_id
from harness.service.hosting import Service, new_host
from harness.service.server import listen

Result = TypeVar("Result")


class InProcess:
    """A `Client`. It also listens on a socket, so that `stop`, `send` and `approve` reach its runs."""

    def __init__(self, notice: Callable[[str], None], confirm: Callable[[str], bool] | None = None) -> None:
        self.service = Service(new_host(notice, confirm))
        self.host = self.service.host
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="harness-host", daemon=True)
        self._thread.start()
        self._address = home.sockets() / f"{new_id(str(os.getpid()))}.sock"
        self._server = self.run(listen(self.service, self._address))

    def run(self, work: Coroutine[Any, Any, Result]) -> Result:
        """Run a coroutine beside the host, and wait for it. Ctrl-C cancels it."""
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

    def call(self, operation: str, /, **args: object) -> Json:
        return msgspec.to_builtins(self.run(self.service.perform(operation, msgspec.to_builtins(args))))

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

    async def _close(self) -> None:
        await self.service.close()
        self._server.close()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
