"""`hooks.after_change`: the person's commands, such as a formatter, after a turn that changed files."""

import asyncio
import os
import shlex
from fnmatch import fnmatchcase
from pathlib import Path

from harness.base.settings import Hook
from harness.base.text import one_line
from harness.runtime.policies.checkpoints import Checkpoints, Workspace, project_changes
from harness.runtime.policy import Policy
from harness.runtime.run import Run
from harness.trajectory.event import Event
from harness.trajectory.events import Reply, WorkspaceChanged

_AT_ONCE = 200  # files for one command line


class Hooks(Policy):
    observes = (Reply, WorkspaceChanged)

    def __init__(
        self, run: Run, hooks: tuple[Hook, ...], workspace: Workspace, checkpoints: Checkpoints
    ) -> None:
        self.run, self._hooks, self._workspace, self._checkpoints = run, hooks, workspace, checkpoints
        self._changes: list[WorkspaceChanged] = []  # of this turn

    def observe(self, event: Event) -> None:
        if isinstance(event, Reply):
            self._changes = []
        elif isinstance(event, WorkspaceChanged) and not event.undo:
            self._changes.append(event)

    async def after_turn(self, reply: Reply) -> None:
        if not reply.calls or self.run.state.terms.sandbox == "readonly":
            return
        changed = await self._taken()
        for hook in self._hooks:
            files = [path for path in changed if _fits(path, hook.files)]
            for first in range(0, len(files), _AT_ONCE):
                await self._run(hook, files[first : first + _AT_ONCE])

    async def _run(self, hook: Hook, files: list[str]) -> None:
        run, root = self.run, self._workspace.extent()[0]
        words = shlex.join(f"./{path}" if path.startswith("-") else path for path in files)
        template = await run.kernel.template()
        async with self._checkpoints.acting():
            seconds = run.state.terms.limits.cell_seconds
            done = await template.command(f"set -- {words}; {hook.command}", root, seconds)
        verdict = {0: "ran", None: "timed out"}.get(done.exit_code, f"failed with exit code {done.exit_code}")
        text = f"The hook `{one_line(hook.command, 200)}` {verdict}."
        if rewritten := await self._taken():
            text += f" It changed {one_line(', '.join(rewritten), 500)}."
        if done.exit_code != 0 or rewritten or done.output.strip():
            # Only a failure is worth a turn that the model would not otherwise take.
            run.tell(f"{text}\n{done.output}".strip(), "hook", "notice" if done.exit_code == 0 else "steer")

    async def _taken(self) -> list[str]:
        events, self._changes = self._changes, []
        return await asyncio.to_thread(self._files, events) if events else []

    def _files(self, events: list[WorkspaceChanged]) -> list[str]:
        root, in_git = self._workspace.extent()
        paths = {change.path for change in project_changes(root, in_git, events)}
        return sorted(path for path in paths if _is_plain_file(root / path))


def _is_plain_file(path: Path) -> bool:
    return os.path.isfile(path) and not path.is_symlink()  # noqa: PTH113 (it never raises)


def _fits(path: str, globs: tuple[str, ...]) -> bool:
    names = (path, path.rpartition("/")[2])
    patterns = {each for glob in globs for each in (glob, glob.replace("**/", ""))}
    return not globs or any(fnmatchcase(name, pattern) for name in names for pattern in patterns)
