"""Accepting and rejecting a pending edit."""

import dataclasses
import re
from collections.abc import Callable
from pathlib import Path

from harness.errors import HarnessError
from harness.git.commits import NO_HOOKS, Content, write_commit
from harness.git.landing import cause_of, checkout
from harness.improve.edits.edit import BRANCHES, REJECTED, Edit, Refused, evidence_path
from harness.improve.edits.evidence import verify_evidence
from harness.improve.edits.history import PLAIN_LOG
from harness.improve.edits.making import Objection
from harness.improve.edits.merging import Conflict, between, merged
from harness.improve.edits.reasons import shareable
from harness.improve.edits.states import all_edits, find_edit
from harness.repo.documents import decode_loosely
from harness.repo.frontmatter import read_entry
from harness.repo.names import kind_of
from harness.repo.repository import Repository
from harness.text import encodable

Reword = Callable[[str, str], str]  # from a file's path and text to its new text


@dataclasses.dataclass(frozen=True)
class OwnCommits:
    """A pending edit's commit and any that a reviewer put on top, without those that it is stacked on."""

    base: str
    first: str
    paths: list[str]  # from the top
    author: str
    message: str


def own_commits(repository: Repository, edit: Edit) -> OwnCommits:
    git, evidence = repository.git, repository.prefix + evidence_path(edit.id)
    layout = ("--format=%H%n%P%n%an <%ae> %ad%n%B", "--date=raw", "--encoding=UTF-8")
    found = git(*PLAIN_LOG, "-1", "--no-renames", "--diff-filter=A", *layout, edit.commit, "--", evidence)
    if found.count("\n") < 3 or not found.split("\n")[1]:
        raise Refused(f"the commit under {edit.id} is not in this clone. Run `git fetch --unshallow`")
    first, parents, author, message = found.split("\n", 3)
    base = parents.split()[0]
    names = ("--first-parent", "--no-merges", "--no-renames", "--name-only", "-z", "--format=")
    paths = {path.lstrip("\n") for path in git.fields(*PLAIN_LOG, *names, f"{base}..{edit.commit}")}
    return OwnCommits(base, first, sorted(paths), author, message)


def accept(repository: Repository, edit: Edit, *, sign: bool = False, reword: Reword | None = None) -> Edit:
    """Adopt the edit, whatever the policy. If it cannot be, it stays pending and `Refused` says why."""
    git = repository.git
    _check_pending(edit)
    try:
        own = own_commits(repository, edit)
        _check_evidence(repository, edit, own)
        tip = _reworded(repository, edit, own, reword) if reword else edit.commit
        changes = between(git, own.base, tip, own.paths)
        with checkout(git) as here:
            if (head := here.head) is None:
                raise Refused(f"this branch of {repository.top} has no commit. Switch to the one you work on")
            edits = {other.id: other for other in all_edits(repository, head)}
            if edits.get(edit.id, edit).state == "adopted":  # another process was first
                return edits[edit.id]
            _check_ready(edit, edits)
            if (own.base, own.first) == (head, tip):
                commit = tip
            else:
                files = merged(git, head, changes)
                commit = write_commit(git, head, files, own.message, sign=sign, author=own.author)
            here.land(commit, f"harness accept {edit.id}")
    except Conflict as error:
        raise Conflict(f"{edit.id} stays pending: {error}. Rebase {edit.branch}, or reject it.") from error
    except HarnessError as error:
        raise Refused(f"{edit.id} stays pending: {cause_of(error)}.") from error
    return find_edit(all_edits(repository, commit), edit.id)


def amend(repository: Repository, edit: Edit, reword: Reword) -> None:
    """Put the person's words on the edit's own branch, and adopt nothing."""
    _check_pending(edit)
    git = repository.git
    if used := git("for-each-ref", "--format=%(worktreepath)", BRANCHES + edit.id):
        raise Refused(f"{edit.id} is checked out in {used}. Reword it there, with a commit.")
    tip = _reworded(repository, edit, own_commits(repository, edit), reword)
    git(*NO_HOOKS, "update-ref", BRANCHES + edit.id, tip, edit.commit)


def reject(
    repository: Repository, edit: Edit, reason: str, by: str = "a person", workspace: Path | None = None
) -> list[Edit]:
    """The edit, then those stacked on it: they hold its text, and merging one would bring it back."""
    _check_pending(edit)
    reason = shareable(repository, workspace, reason)
    git, doomed = repository.git, {edit.id: (edit, reason)}
    for other in all_edits(repository):
        if other.state == "pending" and other.header.follows in doomed:
            doomed[other.id] = (other, f"It builds on {edit.id}, which was rejected. {reason}".strip())
    used = git("for-each-ref", "--format=%(worktreepath)", *(BRANCHES + name for name in doomed)).strip()
    if used:
        raise Refused(f"{edit.id} is checked out in {used}. Switch to another branch there first.")
    updates = []
    for each, why in doomed.values():
        kept = write_commit(git, each.commit, {}, Objection(by, why).message)
        updates += [f"create {REJECTED}{each.id} {kept}\n", f"delete {BRANCHES}{each.id} {each.commit}\n"]
    git(*NO_HOOKS, "update-ref", "--stdin", stdin="".join(updates).encode())
    return [
        dataclasses.replace(each, state="rejected", verdict=why, rejected_by=by)
        for each, why in doomed.values()
    ]


def _check_pending(edit: Edit) -> None:
    if edit.state != "pending":
        advice = f" `harness revert {edit.id}` undoes it." if edit.state == "adopted" else ""
        raise Refused(f"{edit.id} is {edit.state}, not pending.{advice}")


def _check_ready(edit: Edit, edits: dict[str, Edit]) -> None:
    if (now := edits.get(edit.id)) is None or (now.state, now.commit) != ("pending", edit.commit):
        raise Refused("it was changed or decided meanwhile. Look at it again")
    if (under := edits.get(edit.header.follows or "")) and under.state == "pending":
        raise Refused(f"it builds on {under.id}. Accept that first, or both at once")


def _check_evidence(repository: Repository, edit: Edit, own: OwnCommits) -> None:
    trailer = re.search(r"(?m)^Evidence-SHA256: (\w+)", own.message)
    data = repository.git.blobs([edit.evidence])[0] or b""
    if problems := verify_evidence(data, edit.id, trailer[1] if trailer else None):
        raise Refused(problems[0])


def _reworded(repository: Repository, edit: Edit, own: OwnCommits, reword: Reword) -> str:
    """A commit on top of the edit, on no branch, with the person's words."""
    git, prefix = repository.git, repository.prefix
    files: dict[str, Content] = {}
    for path, change in sorted(between(git, own.base, edit.commit, own.paths).items()):
        name = path.removeprefix(prefix)
        if change.after is None or name == evidence_path(edit.id):
            continue
        text = decode_loosely(git.blobs([change.after[1]])[0] or b"")
        if (new := reword(name, text)) == text:
            continue
        data = encodable(new).encode()
        if (kind := kind_of(name)) and (read := read_entry(kind, name, data))[0] is None:
            raise Refused(f"{read[1][0]} Your text is kept: `git cat-file blob {_kept(repository, data)}`")
        files[path] = (change.after[0], data)
    return write_commit(git, edit.commit, files, "Reword\n") if files else edit.commit


def _kept(repository: Repository, data: bytes) -> str:
    return repository.git("hash-object", "-w", "--stdin", stdin=data)[:12]
