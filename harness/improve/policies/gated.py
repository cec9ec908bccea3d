"""Keeps a tree open while the gate decides on its `adopt: gated` edits."""

import asyncio
from typing import TYPE_CHECKING

from harness.runtime.policy import Ending, Policy
from harness.text import count

if TYPE_CHECKING:
    from harness.improve.gate.adopting import Gating

_GLANCE = 0.1  # seconds between looks at whether the run is being stopped


class Gated(Policy):
    order = 99  # after the others have ended their work, so that no timer of theirs runs on

    async def started(self) -> None:
        if (gating := self._gating) and self.run.start.purpose != "refine":
            gating.take_up()

    async def ending(self, ending: Ending) -> None:
        """A chat stays in its host, and goes on meanwhile. A headless run's process ends with it."""
        run, gating = self.run, self._gating
        if not (gating and gating.tasks) or run.start.purpose == "chat":
            return
        if ending.status not in ("done", "failed", "blocked"):
            run.remark(f"The gate has {count(len(gating.tasks), 'edit')} left, for the next run.")
            return
        run.remark(f"Waiting for the gate's verdict on {count(len(gating.tasks), 'edit')}.")
        while gating.tasks and not (run.halting or run.tree.closing or run.has_mail):
            await asyncio.wait(gating.tasks.values(), timeout=_GLANCE)

    def holds_open(self) -> bool:
        return bool((gating := self._gating) and gating.tasks)

    async def close(self) -> None:
        if gating := self._gating:
            await gating.close()

    @property
    def _gating(self) -> "Gating | None":
        run = self.run
        if run.parent or run.start.fixed_tree or "gated" not in run.tree.config.adopt.values():
            return None
        from harness.improve.gate.adopting import Gating

        return run.tree.shared(Gating)
