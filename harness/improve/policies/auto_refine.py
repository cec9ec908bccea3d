"""`refine.auto` and `refine.every_turns`: the runner asks for a refinement, as the agent itself could."""

from harness.improve.policies.refining import RefineOnRequest
from harness.runtime.policy import Policy
from harness.text import count
from harness.trajectory.auto_refine_events import AutoRefineStarted, Trigger
from harness.trajectory.event import Event
from harness.trajectory.events import Checked, Compacted, Reply


class AutoRefine(Policy):
    order = 95  # after a compaction
    observes = (Checked, Compacted, Reply, AutoRefineStarted)
    _reply: Reply | None = None
    _turns = 0  # since the last refinement, as are the next two
    _compacted = _failed = False
    _failing: str | None = None  # a check that keeps failing is one lesson

    def observe(self, event: Event) -> None:
        match event:
            case Reply():
                self._reply, self._turns = event, self._turns + 1
            case Compacted():
                self._compacted = True
            case Checked(passed=False):
                self._failed, self._failing = self._failed or self._failing != event.command, event.command
            case Checked() if event.command == self._failing:
                self._failing = None
            case AutoRefineStarted():
                self._turns, self._compacted, self._failed = 0, False, False

    async def before_turn(self) -> None:
        run = self.run
        if run.parent or run.start.fixed_tree or run.start.purpose not in ("task", "chat"):
            return
        if not (self._reply and (due := self._due())):
            return
        run.record(AutoRefineStarted(trigger=due[0]), durable=True)
        run.remark(f"Refining after {due[1]}, as `refine` in harness.yaml asks. This run pays for it.")
        await run.policy(RefineOnRequest).refine()

    def _due(self) -> tuple[Trigger, str] | None:
        settings = self.run.tree.config.refine
        if self._failed and "failed-check" in settings.auto:
            return "failed-check", "a failed check"
        if self._compacted and "compaction" in settings.auto:
            return "compaction", "a compaction"
        if settings.every_turns and self._turns >= settings.every_turns:
            return "turns", count(self._turns, "turn")
        return None
