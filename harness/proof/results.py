"""Which commit each recorded eval measured."""

import functools
from collections.abc import Sequence
from datetime import datetime

from harness.entries.repository import Repository
from harness.git.history import Commit
from harness.git.objects import object_ids
from harness.proof.statistics import Summary
from harness.proof.suite import read

_State = tuple[str | None, ...]  # the object id of each path of the harness, and of its cases


def results_by_commit(repository: Repository, commits: Sequence[Commit]) -> dict[str, Summary]:
    """The latest result of each commit that has one. `commits` are those of the harness, newest first.

    A result belongs to the commit that brought in the harness and the cases that it was made with. A later
    look at only some of the same cases does not replace the summary of them all.
    """
    if not (summaries := read(repository, Summary)):
        return {}
    states = _states(repository, tuple(commit.id for commit in commits))
    latest: dict[str, Summary] = {}
    for summary in summaries:
        if commit := _measured(repository, summary, commits, states):
            earlier = latest.get(commit)
            if not (earlier and _names(summary) < _names(earlier)):
                latest[commit] = summary
    return latest


def _measured(
    repository: Repository, summary: Summary, commits: Sequence[Commit], states: dict[str, _State]
) -> str | None:
    if summary.commit in states:
        return summary.commit
    made = datetime.fromisoformat(summary.time)
    if summary.commit:  # HEAD was a commit to other files of the repository.
        state = _states(repository, (summary.commit,))[summary.commit]
        same = [commit for commit in commits if states[commit.id] == state]
        before = [commit for commit in same if datetime.fromisoformat(commit.committed) <= made]
        return next((commit.id for commit in (*before, *same[::-1])), None)
    # It was measured first, and counts only if the very next commit is of that harness.
    after = [commit for commit in commits if datetime.fromisoformat(commit.committed) >= made]
    return next(
        (c.id for c in after[-1:] if states[c.id][:-1] == _tree_state(repository, summary.tree)), None
    )


def _names(summary: Summary) -> set[str]:
    return {case.name for case in summary.cases}


@functools.lru_cache(maxsize=1024)  # What an id names never changes.
def _states(repository: Repository, commits: tuple[str, ...]) -> dict[str, _State]:
    judged = [*repository.tree_paths, f"{repository.prefix}evals"]  # the cases come last
    names = [f"{commit}:{path}" for commit in commits for path in judged]
    said = iter(object_ids(repository.git, names))
    return {commit: tuple(next(said) for _ in judged) for commit in commits}


@functools.lru_cache(maxsize=1024)
def _tree_state(repository: Repository, tree: str) -> _State:
    return tuple(
        object_ids(repository.git, [f"{tree}:{path}" for path in (*repository.own, *repository.beside)])
    )
