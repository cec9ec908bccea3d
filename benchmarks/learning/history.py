"""The suite that `harness mine` makes from a project's own history."""

import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.learning.catalog import write_player
from benchmarks.learning.experiment import Setup
from harness.base.errors import HarnessError
from harness.entries.cases import load_cases
from harness.entries.repository import CONFIG, Repository
from harness.git.command import Git
from harness.models.recorded import PREFIX

NAME, CLONE = "history", "project"
_CASES = 60  # of which the newest third are held out


def address(project: str) -> str:
    return str(Path(project).resolve()) if Path(project).is_dir() else project


def write_cases(project: str, setup: Setup, folder: Path, harness: Path, most: int | None) -> dict[str, Any]:
    """The model words the tasks. For the scripted player, they are the commits' messages."""
    git, clone = Git(harness), folder / CLONE
    if not clone.exists():
        Git(folder)("clone", "--quiet", "--no-local", "--", address(project), CLONE)
    if not git.commit_of("HEAD"):
        git("add", CONFIG)
        git("commit", "--no-verify", "--no-gpg-sign", "-m", "Start a harness", env=git.identity())
    if (due := (most or _CASES) - len(load_cases(Repository.open(harness)).cases)) > 0:
        command = [str(Path(sys.executable).with_name("harness")), "mine", "--trust", "--limit", str(due)]
        command += [] if setup.model.startswith(PREFIX) else ["--model", setup.model]
        command += ["--base-url", setup.base_url] if setup.base_url else []
        if subprocess.run([*command, "-H", harness, "-C", clone], stdout=sys.stderr, check=False).returncode:
            raise HarnessError("`harness mine` failed. Mend what it says, and try again.")
    solutions = []
    for case in load_cases(Repository.open(harness)).cases:
        if case.checkout and case.hidden_at:
            patch = Git(clone)("diff", "--binary", case.checkout.commit, case.hidden_at.commit) + "\n"
            solutions.append((case.task, [f"open('fix.diff', 'w').write({patch!r})", "!git apply fix.diff"]))
    write_player(folder, solutions)
    return {}
