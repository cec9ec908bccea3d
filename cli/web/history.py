"""The commits that changed the harness, each with the latest eval of the tree that it left."""

import functools

from harness.conversation import Json
from harness.improve.edits.history import PLAIN_LOG
from harness.improve.edits.states import all_edits
from harness.improve.evals.results import latest_summaries
from harness.improve.evals.summary import Summary
from harness.repo.repository import Repository
from harness.repo.trees import tree_at
from harness.text import printable

_COMMITS = 100
_tree_of = functools.lru_cache(maxsize=4096)(tree_at)  # A commit's id names one tree for ever.


def commits(repository: Repository) -> list[Json]:
    """Newest first."""
    if (head := repository.head()) is None:
        return []
    layout = ("--first-parent", f"-{_COMMITS}", "-z", "--encoding=UTF-8", "--format=%H%n%cI%n%an%n%s")
    log = repository.git.fields(*PLAIN_LOG, *layout, head, "--", *map(str, repository.paths))
    summaries, edits = latest_summaries(repository), all_edits(repository, head)
    found = []
    for record in log:
        commit, time, author, subject = [*printable(record).split("\n", 3), ""][:4]
        summary = summaries.get(_tree_of(repository, commit)) if summaries else None
        brought = [edit.id for edit in edits if edit.commit == commit]
        about = {"commit": commit, "time": time, "author": author, "subject": subject, "edits": brought}
        found.append({**about, "eval": summary and _measured(summary)})
    return found


def _measured(summary: Summary) -> Json:
    attempts, cost = summary.passed + summary.failed, summary.usage.cost_usd
    return {
        "rate": summary.pass_rate,
        "interval": summary.interval,
        "cost": cost / attempts if attempts and cost is not None else None,
        "model": summary.model,
        "cases": len(summary.cases),
        # Only figures with the same `basis` can be compared.
        "basis": str(hash((summary.model, *sorted(case.name for case in summary.cases)))),
    }
