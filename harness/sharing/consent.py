"""Trust for what comes from elsewhere.

A harness that the user made trusts its own commits, and any harness's trust in skill code is given once.
Neither was given for a stranger's code or servers, so their arrival takes trust back until it is given anew.
"""

from dataclasses import replace

from harness.repo import trust
from harness.repo.compile import compile_tree
from harness.repo.repository import Repository
from harness.repo.trees import tree_at


def new_powers(repository: Repository, base: str, commit: str) -> tuple[list[str], bool]:
    """In words, what `commit` asks for that `base` did not; and whether skill code is part of that."""
    before, after = (compile_tree(repository, tree_at(repository, c), strict=False) for c in (base, commit))
    known, had = {(entry.name, entry.oid) for entry in before.entries}, trust.powers(before)
    code = tuple(entry for entry in after.entries if entry.code and (entry.name, entry.oid) not in known)
    rest = replace(after, entries=tuple(entry for entry in after.entries if not entry.code))
    words = [f"run the code of the skill {entry.name}" for entry in code]
    return words + [power for power in trust.powers(rest) if power not in had], bool(code)


def withdraw(repository: Repository, base: str, commit: str, code: bool) -> None:
    """Call it before the new files are in place."""
    before, after = (compile_tree(repository, tree_at(repository, c), strict=False) for c in (base, commit))
    trust.withhold(repository, before, after, code)
