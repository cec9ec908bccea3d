"""A run's kernel: started when first needed, parked on disk when idle, started again when it dies."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from harness.base.conversation import Json
from harness.base.errors import HarnessError, UsageError
from harness.base.layer import Trees
from harness.kernel.interface import Carried, Kernel, KernelSetup, Template
from harness.runtime import context
from harness.runtime.model_calls import ModelCalls
from harness.runtime.policy import Record
from harness.runtime.sandboxes import Sandboxes
from harness.runtime.view import View
from harness.trajectory.event import Event
from harness.trajectory.events import CellStarted, KernelParked, KernelStarted, Message
from harness.trajectory.log import LogFull
from harness.trajectory.state import State

SNAPSHOT = "variables.pickle"
_OUTPUT_LIMIT = 50_000  # characters of a cell's output, where the model's window has room for them
_PAUSES = (0.05, 0.1, 0.2, 0.4)
_WORTH_REPEATING = 30.0  # seconds; a failure that took longer, such as an install, is reported at once


class KernelSlot:
    def __init__(
        self,
        state: State,
        folder: Path,
        record: Record,
        models: ModelCalls,
        sandboxes: Sandboxes,
        view: View,
        answer: Callable[[str, dict[str, Json]], Awaitable[Json]],
    ) -> None:
        self._state, self._folder, self._record, self._models = state, folder, record, models
        self._sandboxes, self._view, self._answer = sandboxes, view, answer
        self.snapshot = folder / SNAPSHOT
        self._kernel: Kernel | None = None
        self._lock = asyncio.Lock()
        self._bound: Trees | None = None
        self._profile = ""
        self.parked = False  # the snapshot on disk holds the variables as they last were
        self.used = False  # a cell has run since the last kernel began with no variables

    @property
    def live(self) -> Kernel | None:
        return self._kernel if self._kernel and self._kernel.alive else None

    def observe(self, event: Event) -> None:
        if isinstance(event, CellStarted):
            self.parked, self.used = False, True
        elif isinstance(event, KernelParked):
            self.parked = True
        elif isinstance(event, KernelStarted):
            self.used = event.restored

    async def template(self) -> Template:
        return await self._sandboxes.get(self._state)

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
        if self.live and self._profile != self._state.terms.sandbox:
            await self.park()
        async with self._lock:
            kernel = self.live or await self._start()
            if self._bound != self._state.trees:
                await kernel.bind(await self._view.bindings(self._state.trees, self._state.start.agent))
                self._bound = self._state.trees
            return kernel

    async def park(self) -> None:
        """Save the variables and free the kernel."""
        async with self._lock:
            try:
                if kernel := self.live:
                    saved = await kernel.snapshot(self.snapshot)
                    self._record(KernelParked(saved=saved.names, lost=saved.lost))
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
        profile, seed = self._state.terms.sandbox, secrets.randbits(32)
        template = await self.template()
        window = (await self._models.model()).info.context_window
        files = await asyncio.to_thread(context.files_for, self._state.start.context, self._folder, template)
        setup = KernelSetup(Path(self._state.start.workspace), seed, files, output_limit_for(window))
        kernel = await template.kernel(setup, self._answer)
        try:
            await kernel.bind(await self._view.bindings(self._state.trees, self._state.start.agent))
            restoring = self.parked and self.snapshot.exists()
            restored = await kernel.restore(self.snapshot) if restoring else Carried()
        except BaseException:
            await kernel.close()
            raise
        self._kernel, self._profile, self._bound = kernel, profile, self._state.trees
        self._record(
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
            text = f"The kernel was restarted. Your variables are back, except: {lost}."
            self._record(Message(source="runner", sender="kernel", text=text, mode="notice"))


def output_limit_for(window: int) -> int:
    """In characters: about a sixteenth of a small window, and a whole source file from 32,000 tokens on."""
    return min(_OUTPUT_LIMIT, max(window - 10_000, window // 4, 500))
