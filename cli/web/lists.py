"""Searching and paging, which every list of the page does alike."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, TypeVar

import msgspec

from harness.base.conversation import Json

Item = TypeVar("Item")
Position = Annotated[int, msgspec.Meta(ge=0, le=2**53)]


@dataclass(frozen=True)
class Wanted:
    q: str = ""
    state: str = ""
    kind: str = ""
    start: Position = 0
    end: int = sys.maxsize

    def found_in(self, *texts: str | None) -> bool:
        """Each word of the query is in one of the texts."""
        whole = " ".join(filter(None, texts)).casefold()
        return all(word in whole for word in self.q.casefold().split())


@dataclass(frozen=True)
class Page:
    items: list[Json]
    total: int


def page_of(items: Sequence[Item], wanted: Wanted, shown: Callable[[Item], dict[str, Json]]) -> Page:
    """Only the items on the page are looked into. Each says its `place` in the whole."""
    some = enumerate(items[wanted.start : max(wanted.end, 0)], wanted.start)
    return Page([{**shown(item), "place": place} for place, item in some], len(items))
