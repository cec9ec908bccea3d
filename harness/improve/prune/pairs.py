"""Pairs of memories and notes that may say the same, or the opposite."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping

from harness.improve.prune.findings import Stock, key_of
from harness.repo.entry import Entry
from harness.repo.project import normalise
from harness.repo.search import search
from harness.repo.words import telling, words

_ALIKE = 0.4  # the share of their words that two entries have in common
_RAREST = 6  # words of an entry, by which its neighbours are looked up
_CROWD = 30  # of the entries that share a word, no more are looked at
_NEIGHBOURS = 3
_NEWEST = 15  # entries that are also put to `search`, which reads the whole index each time

Pair = tuple[str, str]


def texts_of(stock: Stock, gone: Collection[str]) -> dict[str, Entry]:
    return {
        key: entry
        for key, entry in stock.entries.items()
        if entry.kind in ("memory", "prompt") and not entry.command and key not in gone
    }


def identical(texts: Mapping[str, Entry]) -> Iterator[Pair]:
    """But for spacing. Each is paired with the one before it, and with the first of its text."""
    groups = defaultdict(list)
    for key, entry in texts.items():
        groups[" ".join(entry.body.split())].append(key)
    for keys in (keys for text, keys in groups.items() if text):
        yield from dict.fromkeys(
            p for n in range(1, len(keys)) for p in ((keys[0], keys[n]), (keys[n - 1], keys[n]))
        )


def similar(stock: Stock, texts: Mapping[str, Entry]) -> list[Pair]:
    """The most alike first."""
    terms = {key: frozenset(telling(words(entry.body[:4000]))) for key, entry in texts.items()}
    having = defaultdict(list)
    for key, own in terms.items():
        for term in own:
            having[term].append(key)

    def share(pair: Pair) -> float:
        one, other = terms[pair[0]], terms[pair[1]]
        return len(one & other) / (len(one | other) or 1)

    found: set[Pair] = set()
    for key, own in terms.items():
        rarest = sorted((len(having[term]), term) for term in own if len(having[term]) > 1)[:_RAREST]
        near = Counter(other for _, term in rarest for other in having[term][:_CROWD] if other != key)
        pairs = (_ordered(key, other) for other, _ in near.most_common(_NEIGHBOURS))
        found.update(pair for pair in pairs if share(pair) >= _ALIKE)
    for key in heapq.nlargest(_NEWEST, texts, key=lambda key: stock.changed.get(key, 0)):
        hits = search(stock.repository, stock.compiled, f"{texts[key].description} {texts[key].body}", 2)
        found.update(
            _ordered(key, other) for hit in hits if (other := key_of(hit.entry)) != key and other in texts
        )
    possible = (pair for pair in found if _meet(texts[pair[0]], texts[pair[1]]))
    return sorted(possible, key=lambda pair: (-share(pair), pair))


def stands_in(keeper: Entry, goner: Entry) -> bool:
    """Whether `keeper` is shown wherever, and for as long as, `goner` would be."""
    scopes = ((_repos(keeper), _repos(goner)), (keeper.agents, goner.agents), (keeper.globs, goner.globs))
    wide = all(not kept or (gone and set(gone) <= set(kept)) for kept, gone in scopes)
    return (
        wide and _standing(keeper) >= _standing(goner) and (keeper.expires or "~") >= (goner.expires or "~")
    )


def _standing(entry: Entry) -> bool:
    return entry.kind == "prompt" or entry.pinned


def _repos(entry: Entry) -> tuple[str, ...]:
    return tuple(normalise(repo).casefold() for repo in entry.repos)


def _meet(one: Entry, other: Entry) -> bool:
    """Whether some project has both."""
    names = [{repo.rpartition("/")[2] for repo in _repos(entry)} for entry in (one, other)]
    return not all(names) or bool(names[0] & names[1])


def _ordered(one: str, other: str) -> Pair:
    return min(one, other), max(one, other)
