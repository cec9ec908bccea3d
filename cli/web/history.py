"""The harness's commits for the page, each with the eval that measured it."""

import functools

from harness.base.conversation import Json
from harness.base.text import count, printable
from harness.cli.values import money
from harness.cli.web.lists import Page, Wanted, page_of
from harness.edits.states import history
from harness.entries.repository import Repository
from harness.git.history import Commit, log
from harness.proof.results import results_by_commit
from harness.proof.statistics import Summary


def commits(repository: Repository, wanted: Wanted) -> Page:
    """Newest first."""
    if (head := repository.head()) is None:
        return Page([], 0)
    every, brought = _log(repository, head), dict[str, list[str]]()
    results = results_by_commit(repository, every)
    for edit in history(repository, head).values():
        brought.setdefault(edit.commit, []).append(edit.id)

    def shown(commit: Commit) -> dict[str, Json]:
        return {
            "commit": commit.id,
            "time": commit.committed,
            "author": printable(commit.author),
            "subject": printable(commit.subject),
            "edits": brought.get(commit.id, []),
            "eval": _measured(results[commit.id]) if commit.id in results else None,
        }

    return page_of([c for c in every if wanted.found_in(c.id, c.author, c.subject)], wanted, shown)


@functools.lru_cache(maxsize=1)
def _log(repository: Repository, head: str) -> list[Commit]:
    return log(repository.git, [head], map(str, repository.paths), first_parent=True)


def _measured(summary: Summary) -> Json:
    attempts, total = summary.passed + summary.failed, summary.usage.cost_usd
    cost = total / attempts if attempts and total is not None else None
    counted = sorted(case.name for case in summary.cases if case.passed + case.failed)
    errors = f"{summary.errors:,} of {count(attempts + summary.errors, 'attempt')} ended in an error."
    return {
        "rate": summary.pass_rate,
        "interval": summary.interval,
        "cost": cost,
        "model": summary.model,
        "cases": len(summary.cases),
        # Only figures with the same `basis` can be compared.
        "basis": str(hash((summary.model, *counted))),
        "words": {
            "rate": None if summary.pass_rate is None else f"{summary.pass_rate:.0%}",
            "cost": None if cost is None else money(cost),
            "errors": f"{errors} The rate is of the other {attempts:,}." if summary.errors else None,
        },
    }
