"""Bringing in what the team has decided: its merged edits, and its closed requests."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from harness.base.text import count, one_line
from harness.edits.decisions import reject
from harness.edits.edit import BRANCHES, REJECTED, REJECTED_BY, Edit, Objection, Refused
from harness.edits.requests import PROPOSED
from harness.edits.states import ID, all_edits, history
from harness.entries.repository import Repository
from harness.features.team.branches import BUILT, Remote, edits_in, fetch, fetch_request, refs_under
from harness.features.team.counts import exchange
from harness.features.team.forges.finding import team_forge
from harness.features.team.forges.interface import Comment, NoForge
from harness.git.commits import write_commit
from harness.git.history import changed_by, commit_ids, differences, is_ancestor, merge_base
from harness.git.landing import NotLanded, checkout
from harness.git.refs import RefUpdate, checked_out_in, current_branch, list_refs, update_refs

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
    update_refs(git, *(RefUpdate(remote.seen + edit, None) for edit in gone if edit not in found.postponed))
    return found


def _ask_forge(
    repository: Repository, remote: Remote, settled: Iterable[str], seen: Mapping[str, str], found: Closings
) -> None:
    forge = team_forge(repository.git, remote)
    requests = sorted(forge.requests(), key=lambda request: -request.number)
    open_ = {request.branch: request.number for request in requests if request.state == "open"}
    rejected, tips = {f"refine/{edit}" for edit in _rejecters(repository)}, dict(remote.branches)
    for branch in (
        open_.keys() & rejected
    ) - tips.keys():  # With a fork, the team's branches are not fetched.
        tips[branch] = fetch_request(repository, remote, open_[branch]) or ""
    alive = _held(repository, (tip for branch, tip in tips.items() if tip and branch in open_))
    _reopen(repository, alive, (_DELETED.by, _REQUEST), found)
    explained = (edit for edit, by in _rejecters(repository).items() if by != _DELETED.by)
    decided = {*settled, *alive, *explained}
    for request in requests:
        first, by = request.branch.removeprefix("refine/"), f"{_REQUEST}{request.number}"
        if request.state != "closed" or not ID.fullmatch(first) or first in decided:
            continue
        if (tip := fetch_request(repository, remote, request.number) or seen.get(first)) is None:
            found.notes.append(f"The commits of {by} could not be fetched, so it is not recorded yet.")
        elif edits := edits_in(repository, tip) - decided:
            reason = _last_words(forge.comments(request.number)) or "It was closed with no comment."
            _record(repository, tip, edits, Objection(by, reason), found)
            decided |= edits


def _last_words(comments: Iterable[Comment]) -> str:
    """The refiner reads them, so a passer-by's do not count."""
    said = sorted(
        (each for each in comments if each.member and each.text.strip()), key=lambda each: each.time
    )
    return " ".join(f"{each.author}: {one_line(each.text, 300)}" for each in said[:-3:-1])


def _record(repository: Repository, tip: str, edits: set[str], why: Objection, found: Closings) -> None:
    git = repository.git
    for edit in sorted(edits):
        own = next((e for e in all_edits(repository) if (e.id, e.state) == (edit, "pending")), None)
        if own is None:
            kept = git.resolve(f"{REJECTED}{edit}^") or tip  # a better reason for the same commit
            update_refs(git, RefUpdate(REJECTED + edit, write_commit(git, kept, {}, why.message)))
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
            updates = [RefUpdate(REJECTED + edit, None)]
            if git.resolve(PROPOSED + edit) and not git.resolve(BRANCHES + edit):
                updates.append(RefUpdate(BRANCHES + edit, git.resolve(f"{REJECTED}{edit}^"), ""))
            update_refs(git, *updates)
            found.reopened.append(edit)


def _held(repository: Repository, tips: Iterable[str]) -> set[str]:
    return {edit for tip in tips for edit in edits_in(repository, tip)}


def _rejecters(repository: Repository) -> dict[str, str]:
    refs = list_refs(repository.git, REJECTED)
    return {ref.name.removeprefix(REJECTED): ref.subject.removeprefix(REJECTED_BY) for ref in refs}


@dataclass(frozen=True)
class Synced:
    remote: str  # such as origin/main
    moved: bool  # the checkout was fast-forwarded
    blocked: bool  # it should have been, and could not be
    adopted: list[Edit]  # that the checkout now has, and had not
    reverted: list[Edit]
    merged: list[Edit]  # of this clone's own
    rejected: list[Edit]
    reopened: list[str]
    notes: list[str]


def sync(repository: Repository) -> Synced:
    remote, head = fetch(repository), repository.head()
    before = {edit.id: edit.state for edit in history(repository, head).values()} if head else {}
    settled = history(repository, remote.base)
    merged, notes = _drop_merged(repository, remote, settled)
    closings = record_closings(repository, remote, settled)
    on_default = current_branch(repository.git) == remote.default
    obstacle = _fast_forward(repository, remote) if on_default else _left_behind(repository, remote)
    now = all_edits(repository)
    news = [edit for edit in now if before.get(edit.id) != edit.state]
    rejected = [edit for edit in now if edit.id in closings.rejected]
    notes += [
        f"The team turned down {edit.id}, which you have adopted. `harness revert {edit.id}` undoes it."
        for edit in rejected
        if edit.state == "adopted"
    ]
    return Synced(
        remote.tracking,
        moved=repository.head() != head,
        blocked=on_default and bool(obstacle),
        adopted=[edit for edit in news if edit.state == "adopted"],
        reverted=[edit for edit in news if edit.state == "reverted"],
        merged=merged,
        rejected=[edit for edit in rejected if edit.state == "rejected"],
        reopened=closings.reopened,
        notes=[*notes, *closings.notes, *filter(None, [obstacle, exchange(repository, remote)])],
    )


def _drop_merged(
    repository: Repository, remote: Remote, settled: Mapping[str, Edit]
) -> tuple[list[Edit], list[str]]:
    """An edit's evidence is on the default branch however it was merged, and however it was reworded."""
    git, notes = repository.git, []
    branches, sent = refs_under(git, BRANCHES), refs_under(git, PROPOSED)
    merged = [edit for edit in settled.values() if edit.id in branches or edit.id in sent]
    for edit in merged:
        if tip := branches.get(edit.id):
            paths = {repository.outer(path): blob for path, blob in edit.changes.items()}
            if checked_out_in(git, BRANCHES + edit.id):
                notes.append(f"{edit.branch} was merged, and is kept because it is checked out.")
                continue
            if tip != sent.get(edit.id) and _has_own_work(repository, remote, edit, tip, list(paths)):
                notes.append(
                    f"{edit.branch} was merged without your latest change to it, so it is kept. "
                    f"`git branch -D {edit.branch}` drops it."
                )
                continue
            update_refs(git, RefUpdate(BRANCHES + edit.id, None, tip))
        update_refs(git, RefUpdate(PROPOSED + edit.id, None), RefUpdate(BUILT + edit.id, None))
    return merged, notes


def _has_own_work(repository: Repository, remote: Remote, edit: Edit, tip: str, paths: list[str]) -> bool:
    """Whether a person's change to the branch is in neither the edit as it was made nor the merge."""
    git = repository.git
    touched = changed_by(git, tip)
    as_made = any(path.endswith(f"{edit.id}.jsonl") for path in touched) and all(
        git.resolve(f"{tip}:{repository.outer(path)}") == (blob and blob[1])
        for path, blob in edit.changes.items()
    )
    if as_made or is_ancestor(git, tip, remote.base):
        return False
    return bool(differences(git, remote.base, tip, [*paths, *touched]))


def _fast_forward(repository: Repository, remote: Remote) -> str | None:
    """What stood in the way, if anything did."""
    git, head = repository.git, repository.head()
    if head and is_ancestor(git, remote.base, head):
        return None
    if head and not is_ancestor(git, head, remote.base):
        own = count(len(commit_ids(git, [f"{remote.base}..{head}"])), "commit")
        return (
            f"{remote.default} has {own} that {remote.tracking} lacks, so it was left as it is. "
            f"Bring the team's work in with `git -C {repository.top} rebase {remote.tracking}`."
        )
    try:
        with checkout(git) as here:
            said = here.fast_forward(remote.base)
    except NotLanded as error:
        return f"{remote.default} was left as it is: {error.cause}."
    return f"{remote.default} was left as it is. Git said:\n{said}" if said else None


def _left_behind(repository: Repository, remote: Remote) -> str | None:
    """Any other branch is the person's work in hand, and is never moved."""
    git = repository.git
    paths = [path.relative_to(repository.top).as_posix() for path in repository.paths]
    fork = merge_base(git, "HEAD", remote.base)
    if fork and not differences(git, fork, remote.base, paths):
        return None
    branch = current_branch(git) or "a detached HEAD"
    return (
        f"The harness has changed on {remote.tracking}. You are on {branch}, which was left as it is. "
        f"To use the changes here: `git -C {repository.top} merge {remote.tracking}`, or a rebase."
    )
