"""Knowing a lesson again: as a memory that says the same, or as an edit that was made before."""

import functools
import hashlib
import json
from collections.abc import Iterable

from harness.improve.edits.edit import Draft
from harness.repo.entry import Entry
from harness.repo.words import telling, words

_EXTENDS = 0.7  # of their words in common, when one only adds to the other
_REWORDS = 0.85  # when words were swapped, which more often makes it another fact


def restated(body: str, memories: Iterable[Entry]) -> Entry | None:
    """The memory that `body` says again. Two that differ in a number are different facts."""
    new, best, found = _terms(body), 0.0, None
    for memory in memories:
        old = _terms(memory.body)
        share = len(new & old) / (len(new | old) or 1)
        close = share >= (_EXTENDS if new <= old or old <= new else _REWORDS)
        if close and share > best and not any(char.isdigit() for word in new ^ old for char in word):
            best, found = share, memory
    return found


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
