"""The `adopt` policies: what happens to an edit once it is made, and when a person accepts it."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from harness.base.settings import Adoption, Config
from harness.edits.decisions import Reword, accept
from harness.edits.edit import Edit, Refused
from harness.entries.repository import Repository

if TYPE_CHECKING:
    from harness.runtime.run import Run

FOR_A_PERSON = {
    "code": "it holds code",
    "sandbox": "it widens an agent's sandbox",
    "mcp": "it gives an agent an MCP server",
}


@dataclass(frozen=True)
class Candidate:
    repository: Repository
    config: Config
    edit: Edit
    run: "Run | None" = None  # that made it; the edit has then passed the rules
    reword: Reword | None = None
    traced: bool = False  # to the person's words, and to nothing else that the run read


@dataclass(frozen=True)
class Outcome:
    edit: Edit
    note: str = ""  # why it is still pending, and what to do


@dataclass(frozen=True)
class Way:
    when_made: Callable[[Candidate], Awaitable[Outcome]]
    when_accepted: Callable[[Candidate], Outcome]


async def when_made(candidate: Candidate) -> Outcome:
    if (need := candidate.edit.header.needs_person) and need != "code":
        return Outcome(candidate.edit, f"Only a person can adopt it: {FOR_A_PERSON.get(need, need)}.")
    return await _way(candidate).when_made(candidate)


def when_accepted(candidate: Candidate) -> Outcome:
    return _way(candidate).when_accepted(candidate)


def _way(candidate: Candidate) -> Way:
    return WAYS[candidate.config.adopt.get(candidate.edit.header.kind, "review")]


def _adopt(candidate: Candidate) -> Outcome:
    return Outcome(
        accept(candidate.repository, candidate.edit, sign=candidate.config.sign, reword=candidate.reword)
    )


async def _review(candidate: Candidate) -> Outcome:
    return Outcome(candidate.edit, "It waits for a person's review.")


async def _auto(candidate: Candidate) -> Outcome:
    if candidate.edit.header.needs_person:
        return Outcome(candidate.edit, "It waits for a person's review: code is never adopted automatically.")
    if not candidate.traced:
        return Outcome(candidate.edit, "It waits for a person's review: it is not in the person's own words.")
    if candidate.config.rules and candidate.run is None:
        return Outcome(
            candidate.edit, "It waits for a person's review: no judge has read it against the rules."
        )
    from harness.proof.gate.static import sound

    if not await asyncio.to_thread(sound, candidate.repository, edit := candidate.edit):
        return Outcome(edit, f"It waits for a person's review: it fails `harness gate {edit.id}`.")
    try:
        return await asyncio.to_thread(_adopt, candidate)
    except Refused as error:
        return Outcome(candidate.edit, str(error))


async def _gated(candidate: Candidate) -> Outcome:
    from harness.proof.gate.adopting import submit

    return Outcome(candidate.edit, submit(candidate.repository, candidate.edit, candidate.run))


def _by_request(candidate: Candidate) -> Outcome:
    edit = candidate.edit
    return Outcome(
        edit, f"This harness adopts a {edit.header.kind} only by pull request: `harness propose {edit.id}`."
    )


async def _await_request(candidate: Candidate) -> Outcome:
    return _by_request(candidate)


WAYS: dict[Adoption, Way] = {
    "review": Way(_review, _adopt),
    "auto": Way(_auto, _adopt),
    "gated": Way(_gated, _adopt),
    "pr": Way(_await_request, _by_request),
}
