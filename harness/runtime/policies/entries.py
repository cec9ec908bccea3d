"""Entries in a live run: changes and recalled memories arrive as notices, and uses of skills are logged."""

import asyncio
import contextlib
import datetime
import json

from harness.base.errors import HarnessError
from harness.base.text import clip
from harness.entries.entry import Entry
from harness.entries.layers import compile_layers
from harness.entries.project import applies
from harness.entries.prompt import recall, render_memories
from harness.entries.repository import CONFIG
from harness.kernel.interface import Template
from harness.runtime.policy import Policy
from harness.runtime.run import Run
from harness.runtime.setup import Setup
from harness.runtime.view import View
from harness.runtime.watch import Watch
from harness.trajectory.event import Event
from harness.trajectory.events import (
    CellFinished,
    Compacted,
    HarnessChanged,
    KernelStarted,
    Message,
    SkillsUsed,
)

_QUOTED = 12  # entries; of a larger change, the rest are only counted
_MOST_BYTES = 200_000


class Reload(Policy):
    def __init__(self, run: Run, setup: Setup, view: View, watch: Watch) -> None:
        self.run, self._setup, self._view, self._watch = run, setup, view, watch

    async def opened(self) -> None:
        if self.run.parent is None:
            errors = [problem for problem in self._view.compiled.problems if problem.severity == "error"]
            for problem in errors[:5]:
                self.run.remark(f"Not loaded: {problem}", warning=True)
            if len(errors) > 5:
                self.run.remark(f"{len(errors) - 5} more; `harness check` lists them.", warning=True)
            for problem in self._view.compiled.problems:
                # Even a warning matters in the settings: a misspelt limit does not bind.
                if problem.path.rpartition("/")[2] == CONFIG and problem.severity == "warning":
                    self.run.remark(str(problem), warning=True)
            self._watch.open()

    async def before_turn(self) -> None:
        run, view = self.run, self._view
        await self._watch.catch_up()
        if (now := view.compiled).trees == run.state.trees:
            return
        try:
            setup = self._setup
            before = (
                await asyncio.to_thread(compile_layers, setup.repository, run.state.trees, setup.project)
            ).entries
        except HarnessError:  # `gc` has dropped the tree that this old run began with, or a layer is gone.
            before = ()
        run.record(HarnessChanged(tree=now.tree, layers=now.layers))
        old, new = self._usable(before), self._usable(now.entries)
        changed = {key: entry for key, entry in new.items() if key not in old or old[key].oid != entry.oid}
        # Most guides are for a folder or a path, so only one that an edit has changed is news.
        edited = {path for path, _ in view.applied}
        changed = {key: entry for key, entry in changed.items() if not entry.guide or entry.path in edited}
        lines = [f"{key} was removed. Disregard it." for key in old if key not in new and not old[key].guide]
        lines += [_quote(key, entry) for key, entry in changed.items()]
        if len(lines) > _QUOTED:
            lines[_QUOTED:] = [f"And {len(lines) - _QUOTED} more: use harness.search()."]
        if lines:
            text = "\n\n".join(["The harness changed.", *lines])
            shown = tuple(changed)[:_QUOTED]
            run.post(Message(source="runner", sender="harness", text=text, mode="notice", shown=shown))

    async def close(self) -> None:
        if self.run.parent is None:
            await self._watch.close()

    def _usable(self, entries: tuple[Entry, ...]) -> dict[str, Entry]:
        project, agent, today = self._setup.project, self.run.start.agent, datetime.date.today()
        usable = (entry for entry in entries if not entry.command and applies(entry, project, agent, today))
        return {f"{entry.kind}/{entry.name}": entry for entry in usable}


def _quote(key: str, entry: Entry) -> str:
    if entry.kind in ("memory", "prompt"):
        return f"{key}: {entry.description}\n{clip(entry.body.strip(), 6000)}"
    return "\n".join([f"{key}: {entry.description}", *entry.functions])


class Recall(Policy):
    observes = (Compacted,)
    _summary = ""
    _seen = 0

    def __init__(self, run: Run, setup: Setup, view: View) -> None:
        self.run, self._setup, self._view = run, setup, view

    def observe(self, event: Event) -> None:
        if isinstance(event, Compacted):
            self._summary = event.summary

    async def before_turn(self) -> None:
        run, state = self.run, self.run.state
        rendered_for_task = not state.turns and run.start.title
        fresh = [message for message in state.inbox if message.seq > self._seen]
        cues = [message.text for message in fresh if message.source == "user" or message.sender == "check"]
        query = "\n".join([*cues, self._summary]).strip()
        self._seen, self._summary = run.log.seq, ""
        if not query or rendered_for_task:
            return
        found = await asyncio.to_thread(
            recall,
            self._setup.repository,
            self._view.compiled,
            self._setup.project,
            query,
            set(state.shown),
            run.start.agent,
        )
        if found:
            shown = tuple(f"{entry.kind}/{entry.name}" for entry in found)
            text = render_memories(found)
            run.post(Message(source="runner", sender="recall", text=text, mode="notice", shown=shown))


class SkillUse(Policy):
    observes = (KernelStarted,)
    _seed = 0

    def __init__(self, run: Run, view: View) -> None:
        self.run, self._view = run, view

    def observe(self, event: Event) -> None:
        if isinstance(event, KernelStarted):
            self._seed = event.seed

    async def after_cell(self, cell: CellFinished) -> None:
        run = self.run
        if not run.kernel.live or not (template := await run.kernel.template()).has(f"uses-{self._seed}"):
            return  # Most cells leave none.
        lines = await asyncio.to_thread(self._take, template)
        # A cell can write the file too, so only the names of real skills get into the log.
        skills = [entry.name for entry in self._view.compiled.entries if entry.kind == "skill"]
        read, called = (
            tuple(name for name in skills if json.dumps([how, name]).encode() in lines)
            for how in ("read", "called")
        )
        if read or called:
            run.record(SkillsUsed(read=read, called=called))

    def _take(self, template: Template) -> set[bytes]:
        taken = self.run.folder / "uses"
        with contextlib.suppress(HarnessError, OSError):  # A cell may have put anything there.
            template.take(f"uses-{self._seed}", taken)
            with taken.open("rb") as file:
                taken.unlink()
                return set(file.read(_MOST_BYTES).splitlines())
        return set()
