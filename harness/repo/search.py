"""Finding the entries that are relevant to some text."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from harness.repo import fulltext
from harness.repo.entry import Compiled, Entry
from harness.repo.repository import Repository

Ranker: TypeAlias = Callable[[Repository, Compiled, str], dict[str, float]]
"""Scores entries for a query, by path. Higher is better; an entry left out is not relevant."""


@dataclass(frozen=True)
class Hit:
    entry: Entry
    score: float  # up to 1, and comparable only within one search


def search(
    repository: Repository,
    compiled: Compiled,
    query: str,
    limit: int | None = 10,
    kinds: Collection[str] | None = None,
    rankers: Sequence[Ranker] = (fulltext.rank,),
) -> list[Hit]:
    """Best first. Each ranker's scores are scaled to its best, and then averaged."""
    scores: dict[str, float] = {}
    for ranker in rankers:
        ranked = ranker(repository, compiled, query)
        scale = max(ranked.values(), default=0) * len(rankers) or 1
        for path, score in ranked.items():
            scores[path] = scores.get(path, 0) + score / scale
    found = [e for e in compiled.entries if e.path in scores and (not kinds or e.kind in kinds)]
    found.sort(key=lambda entry: -scores[entry.path])
    return [Hit(entry, scores[entry.path]) for entry in found[: None if limit is None else max(limit, 0)]]
