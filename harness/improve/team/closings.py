"""Keeping anyone's closed request as a rejection, so that no refiner here proposes it again."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from harness.git.commits import NO_HOOKS, write_commit
from harness.improve.edits.decisions import reject
from harness.improve.edits.edit import BRANCHES, REJECTED, Edit, Refused
from harness.improve.edits.history import ID
from harness.improve.edits.making import Objection
from harness.improve.edits.states import REJECTED_BY, all_edits
from harness.improve.team.branches import PROPOSED
from harness.improve.team.forge import Forge, NoForge
from harness.improve.team.remote import Remote, edits_in, fetch_request, refs_under
from harness.repo.repository import Repository

_REQUEST = "pull request #"
_DELETED = Objection("the team", "Its request's branch was deleted without a merge.")


@dataclass(frozen=True)
class Closings:
    rejected: list[str] = field(default_factory=list)
    reopened: list[str] = field(default_factory=list)
    postponed: list[str] = field(default_factory=list)  # until the next sync
    notes: list[str] = field(default_factory=list)


def record_closings(repository: Repository, remote: Remote, settled: Mapping[str, Edit]) -> Closings:
    """`settled` is what the default branch has or had. With no forge to ask, a deleted branch is a no."""
    git, found = repository.git, Closings()
    seen = refs_under(git, remote.seen)
    gone = {edit: tip for edit, tip in seen.items() if f"refine/{edit}" not in remote.branches}
    try:
        _ask_forge(repository, remote, settled, seen, found)
    except NoForge as error:
        found.notes.append(f"{error} So a closed request is noticed only when its branch is deleted.")
        alive = _held(repository, remote.branches.values())
        _reopen(repository, alive, (_DELETED.by,), found)
        for tip in gone.values():
            undecided = edits_in(repository, tip).difference(settled, alive, _rejecters(repository))
            _record(repository, tip, undecided, _DELETED, found)
    spent = "".join(f"delete {remote.seen}{edit}\n" for edit in gone if edit not in found.postponed)
    git(*NO_HOOKS, "update-ref", "--stdin", stdin=spent.encode())
    return found


def _ask_forge(
    repository: Repository, remote: Remote, settled: Iterable[str], seen: Mapping[str, str], found: Closings
) -> None:
    forge = Forge.of(repository, remote)
    requests = sorted(forge.requests(), key=lambda request: -request.number)
    open_ = {request.head_ref_name for request in requests if request.state == "OPEN"}
    alive = _held(repository, (tip for branch, tip in remote.branches.items() if branch in open_))
    _reopen(repository, alive, (_DELETED.by, _REQUEST), found)
    explained = (edit for edit, by in _rejecters(repository).items() if by != _DELETED.by)
    decided = {*settled, *alive, *explained}
    for request in requests:
        first, by = request.head_ref_name.removeprefix("refine/"), f"{_REQUEST}{request.number}"
        if request.state != "CLOSED" or not ID.fullmatch(first) or first in decided:
            continue
        if (tip := fetch_request(repository, remote, request.number) or seen.get(first)) is None:
            found.notes.append(f"The commits of {by} could not be fetched, so it is not recorded yet.")
        elif edits := edits_in(repository, tip) - decided:
            reason = forge.reason(request) or "It was closed with no comment."
            _record(repository, tip, edits, Objection(by, reason), found)
            decided |= edits


def _record(repository: Repository, tip: str, edits: set[str], why: Objection, found: Closings) -> None:
    git = repository.git
    for edit in sorted(edits):
        own = next((e for e in all_edits(repository) if (e.id, e.state) == (edit, "pending")), None)
        if own is None:
            kept = git.resolve(f"{REJECTED}{edit}^") or tip  # a better reason for the same commit
            git(*NO_HOOKS, "update-ref", REJECTED + edit, write_commit(git, kept, {}, why.message))
            found.rejected.append(edit)
            continue
        try:
            found.rejected.extend(each.id for each in reject(repository, own, why.reason, why.by))
        except Refused as error:
            found.notes.append(f"Its request was closed, but {error}")
            found.postponed.extend(edits)


def _reopen(repository: Repository, alive: set[str], undoable: tuple[str, ...], found: Closings) -> None:
    """A rejection that the person made here stands, whatever becomes of the request."""
    git = repository.git
    for edit, by in _rejecters(repository).items():
        if edit in alive and by.startswith(undoable):
            updates = f"delete {REJECTED}{edit}\n"
            if git.resolve(PROPOSED + edit) and not git.resolve(BRANCHES + edit):
                ours = git("rev-parse", f"{REJECTED}{edit}^")
                updates += f"create {BRANCHES}{edit} {ours}\n"
            git(*NO_HOOKS, "update-ref", "--stdin", stdin=updates.encode())
            found.reopened.append(edit)


def _held(repository: Repository, tips: Iterable[str]) -> set[str]:
    return {edit for tip in tips for edit in edits_in(repository, tip)}


def _rejecters(repository: Repository) -> dict[str, str]:
    rows = repository.git("for-each-ref", "--format=%(refname:lstrip=3) %(subject)", REJECTED).splitlines()
    return {edit: by.removeprefix(REJECTED_BY) for edit, _, by in (row.partition(" ") for row in rows)}
