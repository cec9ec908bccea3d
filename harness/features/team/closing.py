"""Withdrawing an edit that was proposed, and then rejected here."""

from harness.base.errors import HarnessError
from harness.base.text import one_line
from harness.edits.edit import REJECTED
from harness.entries.repository import Repository
from harness.features.team.branches import edits_in, fetch, refs_under
from harness.features.team.forges.finding import team_forge
from harness.features.team.wording import inert


def close_request(repository: Repository, edit: str, reason: str) -> str:
    """Close the open request of an edit that has been rejected, with the reason as a comment.

    It returns what to tell the person, or "" if there is no such request. The rejection stands either way.
    """
    git = repository.git
    try:
        remote = fetch(repository)
        held = {branch: edits_in(repository, tip) for branch, tip in remote.branches.items()}
        merged = edits_in(repository, remote.base)
        if edit in merged:
            return f"The team has merged {edit}. After `harness sync`, `harness revert {edit}` undoes it."
        if (branch := next((name for name, edits in held.items() if edit in edits), None)) is None:
            return ""
        forge = team_forge(git, remote)
        if (request := next((each for each in forge.requests(branch) if each.state == "open"), None)) is None:
            return ""
        if others := sorted(held[branch].difference(merged, refs_under(git, REJECTED))):
            return f"{request.url} stays open, with {edit} in it, because it also holds {', '.join(others)}."
        # On one line that starts with a word, the reason cannot be a command to the forge.
        forge.close(request.number, f"Withdrawn: {inert(one_line(reason, 1000))}" if reason.strip() else "")
    except HarnessError as error:
        return f"Close the request for {edit} yourself, as that could not be done from here. {error}"
    return f"Closed {request.url}."
