"""Telling an agent's commits from a person's. Both bear the person's name, so only the reflog knows."""

from collections.abc import Iterator
from pathlib import Path

from harness.git.command import Git

AGENT_REFLOG = "commit (agent)"  # how the reflog's line starts for what an agent commits


def commits_not_by_agents(git: Git, common_dir: Path, path: str) -> Iterator[tuple[str, int]]:
    """Those of HEAD that changed `path`, newest first, each with the time it was made, in nanoseconds."""
    walk = ("log", "--no-show-signature", "--walk-reflogs", "--all", "--fixed-strings", "--format=%H")
    by_agents = set((git.maybe(*walk, f"--grep-reflog={AGENT_REFLOG}:") or "").split())
    for line in (git.maybe("rev-list", "--timestamp", "HEAD", "--", path) or "").splitlines():
        seconds, commit = line.split()
        if commit not in by_agents:
            # A commit's own date is coarse, and whoever makes it can choose it.
            loose = common_dir / "objects" / commit[:2] / commit[2:]
            yield commit, loose.stat().st_ctime_ns if loose.exists() else int(seconds) * 10**9
