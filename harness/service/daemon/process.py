"""The daemon's life: listen, recover, do its duties, and end when there is nothing left to do."""

import asyncio
import contextlib
import gc
import logging
import os
import signal
import time

from harness.service import duties
from harness.service.daemon import launch
from harness.service.daemon.service import DaemonService
from harness.service.server import listen

_LOOK_SECONDS = 0.25
_DUTY_PAUSE = 5.0
_LOG_BYTES = 2**20
_logger = logging.getLogger(__name__)


class Daemon:
    def __init__(self, lock: int, idle: float) -> None:
        self._lock, self._idle = lock, idle
        self.listened = False

    def live(self) -> None:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s %(name)s: %(message)s"))
        logging.getLogger("harness").addHandler(handler)
        # Not `asyncio.run`, which at its end waits for every thread, even one that is importing litellm.
        asyncio.new_event_loop().run_until_complete(self._live())

    async def _live(self) -> None:
        service, address = DaemonService(), launch.address()
        standing = [duty(service) for duty in duties.discover()]
        gc.freeze()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, service.ending.set)
        server = await listen(service, address)
        self.listened = True
        service.recover()
        tasks = [asyncio.create_task(_do(duty)) for duty in standing]
        needed = time.monotonic() + 2  # Whoever started it has yet to call.
        while not service.ending.is_set() and self._has_lock():
            if service.working or any(duty.has_work() for duty in standing):
                needed = time.monotonic()
            elif time.monotonic() - max(needed, service.last_call) > self._idle:
                break
            if not address.exists():  # Systems clean /tmp.
                server.close()
                server = await listen(service, launch.address())
            _trim_log()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(service.ending.wait(), _LOOK_SECONDS)
        service.ending.set()
        if self._has_lock():
            address.unlink(missing_ok=True)
        server.close()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await service.close()

    def _has_lock(self) -> bool:
        """False once its home has been removed, when another daemon could start."""
        try:
            return os.path.samestat(os.fstat(self._lock), launch.lock_path().stat())
        except FileNotFoundError:
            return False


async def _do(duty: duties.Duty) -> None:
    while True:
        try:
            return await duty.serve()
        except Exception:
            _logger.exception("%s failed, and will be started again", type(duty).__name__)
        await asyncio.sleep(_DUTY_PAUSE)


def _trim_log() -> None:
    with contextlib.suppress(OSError):  # Under a service manager it is no file.
        if os.fstat(2).st_size > _LOG_BYTES and os.path.samestat(os.fstat(2), launch.log_path().stat()):
            launch.log_path().with_suffix(".old").write_bytes(launch.log_path().read_bytes()[-_LOG_BYTES:])
            os.ftruncate(2, 0)
