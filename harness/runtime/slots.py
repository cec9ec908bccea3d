"""How many children of one tree work at once."""

import asyncio


class Slots:
    """Taking a slot twice, or freeing one that is not held, does nothing."""

    def __init__(self, count: int) -> None:
        self._free = asyncio.Semaphore(count)
        self._holders: set[str] = set()

    async def acquire(self, run: str) -> None:
        if run not in self._holders:
            await self._free.acquire()
            self._holders.add(run)

    def release(self, run: str) -> None:
        if run in self._holders:
            self._holders.remove(run)
            self._free.release()
