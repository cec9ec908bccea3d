"""The `adopt` setting: what happens to an edit once it is made, and when a person accepts it."""

import asyncio
from dataclasses import dataclass
from typing import Protocol

from harness.base.settings import Config
from harness.edits.decisions import Reword, accept
from harness.edits.edit import Edit, Refused
from harness.edits.moving import finish_promotions
from harness.entries.repository import Repository

FOR_A_PERSON = {
    "code": "it holds code",
    "sandbox": "it widens an agent's sandbox",
    "mcp": "it gives an agent an MCP server",
}


@dataclass(frozen=True)
class Decision:
    edit: Edit
    note: str = ""  # why it is still pending, and what to do


class Gate(Protocol):
    """What adoption needs of the gate, which is built on edits and so cannot be imported here."""

    def sound(self, edit: Edit) -> bool:
        """Whether the edit passes the static checks. It blocks."""

    def submit(self, edit: Edit) -> str:
        """Queue the edit for the live gate, and say what will happen to it."""


async def when_made(
    repository: Repository, config: Config, edit: Edit, gate: Gate | None, *, traced: bool
) -> Decision:
    """For an edit that has passed the rules. `traced` says that it is in the person's own words."""
    if (need := edit.header.needs_person) and need != "code":
        return Decision(edit, f"Only a person can adopt it: {FOR_A_PERSON.get(need, need)}.")
    match config.adopt.get(edit.header.kind):
        case "auto" if gate:
            return await asyncio.to_thread(_automatically, repository, config, edit, gate, traced)
        case "gated" if gate:
            return Decision(edit, gate.submit(edit))
        case "pr":
            return _only_by_request(edit)
    return Decision(edit, "It waits for a person's review.")


def when_accepted(
    repository: Repository, config: Config, edit: Edit, reword: Reword | None = None, by: str = ""
) -> Decision:
    if config.adopt.get(edit.header.kind) == "pr":
        return _only_by_request(edit)
    adopted = accept(repository, edit, sign=config.sign, reword=reword, by=by)
    finish_promotions(repository)
    return Decision(adopted)


def _automatically(repository: Repository, config: Config, edit: Edit, gate: Gate, traced: bool) -> Decision:
    if edit.header.needs_person:
        return Decision(edit, "It waits for a person's review: code is never adopted automatically.")
    if not traced:
        return Decision(edit, "It waits for a person's review: it is not in the person's own words.")
    if not gate.sound(edit):
        return Decision(edit, f"It waits for a person's review: it fails `harness gate {edit.id}`.")
    try:
        return Decision(accept(repository, edit, sign=config.sign))
    except Refused as error:
        return Decision(edit, str(error))


def _only_by_request(edit: Edit) -> Decision:
    return Decision(
        edit, f"This harness adopts a {edit.header.kind} only by pull request: `harness propose {edit.id}`."
    )
