"""Telling both the model and the person that the files of `context` have changed."""

import asyncio

from harness.runtime import context
from harness.runtime.policy import Policy
from harness.runtime.run import Run
from harness.trajectory.event import Event
from harness.trajectory.events import RunResumed


class Inputs(Policy):
    observes = (RunResumed,)

    def __init__(self, run: Run) -> None:
        self.run = run
        self._new = True  # The files were hashed a moment ago.
        self._woken = False
        self._seen: dict[str, tuple[object, str]] = {}
        self._told: dict[str, str] = {}

    def observe(self, event: Event) -> None:
        self._new = False

    async def started(self) -> None:
        self._woken = True

    async def before_turn(self) -> None:
        run, given = self.run, self.run.start.context
        if given is None:
            return
        new, woken = self._new and not run.state.turns, self._woken
        self._new = self._woken = False
        if new:
            return
        # A live kernel keeps a single file's text, but reads a mapping's files at each use.
        if run.kernel.live and not (woken and given.kind == "files"):
            return
        changed = await asyncio.to_thread(context.changes, given, self._seen)
        if changed and changed != self._told:
            text = _notice(changed)
            run.remark(text, warning=True)
            run.tell(f"{text} So has any other name for it. Check what you worked out from it.", "context")
        self._told = changed


def _notice(changed: dict[str, str]) -> str:
    parts = {
        "It now has the new contents of": [name for name, digest in changed.items() if digest],
        "It no longer has": [name for name, digest in changed.items() if not digest],
    }
    said = (f"{words} {context.listed(names, 10)}." for words, names in parts.items() if names)
    return " ".join(["`context` has changed since this run began.", *said])
