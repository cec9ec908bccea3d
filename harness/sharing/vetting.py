"""The checks that a change from elsewhere passes before it lands."""

import asyncio
import os
import re

from harness.repo.check import check_tree
from harness.repo.entry import Problem
from harness.repo.repository import Repository
from harness.repo.trees import tree_at


def vet(repository: Repository, base_commit: str, head_commit: str, gated: bool = False) -> list[str]:
    """The errors that `head_commit` brings. One that the harness had before is not held against it.

    With `gated`, sound files must also pass the gate's static and replay levels.
    """

    def errors(commit: str) -> dict[tuple[str, str], Problem]:
        problems = check_tree(repository, tree_at(repository, commit))[1]
        return {(p.path, re.sub(r"[\d,]+", "", p.cause)): p for p in problems if p.severity == "error"}

    known = errors(base_commit)
    found = [str(problem) for key, problem in errors(head_commit).items() if key not in known]
    return found or (_gate_errors(repository, base_commit, head_commit) if gated else [])


def _gate_errors(repository: Repository, base: str, head: str) -> list[str]:
    from harness.improve.gate.bases import Base
    from harness.improve.gate.change import Change
    from harness.improve.gate.gating import static_level
    from harness.improve.gate.provenance import provenance
    from harness.improve.gate.replays import replay_level
    from harness.runtime.request import RunRequest

    change = Change(repository, Base(base, base, "HEAD"), head)
    request = RunRequest(str(repository.folder), str(repository.folder), dict(os.environ))
    static = asyncio.run(static_level(change, provenance(change), request))
    return [str(error) for error in static.errors or replay_level(change, request).errors]
