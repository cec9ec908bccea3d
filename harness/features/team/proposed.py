"""`adopt: pr`: an edit's author uses it from when it is proposed until it is merged or closed."""

import asyncio
from dataclasses import dataclass

from harness.base.settings import Config
from harness.edits.edit import Blob, Refused
from harness.edits.patches import between
from harness.edits.requests import PROPOSED
from harness.edits.states import pending_edits
from harness.entries.repository import Repository
from harness.features.team.branches import put, refs_under
from harness.runtime.policy import Policy
from harness.runtime.run import Run
from harness.runtime.setup import Setup
from harness.runtime.view import View


@dataclass(frozen=True)
class Awaited:
    edit: str
    changes: dict[str, Blob | None]  # as a run's view takes them
    obstacle: str = ""  # why it cannot be used


def awaited(repository: Repository, config: Config) -> list[Awaited]:
    """Each is merged with HEAD, so that it does not hide what the team has since done to its entry."""
    git, found = repository.git, list[Awaited]()
    if not (sent := refs_under(git, PROPOSED)) or (tip := repository.head()) is None:
        return found
    for edit in pending_edits(repository):
        if edit.id in sent and config.adopt.get(edit.header.kind) == "pr":
            try:
                before, tip = tip, put(repository, tip, edit)
            except Refused as error:
                found.append(Awaited(edit.id, {}, str(error)))
                continue
            changes = between(git, before, tip, [repository.outer(path) for path in edit.changes])
            found.append(Awaited(edit.id, {repository.inner(p): c.after for p, c in changes.items()}))
    return found


class Proposed(Policy):
    def __init__(self, run: Run, setup: Setup, view: View) -> None:
        self.run, self._setup, self._view = run, setup, view

    async def opened(self) -> None:
        for layer, part in self._setup.parts.items():
            if "pr" in part.config.adopt.values():
                await self._use(layer, part.config)

    async def _use(self, layer: Repository, config: Config) -> None:
        run = self.run
        for each in await asyncio.to_thread(awaited, layer, config):
            if each.obstacle:
                run.remark(f"{each.edit} is proposed, and not in use: {each.obstacle}.", warning=True)
            else:
                await self._view.apply(layer, each.edit, each.changes)
                run.remark(f"Using {each.edit} until `harness sync` finds its request merged or closed.")
