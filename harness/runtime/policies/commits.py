"""`commit(message, paths)`, and the record of all that a sandbox's Git changes, from which `undo` works."""

import asyncio
import json
import os
from pathlib import Path

from harness.base.env_files import is_env_file
from harness.base.errors import UsageError
from harness.base.files import write_whole
from harness.base.ids import new_id
from harness.base.text import encodable, one_line
from harness.git.changes import described
from harness.git.shadow import Change
from harness.git.vetting import within
from harness.kernel import access
from harness.kernel.interface import Refusal
from harness.runtime.policy import Policy, host_call
from harness.runtime.run import Run
from harness.runtime.sandboxes import Sandboxes
from harness.runtime.worktrees import inert_git
from harness.trajectory.events import GitChanged


def logged_change(logs: Path, root: Path, change: Change, undo: bool = False) -> GitChanged:
    """Store a change in a root run's folder, and give the event that names it."""
    (logs / "git").mkdir(mode=0o700, exist_ok=True)
    write_whole(path := logs / "git" / f"{new_id('g')}.json", json.dumps(change).encode())
    return GitChanged(root=str(root), change=path.name, what=described(change)[:20], undo=undo)


def load_change(logs: Path, event: GitChanged) -> Change:
    path = logs / "git" / Path(event.change).name
    try:
        return {key: (old, new) for key, (old, new) in json.loads(path.read_bytes()).items()}
    except (OSError, ValueError) as error:
        raise UsageError(
            f"{path}, which says what the agent changed in Git, cannot be read: {error}"
        ) from error


class Commits(Policy):
    def __init__(self, run: Run, sandboxes: Sandboxes) -> None:
        self.run, self._sandboxes = run, sandboxes

    async def before_cell(self) -> None:
        """Of the runs that share a sandbox, the last to begin a cell answers for its Git."""
        if service := (await self.run.kernel.template()).git:
            service.secrets, service.record = self.run.redactor.values_in, self._record

    def _record(self, change: Change) -> None:
        run = self.run
        run.record(logged_change(run.root.folder, run.project.root, change), durable=True)

    @host_call("commit")
    async def commit(self, message: str, paths: list[str]) -> str:
        run = self.run
        project = run.project
        if run.state.terms.sandbox == "readonly":
            advice = 'Ask with `await request_sandbox("workspace", reason)`.'
            raise Refusal(f"The readonly sandbox makes no commits. {advice}", "PermissionError")
        if project.refusal:
            raise Refusal(project.refusal)
        template = await run.kernel.template()
        if template.git is None:
            raise Refusal(f"{run.workspace} was in no Git repository when this run began. Use `git` itself.")
        if not message.strip() or not paths or any("\0" in text for text in (message, *paths)):
            raise Refusal("A commit needs a message and at least one path, with no NUL.", "ValueError")
        spared = access.spared(self._sandboxes.spec(run.state), project.root)
        names = [_named(project.root, run.workspace / path, spared) for path in paths]
        git = await asyncio.to_thread(inert_git, project)
        if new := next((n for n in filter(is_env_file, names) if not git.git.resolve(f"HEAD:{n}")), None):
            raise Refusal(f"A file such as {new} holds secrets, so only a person can add it to Git.")
        await self.before_cell()
        command = template.git.commit_command(encodable(run.redactor.mask(message)), names)
        done = await template.command(command, run.workspace, run.state.terms.limits.cell_seconds)
        if done.exit_code != 0:
            raise Refusal(
                f"Nothing was committed.\n{done.output.strip() or 'A hook or a time limit stopped it.'}"
            )
        made = await asyncio.to_thread(git.git.resolve, "HEAD") or ""
        run.remark(f"Committed {made[:10]}: {message.strip().splitlines()[0][:100]}")
        if left := await asyncio.to_thread(git.uncommitted, names):
            listed = encodable(one_line(", ".join(left), 300))
            why = "They are protected, hold secrets, or were changed by a hook"
            run.tell(
                f"{made[:10]} is made, but these are not committed as they are: {listed}. {why}.", "commit"
            )
        return made


def _named(root: Path, path: Path, spared: tuple[str, ...]) -> str:
    real = Path(os.path.normpath(path.parent.resolve() / path.name))  # A link itself may be committed.
    if not real.is_relative_to(root):
        raise Refusal(f"{path} is outside the repository, {root}.", "PermissionError")
    name = real.relative_to(root).as_posix()
    if within(name, spared) or ".git" in name.casefold().split("/"):
        raise Refusal(
            f"{name} is protected, so it cannot be committed. Change a harness with `harness.update`.",
            "PermissionError",
        )
    return name
