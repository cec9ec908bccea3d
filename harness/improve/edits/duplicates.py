"""Knowing a lesson again: as an entry in much the same words, or as an edit that was made before."""

import functools
import hashlib
import json
from collections.abc import Iterable

from harness.improve.edits.edit import Draft
from harness.repo.entry import Entry
from harness.repo.words import telling, words

_NEAR = 0.6  # of their words in common
_NAMED = 3


def near(body: str, entries: Iterable[Entry]) -> list[Entry]:
    """The entries whose words are most like these. Words cannot tell whether they state the same fact."""
    new = _terms(body)
    shares = [(len(new & (old := _terms(e.body))) / (len(new | old) or 1), e) for e in entries]
    close = sorted((pair for pair in shares if pair[0] >= _NEAR), key=lambda pair: -pair[0])
    return [entry for _, entry in close[:_NAMED]]


def digest_of(draft: Draft) -> str:
    """Equal for two edits with the same effect. A new name or spacing does not make a text new."""
    text = " ".join((draft.body or "").casefold().split())
    named = None if text else [draft.action, draft.name, draft.description]
    effect = [draft.kind, named, text, dict(draft.files), dict(draft.fields)]
    return hashlib.sha256(json.dumps(effect, sort_keys=True, default=str).encode()).hexdigest()


@functools.lru_cache(maxsize=20_000)
def _terms(text: str) -> frozenset[str]:
    found = words(text)
    labels = (word for word in found if len(word) == 1 and word not in "ast")
    return frozenset({*labels, *(word.removesuffix("s") for word in telling(found))})
