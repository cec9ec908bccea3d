"""The edits that their author's runs use while a pull request decides them."""

from dataclasses import dataclass

from harness.improve.edits.edit import Blob, Refused
from harness.improve.edits.merging import between
from harness.improve.edits.states import pending_edits
from harness.improve.team.branches import PROPOSED, put
from harness.improve.team.remote import refs_under
from harness.repo.repository import Repository
from harness.settings import Config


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
            changes = between(git, before, tip, [repository.prefix + path for path in edit.changes])
            found.append(
                Awaited(edit.id, {p.removeprefix(repository.prefix): c.after for p, c in changes.items()})
            )
    return found
