"""`notify:` says when a root run has ended, or any run waits for approval. The run never waits for it."""

import asyncio
import contextlib
import json
from collections.abc import Coroutine
from typing import TYPE_CHECKING

from harness.runtime import notices
from harness.runtime.policy import Policy
from harness.text import clip
from harness.trajectory.approval_events import ApprovalAsked
from harness.trajectory.event import Event
from harness.trajectory.events import ACTIVE, StatusChanged
from harness.trajectory.goal_events import GoalClaimed
from harness.trajectory.log import LogFull

if TYPE_CHECKING:
    from harness.runtime.run import Run

_DETAIL = 2000  # characters
_WORDS = {"done": "is done", "failed": "failed", "blocked": "is blocked", "limit": "reached a limit"}


class Notifications(Policy):
    observes = (StatusChanged, ApprovalAsked, GoalClaimed)

    def __init__(self, run: "Run") -> None:
        super().__init__(run)
        self._sending: set[asyncio.Task[None]] = set()
        self._ending: tuple[str, int] | None = None  # the last, and how many replies came before it
        self._claimed_at = -1  # the reply that last ended a goal

    def observe(self, event: Event) -> None:
        run = self.run
        if isinstance(event, GoalClaimed):
            self._claimed_at = run.state.replies
        elif isinstance(event, ApprovalAsked):
            if run.busy and run.tree.root.state.terms.approvals != "deny":
                detail = f"{event.subject}\n{event.reason}"
                self._announce("approval", f"waits for `harness approve {event.id}`", detail, event.id)
        elif isinstance(event, StatusChanged) and event.status not in ACTIVE and not run.parent:
            previous, self._ending = self._ending, (event.status, run.state.replies)
            small_talk = (
                run.start.purpose == "chat"
                and event.status == "done"
                and self._claimed_at != run.state.replies
            )
            # A run that is not busy is being read from its log.
            if run.busy and event.status in _WORDS and previous != self._ending and not small_talk:
                answer = (
                    event.answer
                    if isinstance(event.answer, str)
                    else json.dumps(event.answer, ensure_ascii=False)
                )
                self._announce(event.status, _WORDS[event.status], event.reason or answer)

    async def close(self) -> None:
        await asyncio.gather(*self._sending)

    def _announce(self, event: str, words: str, detail: str, approval: str | None = None) -> None:
        run, tree = self.run, self.run.tree
        targets = [target for target in tree.config.notify if event in target.when]
        if not targets or {run.start.purpose, tree.root.start.purpose} & {"eval", "refine"}:
            return
        notice = self._notice(event, words, detail, approval)
        for delivery in notices.deliveries(targets, notice, tree.repository.folder, tree.environ):
            task = asyncio.create_task(self._reported(delivery))
            self._sending.add(task)
            task.add_done_callback(self._sending.discard)

    def _notice(self, event: str, words: str, detail: str, approval: str | None) -> notices.Notice:
        run, root = self.run, self.run.tree.root
        redact = run.tree.redactor.text
        # The title was cut short, perhaps in the middle of a secret, whose rest would not be recognised.
        title = root.start.title
        task = redact(title.rpartition(" ")[0] + " …" if title.endswith("…") else title)
        name, detail = run.start.name and redact(run.start.name), clip(redact(detail), _DETAIL)
        text = "\n".join(filter(None, [f"{name or run.id} {words}: {task}", detail]))
        workspace, cost = redact(run.start.workspace), root.account.usage.cost_usd
        return notices.Notice(event, run.id, name, task, workspace, detail, text, approval, cost)

    async def _reported(self, delivery: Coroutine[None, None, str | None]) -> None:
        if warning := await delivery:
            with contextlib.suppress(LogFull, OSError):
                self.run.remark(warning, warning=True)
