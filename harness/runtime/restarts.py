"""A kernel or template that is killed while it starts has run no cell, so it is safe to start another."""

import asyncio
import time

from harness.errors import HarnessError, UsageError
from harness.kernel.interface import Kernel
from harness.runtime.kernels import KernelSlot
from harness.trajectory.log import LogFull

_PAUSES = (0.05, 0.1, 0.2, 0.4)
_WORTH_REPEATING = 30.0  # seconds; a failure that took longer, such as an install, is reported at once


class RestartingSlot(KernelSlot):
    async def ready(self) -> Kernel:
        began = time.monotonic()
        for pause in _PAUSES:
            try:
                return await super().ready()
            except HarnessError as error:
                if isinstance(error, UsageError | LogFull) or time.monotonic() - began > _WORTH_REPEATING:
                    raise
            await asyncio.sleep(pause)
        return await super().ready()
