"""Duplicates and contradictions. Only the very same text is called a duplicate without a judge."""

import asyncio
import hashlib
import heapq
import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import msgspec

from harness.base.errors import HarnessError
from harness.base.files import write_whole
from harness.base.redaction import Redactor
from harness.base.text import count, instructions, one_line
from harness.edits.judge import Judge, Question, Ruling, TooLong
from harness.entries.entry import Entry
from harness.entries.project import normalise
from harness.entries.repository import cache_folder
from harness.entries.search import search
from harness.entries.words import telling, words
from harness.features.prune.findings import Inventory, Removal, key_of

_ALIKE = 0.4  # the share of their words that two entries have in common
_RAREST = 6  # words of an entry, by which its neighbours are looked up
_CROWD = 30  # of the entries that share a word, no more are looked at
_NEIGHBOURS = 3
_NEWEST = 15  # entries that are also put to `search`, which reads the whole index each time
Pair = tuple[str, str]
MOST_PAIRS = 40  # that one command asks about; verdicts are cached, so the next goes on from there
_RELATIONS = ["same", "first_covers", "second_covers", "contradict", "distinct"]


def texts_of(inventory: Inventory, gone: Collection[str]) -> dict[str, Entry]:
    return {
        key: entry
        for key, entry in inventory.entries.items()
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


def similar(inventory: Inventory, texts: Mapping[str, Entry]) -> list[Pair]:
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
    for key in heapq.nlargest(_NEWEST, texts, key=lambda key: inventory.changed.get(key, 0)):
        hits = search(
            inventory.repository, inventory.compiled, f"{texts[key].description} {texts[key].body}", 2
        )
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


class Overlaps:
    def __init__(self, inventory: Inventory, gone: Collection[str], redactor: Redactor) -> None:
        self._inventory, self._redactor, self._gone = inventory, redactor, set(gone)
        self._keepers: set[str] = set()  # another entry goes on the strength of each, so it stays
        self._cache = cache_folder(inventory.repository, "prune")
        self.findings: list[Removal] = []

    def find_identical(self) -> None:
        for pair in identical(texts_of(self._inventory, self._gone)):
            self._settle(pair, "same", "Their texts are the same.", None)

    async def find_similar(self, judge: Judge | None) -> str:
        """What was left unread, in a sentence."""
        texts, asked, unread = texts_of(self._inventory, self._gone), 0, 0
        found = await asyncio.to_thread(similar, self._inventory, texts)
        if not found:
            return ""
        if judge is None:
            return (
                f"There is no judge model, so only identical texts were found. "
                f"{count(len(found), 'pair')} of similar entries went unread, "
                f"such as {' and '.join(found[0])}. Set `roles.judge`, or give --model."
            )
        why = f"one command reads {MOST_PAIRS}; run it again"
        for pair in (pair for pair in found if self._gone.isdisjoint(pair)):
            ruling = self._remembered(judge, pair)
            if ruling is None and asked < MOST_PAIRS:
                asked += 1
                try:
                    ruling = await self._ask(judge, pair)
                except HarnessError as error:
                    asked, why = MOST_PAIRS, str(error).rstrip(".")
            if ruling:
                self._settle(pair, str(ruling.verdict), one_line(ruling.reason, 400), judge.name)
            unread += ruling is None
        return f"{count(unread, 'pair')} of similar entries went unread: {why}." if unread else ""

    def _settle(self, pair: Pair, relation: str, said: str, model: str | None) -> None:
        inventory = self._inventory
        if relation == "distinct" or not self._gone.isdisjoint(pair) or frozenset(pair) in inventory.decided:
            return
        older, newer = sorted(pair, key=lambda key: inventory.changed.get(key, float("inf")))
        dated = inventory.changed.get(older) != inventory.changed.get(newer)
        choices = {
            "same": [(newer, older), (older, newer)],
            "first_covers": [(pair[1], pair[0])],
            "second_covers": [pair],
            "contradict": [(older, newer)] if dated else [],
        }[relation]
        for goner, keeper in choices:
            free = goner not in inventory.protected and goner not in self._keepers
            if free and stands_in(inventory.entries[keeper], inventory.entries[goner]):
                self._gone.add(goner)
                self._keepers.add(keeper)
                self.findings.append(
                    Removal(
                        goner,
                        "contradiction",
                        f"The newer {keeper} contradicts it. {said}",
                        keeper,
                        model=model,
                    )
                    if relation == "contradict"
                    else Removal(
                        goner, "duplicate", f"{keeper} says all that it does. {said}", keeper, model=model
                    )
                )
                return
        if relation == "contradict":
            reason, held = f"It contradicts {newer}. {said}", "A person must decide which holds, and where."
            self.findings.append(Removal(older, "contradiction", reason, newer, held, model=model))

    def _cached_at(self, judge: Judge, pair: Pair) -> Path:
        versions = [self._inventory.entries[key].oid for key in pair]
        return self._cache / hashlib.sha256(json.dumps([2, judge.name, versions]).encode()).hexdigest()

    def _remembered(self, judge: Judge, pair: Pair) -> Ruling | None:
        with suppress(FileNotFoundError, ValueError, msgspec.MsgspecError):  # The pair is asked about again.
            ruling = msgspec.json.decode(self._cached_at(judge, pair).read_bytes(), type=Ruling)
            return ruling if ruling.verdict in _RELATIONS else None
        return None

    async def _ask(self, judge: Judge, pair: Pair) -> Ruling:
        entries = (self._inventory.entries[key] for key in pair)
        first, second = ({"description": entry.description, "text": entry.body} for entry in entries)
        material = self._redactor.json({"first": first, "second": second})
        try:
            ruling = await judge.ask(
                Question(instructions("prune"), material, "relation", _RELATIONS), tries=1
            )
        except TooLong:  # A judge that cannot read both whole must delete nothing.
            return Ruling("distinct", "")
        write_whole(self._cached_at(judge, pair), json.dumps(asdict(ruling)).encode())
        return ruling
