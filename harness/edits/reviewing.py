"""What a reviewer needs of one edit. It is all read from Git, and none of the harness's code runs."""

from dataclasses import dataclass

from harness.base.errors import HarnessError
from harness.edits.decisions import own_commits
from harness.edits.edit import Edit, evidence_path
from harness.edits.evidence import read_evidence, verify_evidence
from harness.entries.repository import Repository
from harness.git.history import patch_text
from harness.trajectory.event import Event


@dataclass(frozen=True)
class Review:
    diff: str
    events: tuple[Event, ...]
    problems: list[str]


def review_of(repository: Repository, edit: Edit) -> Review:
    """A pending edit's diff is what accepting it would apply, whatever its evidence claims."""
    git, evidence = repository.git, repository.prefix + evidence_path(edit.id)
    data = git.blobs([edit.evidence])[0] or b""
    problems = verify_evidence(data, edit.id)
    try:
        read = read_evidence(data)
        diff, events = read.header.patch, read.events
    except HarnessError:  # `problems` names the cause
        diff, events = "", ()
    if edit.state == "pending":
        own = own_commits(repository, edit)
        paths = [path for path in own.paths if path != evidence]
        diff = patch_text(git, own.base, edit.commit, paths) if paths else ""
        stated = {repository.prefix + path for path in edit.changes}
        problems += [
            f"It also changes {path}, which its evidence does not name."
            for path in paths
            if path not in stated
        ]
    return Review(diff, events, problems)
