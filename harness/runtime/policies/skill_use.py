"""Logging which skills a cell read or called. See `injected/uses.py` for the other end."""

import asyncio
import contextlib
import json

from harness.errors import HarnessError
from harness.kernel.interface import Template
from harness.runtime.policy import Policy
from harness.trajectory.event import Event
from harness.trajectory.events import CellFinished, KernelStarted
from harness.trajectory.use_events import SkillsUsed

_MOST_BYTES = 200_000


class SkillUse(Policy):
    order = 5  # before any policy that may end the run
    observes = (KernelStarted,)
    _seed = 0

    def observe(self, event: Event) -> None:
        if isinstance(event, KernelStarted):
            self._seed = event.seed

    async def after_cell(self, cell: CellFinished) -> None:
        run = self.run
        if not run.kernel.live or not (
            lines := await asyncio.to_thread(self._take, await run.kernel.template())
        ):
            return
        # A cell can write the file too, so only the names of real skills get into the log.
        skills = [entry.name for entry in run.tree.view.compiled.entries if entry.kind == "skill"]
        read, called = (
            tuple(name for name in skills if json.dumps([how, name]).encode() in lines)
            for how in ("read", "called")
        )
        if read or called:
            run.record(SkillsUsed(read=read, called=called))

    def _take(self, template: Template) -> set[bytes]:
        taken = self.run.folder / "uses"
        with contextlib.suppress(HarnessError, OSError):  # Most cells leave none.
            template.take(f"uses-{self._seed}", taken)
            with taken.open("rb") as file:
                taken.unlink()
                return set(file.read(_MOST_BYTES).splitlines())
        return set()
