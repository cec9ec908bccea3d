"""The checks that a change from elsewhere passes before it lands."""

import re

from harness.repo.check import check_tree
from harness.repo.entry import Problem
from harness.repo.repository import Repository
from harness.repo.trees import tree_at


def vet(repository: Repository, base_commit: str, head_commit: str) -> list[str]:
    """The errors that `head_commit` brings. One that the harness had before is not held against it."""

    def errors(commit: str) -> dict[tuple[str, str], Problem]:
        problems = check_tree(repository, tree_at(repository, commit))[1]
        return {(p.path, re.sub(r"[\d,]+", "", p.cause)): p for p in problems if p.severity == "error"}

    known = errors(base_commit)
    return [str(problem) for key, problem in errors(head_commit).items() if key not in known]
