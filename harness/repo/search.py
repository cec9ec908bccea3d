"""Finding the entries that are relevant to some text."""

from collections.abc import Collection
from dataclasses import dataclass

from harness.repo import fulltext, meaning
from harness.repo.entry import Compiled, Entry
from harness.repo.repository import Repository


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
) -> list[Hit]:
    """Best first: by shared words and, with the `semantic` extra, by meaning."""
    ranked = fulltext.rank(repository, compiled, query)
    best = max(ranked.values(), default=0) or 1
    scores = {path: score / best for path, score in ranked.items()}
    if meaning.available(compiled.config.prompt.semantic):
        scores = meaning.rank(repository, compiled, query, scores)
    found = [e for e in compiled.entries if e.path in scores and (not kinds or e.kind in kinds)]
    found.sort(key=lambda entry: -scores[entry.path])
    return [Hit(entry, scores[entry.path]) for entry in found[: None if limit is None else max(limit, 0)]]
