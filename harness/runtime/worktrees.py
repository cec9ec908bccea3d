"""A Git worktree of the workspace for one child, so that parallel coders do not collide."""

import re
import threading
from pathlib import Path

from harness import home
from harness.kernel.interface import Refusal
from harness.repo.git import Git
from harness.repo.project import Project
from harness.runtime.committing import InertGit, commit_paths
from harness.trajectory.redaction import Redactor

_adding = threading.Lock()  # `git worktree add` can trip over another's half-made worktree


def add(project: Project, workspace: Path, run: str, name: str) -> tuple[Path, str]:
    """The child's workspace and its branch. It starts from the workspace's HEAD."""
    git = Git(project.root)
    if not project.git_dirs or not git.resolve("HEAD"):
        raise Refusal(f"worktree=True needs a Git repository with a commit, and {workspace} is not in one.")
    folder = home.folder("worktrees") / run
    branch = f"agent/{re.sub(r'[^A-Za-z0-9_]+', '-', name).strip('-') or 'child'}-{run[2:10]}"
    with _adding:
        git(*InertGit(project).options, "worktree", "add", "--quiet", "-b", branch, str(folder), "HEAD")
    inner = folder / workspace.relative_to(project.root)
    if inner.resolve() != folder.resolve() / inner.relative_to(folder):  # The child could write there.
        git("worktree", "remove", "--force", str(folder))
        git(*InertGit(project).options, "branch", "-D", branch)
        raise Refusal(f"In HEAD, {inner.relative_to(folder)} is a link, so it cannot be a child's workspace.")
    inner.mkdir(parents=True, exist_ok=True)
    return inner, branch


def keep(project: Project, message: str, excluded: list[str], redactor: Redactor) -> None:
    """Commit what the child left uncommitted, apart from these paths."""
    commit_paths(project, message or "Work of a subagent", ["."], excluded, redactor, lenient=True)
