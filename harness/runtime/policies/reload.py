"""Changes to the harness reach a live run at its next turn, as a notice: the prompt is never rewritten."""

import asyncio
import datetime

from harness.repo.compile import compile_tree
from harness.repo.entry import Entry
from harness.repo.git import GitError
from harness.repo.project import applies
from harness.repo.repository import CONFIG
from harness.runtime.policy import Policy
from harness.runtime.watch import Watch
from harness.text import clip
from harness.trajectory.events import HarnessChanged, Message

_QUOTED = 12  # entries; of a larger change, the rest are only counted


class Reload(Policy):
    order = 20

    async def opened(self) -> None:
        if self.run.parent is None:
            errors = [
                problem for problem in self.run.tree.view.compiled.problems if problem.severity == "error"
            ]
            for problem in errors[:5]:
                self.run.remark(f"Not loaded: {problem}", warning=True)
            if len(errors) > 5:
                self.run.remark(f"{len(errors) - 5} more; `harness check` lists them.", warning=True)
            for problem in self.run.tree.view.compiled.problems:
                if (
                    problem.path == CONFIG and problem.severity == "warning"
                ):  # A misspelt limit does not bind.
                    self.run.remark(str(problem), warning=True)
            self.run.tree.shared(Watch)

    async def before_turn(self) -> None:
        run, view = self.run, self.run.tree.view
        if not run.tree.root.start.fixed_tree:
            await run.tree.shared(Watch).catch_up()
        if (now := view.compiled).tree == run.state.tree:
            return
        try:
            before = (await asyncio.to_thread(compile_tree, run.tree.repository, run.state.tree)).entries
        except GitError:  # `gc` has dropped the tree that this old run began with.
            before = ()
        run.record(HarnessChanged(tree=now.tree))
        old, new = self._usable(before), self._usable(now.entries)
        changed = {key: entry for key, entry in new.items() if key not in old or old[key].oid != entry.oid}
        lines = [f"{key} was removed. Disregard it." for key in old if key not in new]
        lines += [_quote(key, entry) for key, entry in changed.items()]
        if len(lines) > _QUOTED:
            lines[_QUOTED:] = [f"And {len(lines) - _QUOTED} more: use harness.search()."]
        if lines:
            text = "\n\n".join(["The harness changed.", *lines])
            shown = tuple(changed)[:_QUOTED]
            run.post(Message(source="runner", sender="harness", text=text, mode="notice", shown=shown))

    async def close(self) -> None:
        if self.run.parent is None:
            await self.run.tree.shared(Watch).close()

    def _usable(self, entries: tuple[Entry, ...]) -> dict[str, Entry]:
        project, agent, today = self.run.tree.project, self.run.start.agent, datetime.date.today()
        usable = (entry for entry in entries if not entry.command and applies(entry, project, agent, today))
        return {f"{entry.kind}/{entry.name}": entry for entry in usable}


def _quote(key: str, entry: Entry) -> str:
    if entry.kind in ("memory", "prompt"):
        return f"{key}: {entry.description}\n{clip(entry.body.strip(), 6000)}"
    return "\n".join([f"{key}: {entry.description}", *entry.functions])
