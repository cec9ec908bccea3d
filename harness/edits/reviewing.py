"""What a reviewer needs of one edit. It is all read from Git, and none of the harness's code runs."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from harness.base.errors import HarnessError
from harness.edits.decisions import own_commits
from harness.edits.edit import EVIDENCE, Edit, Refused, evidence_path
from harness.edits.evidence import read_evidence, read_header, verify_evidence
from harness.edits.patches import Conflict, between, merged, patch_of
from harness.edits.states import pending_edits
from harness.entries.repository import Repository
from harness.git.commits import write_commit
from harness.git.history import differences, is_ancestor, log, patch_text
from harness.git.objects import FILE, listed
from harness.trajectory.event import Event


@dataclass(frozen=True)
class Landing:
    """What accepting a pending edit would commit. It is on no branch, and the same until `onto` moves."""

    parent: str  # `onto`, with the pending edits that this one builds on
    commit: str


def landing(repository: Repository, edit: Edit, onto: str = "HEAD") -> Landing:
    """Raises `Conflict`, with words for a reviewer, if the edit no longer applies."""
    git, own = repository.git, own_commits(repository, edit)
    if not (parent := git.commit_of(onto)):
        raise Refused(f"{onto} is not a commit of {repository.top}, so {edit.id} has nowhere to land.")
    if edit.header.follows:
        for under in pending_edits(repository):
            if under.id == edit.header.follows and is_ancestor(git, under.commit, own.base):
                parent = landing(repository, under, onto).commit
    if own.base == parent:
        return Landing(parent, edit.commit)
    try:
        files = merged(git, parent, between(git, own.base, edit.commit, own.paths))
    except Conflict as error:
        raise Conflict(
            f"{edit.id} no longer applies: {error}. Rebase {edit.branch}, or reject it."
        ) from error
    return Landing(parent, write_commit(git, parent, files, own.message, committer=own.author))


def conflicts(repository: Repository, edits: Iterable[Edit]) -> dict[str, str]:
    """By id, why each pending edit that no longer applies does not. It is quick enough for a list."""
    pending, prefix, found = [edit for edit in edits if edit.state == "pending"], repository.prefix, {}
    if not pending or not (head := repository.head()):
        return {}
    now = listed(repository.git, head, [*repository.entry_paths, f"{prefix}evals"])
    for edit in pending:
        moved = any(
            now.get(repository.outer(path)) != change.before for path, change in edit.header.files.items()
        )
        if moved or edit.amended or edit.header.follows:
            try:
                landing(repository, edit, head)
            except Conflict as error:
                found[edit.id] = str(error)
            except Refused:  # A shallow clone cannot tell, and `review_of` says so.
                continue
    return found


@dataclass(frozen=True)
class Review:
    diff: str
    events: tuple[Event, ...]
    problems: list[str]
    applies: bool = True  # if not, the diff is as it was written, and the first problem says why


def review_of(repository: Repository, edit: Edit) -> Review:
    """A pending edit's diff is what accepting it would apply now, whatever its evidence claims."""
    git, evidence = repository.git, repository.prefix + evidence_path(edit.id)
    data = git.blobs([edit.evidence])[0] or b""
    problems = verify_evidence(data, edit.id)
    try:
        read = read_evidence(data)
        diff, events = read.header.patch, read.events
    except HarnessError:  # `problems` names the cause
        diff, events = "", ()
    applies = True
    if edit.state == "pending":
        own = own_commits(repository, edit)
        try:
            lands = landing(repository, edit, repository.head() or own.base)
        except Conflict as error:
            lands, applies = Landing(own.base, edit.commit), False
            problems.insert(0, str(error))
        paths = [path for path in own.paths if path != evidence]
        diff = patch_text(git, lands.parent, lands.commit, paths) if paths else ""
        stated = {repository.outer(path) for path in edit.changes}
        problems += [
            f"It also changes {path}, which its evidence does not name."
            for path in paths
            if path not in stated
        ]
    elif not edit.damaged:
        diff = _as_decided(repository, edit) or diff
    return Review(diff, events, problems, applies)


def _as_decided(repository: Repository, edit: Edit) -> str | None:
    """The whole diff, in the words that were adopted or rejected. The evidence has its first words, cut."""
    git, folder = repository.git, repository.prefix + EVIDENCE
    evidence, paths = folder + f"{edit.id}.jsonl", [repository.outer(path) for path in edit.changes]
    rejected = edit.state == "rejected"
    first = log(git, [edit.commit if rejected else "HEAD"], [evidence], only="A", first_parent=True, limit=1)
    if not (paths and first and first[0].parents):
        return None
    span = first[0].parents[0], edit.commit if rejected else first[0].id
    others = [
        each.after[1]
        for path, each in differences(git, *span, [folder]).items()
        if path != evidence and each.after
    ]
    with suppress(HarnessError):  # Damaged evidence does not say which files are that edit's.
        if not any(read_header(data or b"").files.keys() & edit.changes for data in git.blobs(others)):
            return patch_text(git, *span, paths)
    return _as_made(repository, edit)


def _as_made(repository: Repository, edit: Edit) -> str | None:
    """For an edit that shares its commit with another of the same files, if this clone has its blobs."""
    diff = ""
    for path, change in edit.header.files.items():
        sides = [side and repository.git.blobs([side[1]])[0] for side in (change.before, change.after)]
        if sides.count(None) != (change.before, change.after).count(None):
            return None
        mode = (change.after or change.before or (FILE,))[0]
        diff += patch_of(repository.outer(path), mode, *sides)
    return diff
