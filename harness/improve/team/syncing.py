"""Bringing in what the team has decided: its merged edits, and its closed requests."""

from collections.abc import Mapping
from dataclasses import dataclass

from harness.git.commits import NO_HOOKS
from harness.git.landing import NotLanded, checkout
from harness.improve.edits.edit import BRANCHES, Edit
from harness.improve.edits.history import history
from harness.improve.edits.states import all_edits
from harness.improve.team.branches import BUILT, PROPOSED
from harness.improve.team.closings import record_closings
from harness.improve.team.remote import Remote, fetch, refs_under
from harness.repo.repository import Repository
from harness.text import count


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
    on_default = repository.git.maybe("symbolic-ref", "--quiet", "HEAD") == f"refs/heads/{remote.default}"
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
        notes=[*notes, *closings.notes, *filter(None, [obstacle])],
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
            paths = {repository.prefix + path: blob for path, blob in edit.changes.items()}
            if git("for-each-ref", "--format=%(worktreepath)", BRANCHES + edit.id):
                notes.append(f"{edit.branch} was merged, and is kept because it is checked out.")
                continue
            if tip != sent.get(edit.id) and _has_own_work(repository, remote, edit, tip, list(paths)):
                notes.append(
                    f"{edit.branch} was merged without your latest change to it, so it is kept. "
                    f"`git branch -D {edit.branch}` drops it."
                )
                continue
            git(*NO_HOOKS, "update-ref", "-d", BRANCHES + edit.id, tip)
        spent = f"delete {PROPOSED}{edit.id}\ndelete {BUILT}{edit.id}\n"
        git(*NO_HOOKS, "update-ref", "--stdin", stdin=spent.encode())
    return merged, notes


def _has_own_work(repository: Repository, remote: Remote, edit: Edit, tip: str, paths: list[str]) -> bool:
    """Whether a person's change to the branch is in neither the edit as it was made nor the merge."""
    git = repository.git
    touched = git.fields("diff-tree", "-r", "-z", "--name-only", "--no-commit-id", tip)
    as_made = any(path.endswith(f"{edit.id}.jsonl") for path in touched) and all(
        git.resolve(f"{tip}:{repository.prefix}{path}") == (blob and blob[1])
        for path, blob in edit.changes.items()
    )
    same = ("diff-tree", "--quiet", "-r", remote.base, tip, "--", *paths, *touched)
    merged = ("merge-base", "--is-ancestor", tip, remote.base)
    return not as_made and git.maybe(*same) is None and git.maybe(*merged) is None


def _fast_forward(repository: Repository, remote: Remote) -> str | None:
    """What stood in the way, if anything did."""
    git, head = repository.git, repository.head()
    if head and git.maybe("merge-base", "--is-ancestor", remote.base, head) is not None:
        return None
    if head and git.maybe("merge-base", "--is-ancestor", head, remote.base) is None:
        own = count(int(git("rev-list", "--count", f"{remote.base}..{head}")), "commit")
        return (
            f"{remote.default} has {own} that {remote.tracking} lacks, so it was left as it is. "
            f"Bring the team's work in with `git -C {repository.top} rebase {remote.tracking}`."
        )
    carefully = ("--ff-only", "--quiet", "--no-autostash", "--no-overwrite-ignore")
    try:
        with checkout(git):  # Git's own fast-forward, which knows of sparse checkouts and submodules
            done = git.attempt(*NO_HOOKS, "merge", *carefully, remote.base, env=git.identity())
    except NotLanded as error:
        return f"{remote.default} was left as it is: {error.cause}."
    said = done.stderr.decode(errors="replace").strip()
    return f"{remote.default} was left as it is. Git said:\n{said}" if done.returncode else None


def _left_behind(repository: Repository, remote: Remote) -> str | None:
    """Any other branch is the person's work in hand, and is never moved."""
    git = repository.git
    paths = [path.relative_to(repository.top).as_posix() for path in repository.paths]
    if git.maybe("diff", "--quiet", "--no-ext-diff", f"HEAD...{remote.base}", "--", *paths) is not None:
        return None
    branch = git.maybe("symbolic-ref", "--quiet", "--short", "HEAD") or "a detached HEAD"
    return (
        f"The harness has changed on {remote.tracking}. You are on {branch}, which was left as it is. "
        f"To use the changes here: `git -C {repository.top} merge {remote.tracking}`, or a rebase."
    )
