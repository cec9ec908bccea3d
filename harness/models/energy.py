"""The energy that a local model's requests take, from the machine's counters (the `energy` extra).

A counter covers a whole processor or card. So a request is given all that was used while it ran, in equal
shares with any others that ran beside it.
"""

import asyncio
import contextlib
import os
import shutil
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import msgspec

from harness.models.interface import Completion, Model, ModelInfo, Request

_RAPL = Path("/sys/class/powercap/intel-rapl")


def has_counter(environ: Mapping[str, str]) -> bool:
    return _RAPL.exists() or bool(shutil.which("nvidia-smi", path=environ.get("PATH")))


class Meter:
    """The counters are read in a process of their own, so that a driver's fault cannot end the host."""

    def __init__(self) -> None:
        self._reader: asyncio.subprocess.Process | None = None
        self._turn, self._last = asyncio.Lock(), 0.0
        self._shares: dict[object, float | None] = {}

    async def begin(self) -> object:
        async with self._turn:
            await self._share_out()
            self._shares[request := object()] = 0.0
        return request

    async def end(self, request: object) -> float | None:
        """Its joules, or None if no counter could be read."""
        try:
            async with self._turn:
                await self._share_out()
        finally:
            joules = self._shares.pop(request)
        return joules and round(joules, 3)

    async def close(self) -> None:
        if self._reader and self._reader.stdin:
            self._reader.stdin.close()
            await self._reader.wait()

    async def _share_out(self) -> None:
        now = await asyncio.shield(
            self._read()
        )  # A reading that nobody took would put the next ones out of step.
        for request, share in self._shares.items():
            known = now is not None and share is not None and now >= self._last
            self._shares[request] = share + (now - self._last) / len(self._shares) if known else None  # type: ignore[operator]
        self._last = float("inf") if now is None else now

    async def _read(self) -> float | None:
        pipe, nowhere = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
        self._reader = self._reader or await asyncio.create_subprocess_exec(
            sys.executable, "-P", "-m", __name__, stdin=pipe, stdout=pipe, stderr=nowhere
        )
        assert self._reader.stdin and self._reader.stdout
        if self._reader.stdout.at_eof():
            return None
        self._reader.stdin.write(b"\n")
        return float(line) if (line := await self._reader.stdout.readline()) else None


class Metered(msgspec.Struct, frozen=True):
    model: Model
    meter: Meter

    @property
    def info(self) -> ModelInfo:
        return self.model.info

    async def complete(self, request: Request) -> Completion:
        mine = await self.meter.begin()
        try:
            done = await self.model.complete(request)
        finally:
            joules = await self.meter.end(mine)
        own = done.turn.model in ("", self.info.name)  # A fallback's reply was made elsewhere.
        return replace(done, usage=replace(done.usage, joules=joules if own else None))


def _answer_with_readings() -> None:
    """In joules, one for each line of input. It ends at once if there is no counter that it may read."""
    import pynvml

    cards = []
    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        cards = [pynvml.nvmlDeviceGetHandleByIndex(n) for n in range(pynvml.nvmlDeviceGetCount())]
    zones = [zone for zone in _RAPL.glob("intel-rapl:*") if os.access(zone / "energy_uj", os.R_OK)]
    # Other zones, such as `psys`, include the packages.
    last = {zone: 0 for zone in zones if (zone / "name").read_text().startswith("package")}
    microjoules = 0
    for _ in sys.stdin if cards or last else ():
        for zone in last:
            now, most = (int((zone / name).read_text()) for name in ("energy_uj", "max_energy_range_uj"))
            microjoules += (now - last[zone]) % most  # It wraps round, at most every several minutes.
            last[zone] = now
        print(
            microjoules / 1e6 + sum(map(pynvml.nvmlDeviceGetTotalEnergyConsumption, cards)) / 1e3, flush=True
        )


if __name__ == "__main__":
    _answer_with_readings()
