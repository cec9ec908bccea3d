"""`commit(message, paths)`: the one way in which a sandboxed cell changes the workspace's history."""

import asyncio
import os
from pathlib import Path

from harness import home
from harness.kernel import access
from harness.kernel.interface import Refusal
from harness.runtime.committing import commit_paths, within
from harness.runtime.policy import Policy, host_call


class Commits(Policy):
    @host_call("commit")
    async def commit(self, message: str, paths: list[str]) -> str:
        run = self.run
        project = run.tree.project_at(run.workspace)
        if run.state.terms.sandbox == "readonly":
            advice = 'Ask with `await request_sandbox("workspace", reason)`.'
            raise Refusal(f"The readonly sandbox makes no commits. {advice}", "PermissionError")
        if project.refusal:
            raise Refusal(project.refusal)
        if not project.git_dirs:
            raise Refusal(f"{run.workspace} was in no Git repository when this run began. Use `git` itself.")
        if not message.strip() or not paths or any("\0" in text for text in (message, *paths)):
            raise Refusal("A commit needs a message and at least one path, with no NUL.", "ValueError")
        spared = self._spared(project.root)
        names = [_named(project.root, run.workspace / path, spared) for path in paths]
        if made := await asyncio.to_thread(commit_paths, project, message, names, spared, run.tree.redactor):
            run.remark(f"Committed {made[:10]}: {message.strip().splitlines()[0][:100]}")
            return made
        raise Refusal(
            "There is nothing to commit: those paths are unchanged, missing, ignored, "
            "or in a nested repository.",
            "ValueError",
        )

    def _spared(self, root: Path) -> list[str]:
        """What a cell cannot write, and what it cannot read: a commit would show it that."""
        spec = self.run.tree.sandboxes.spec(self.run)
        paths = (*spec.protected, *spec.hidden, *access.private_in_home(spec), home.home())
        both = {form for path in paths for form in (path, path.resolve())}
        return [path.relative_to(root).as_posix() for path in both if path.is_relative_to(root)]


def _named(root: Path, path: Path, spared: list[str]) -> str:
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
