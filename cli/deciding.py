"""What the commands, the chat and the page all do when a person rejects or reverts an edit."""

from collections.abc import Sequence
from pathlib import Path

from harness.cli.edits import config_of
from harness.edits import decisions
from harness.edits.edit import Edit
from harness.edits.requests import PROPOSED, unshared
from harness.entries.repository import Repository, layer_named


def reject(
    repository: Repository, edits: Sequence[Edit], reason: str, workspace: Path
) -> tuple[list[Edit], list[str]]:
    """Gives those edits with any that build on them, and what became of their requests."""
    for edit in edits:
        decisions.require_pending(edit)  # before any is rejected
    rejected: dict[str, Edit] = {}
    for edit in edits:
        if edit.id not in rejected:
            layer = layer_named(repository, edit.layer)
            rejected |= {each.id: each for each in decisions.reject(layer, edit, reason, workspace=workspace)}
    # Only now, since a request stays open while it holds an edit that is not rejected.
    said = (_close(layer_named(repository, edit.layer), edit, reason) for edit in rejected.values())
    return list(rejected.values()), list(dict.fromkeys(filter(None, said)))


def _close(repository: Repository, edit: Edit, reason: str) -> str:
    if not repository.git.resolve(PROPOSED + edit.id):
        return ""
    from harness.features.team.closing import close_request

    return close_request(repository, edit.id, reason)


def revert(repository: Repository, edit: Edit, reason: str, workspace: Path) -> tuple[Edit, str]:
    """Gives the edit as it is now, and what to do if the team still has it."""
    layer = layer_named(repository, edit.layer)
    edit = decisions.revert(layer, edit, reason, sign=config_of(layer).sign, workspace=workspace)
    return edit, unshared(layer, edit)
