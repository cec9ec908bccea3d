"""A run's kernel: started when first needed, parked on disk when idle, started again when it dies."""

import asyncio
import functools
import secrets
import time
from pathlib import Path
from typing import TYPE_CHECKING

from harness.base.errors import HarnessError, UsageError
from harness.kernel.interface import Carried, Kernel, KernelSetup, Template
from harness.runtime import calls, context
from harness.trajectory.event import Event
from harness.trajectory.events import CellStarted, KernelParked, KernelStarted
from harness.trajectory.log import LogFull

if TYPE_CHECKING:
    from harness.runtime.run import Run

SNAPSHOT = "variables.pickle"
_OUTPUT_LIMIT = 10_000  # characters of a cell's output, where the model's window has room for them
_PAUSES = (0.05, 0.1, 0.2, 0.4)
_WORTH_REPEATING = 30.0  # seconds; a failure that took longer, such as an install, is reported at once


class KernelSlot:
    def __init__(self, run: "Run") -> None:
        self._run = run
        self._kernel: Kernel | None = None
        self._lock = asyncio.Lock()
        self._bound = self._profile = ""
        self.parked = False  # the snapshot on disk holds the variables as they last were
        self.used = False  # a cell has run since the last kernel began with no variables

    @property
    def live(self) -> Kernel | None:
        return self._kernel if self._kernel and self._kernel.alive else None

    @property
    def snapshot(self) -> Path:
        return self._run.folder / SNAPSHOT

    def observe(self, event: Event) -> None:
        if isinstance(event, CellStarted):
            self.parked, self.used = False, True
        elif isinstance(event, KernelParked):
            self.parked = True
        elif isinstance(event, KernelStarted):
            self.used = event.restored

    async def template(self) -> Template:
        return await self._run.family.sandboxes.get(self._run)

    async def ready(self) -> Kernel:
        """A live kernel, in the run's present sandbox, that has the run's present skills."""
        began = time.monotonic()
        for pause in _PAUSES:  # One that is killed while it starts has run no cell, so another is safe.
            try:
                return await self._ready()
            except HarnessError as error:
                if isinstance(error, UsageError | LogFull) or time.monotonic() - began > _WORTH_REPEATING:
                    raise
            await asyncio.sleep(pause)
        return await self._ready()

    async def _ready(self) -> Kernel:
        run = self._run
        if self.live and self._profile != run.state.terms.sandbox:
            await self.park()
        async with self._lock:
            kernel = self.live or await self._start()
            if self._bound != run.state.tree:
                await kernel.bind(await run.family.view.bindings(run.state.tree, run.start.agent))
                self._bound = run.state.tree
            return kernel

    async def park(self) -> None:
        """Save the variables and free the kernel."""
        async with self._lock:
            try:
                if kernel := self.live:
                    saved = await kernel.snapshot(self.snapshot)
                    self._run.record(KernelParked(saved=saved.names, lost=saved.lost))
                    self._name_the_lost(saved)
            finally:
                await self._close()

    async def close(self) -> None:
        async with self._lock:
            await self._close()

    async def _close(self) -> None:
        kernel, self._kernel = self._kernel, None
        if kernel:
            await kernel.close()

    async def _start(self) -> Kernel:
        await self._close()
        run, profile, seed = self._run, self._run.state.terms.sandbox, secrets.randbits(32)
        template = await self.template()
        window = (await run.models.model()).info.context_window
        files = await asyncio.to_thread(context.files_for, run.start.context, run.folder, template)
        setup = KernelSetup(run.workspace, seed, files, output_limit_for(window))
        kernel = await template.kernel(setup, functools.partial(calls.answer, run))
        try:
            await kernel.bind(await run.family.view.bindings(run.state.tree, run.start.agent))
            restoring = self.parked and self.snapshot.exists()
            restored = await kernel.restore(self.snapshot) if restoring else Carried()
        except BaseException:
            await kernel.close()
            raise
        self._kernel, self._profile, self._bound = kernel, profile, run.state.tree
        run.record(
            KernelStarted(
                seed=seed,
                sandbox=profile,
                isolation=template.isolation,
                scratch=str(template.scratch),
                output_limit=setup.output_limit,
                literal_shell=True,
                restored=restoring,
                lost=restored.lost,
            )
        )
        self._name_the_lost(restored)
        return kernel

    def _name_the_lost(self, carried: Carried) -> None:
        if carried.lost:
            lost = "; ".join(f"{name} ({why})" for name, why in list(carried.lost.items())[:30])
            self._run.tell(f"The kernel was restarted. Your variables are back, except: {lost}.", "kernel")


def output_limit_for(window: int) -> int:
    """A cell's output may fill about a sixteenth of the window."""
    return min(_OUTPUT_LIMIT, max(window // 4, 500))
