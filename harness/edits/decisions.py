"""Accepting or rejecting a pending edit, and undoing an adopted one."""

import dataclasses
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from harness.base.errors import HarnessError
from harness.base.text import count, encodable
from harness.edits.edit import BRANCHES, EVIDENCE, REJECTED, Change, Edit, Objection, Refused, evidence_path
from harness.edits.evidence import evidence_of, verify_evidence
from harness.edits.patches import Conflict, between, merged
from harness.edits.states import all_edits, find_edit
from harness.entries.compile import compile_tree
from harness.entries.documents import decode_loosely
from harness.entries.frontmatter import read_entry
from harness.entries.names import kind_of
from harness.entries.repository import Repository
from harness.entries.trees import snapshot
from harness.git.commits import Content, write_commit
from harness.git.history import log
from harness.git.landing import cause_of, checkout
from harness.git.objects import listed, without_patch, write_blob
from harness.git.refs import RefUpdate, checked_out_in, update_refs
from harness.runtime.secrets import redactor_for

Reword = Callable[[str, str], str]  # from a file's path and text to its new text


def shareable(repository: Repository, workspace: Path | None, reason: str) -> str:
    """A person who refuses an edit for holding a secret may well quote it."""
    if not reason.strip():
        return reason
    config = compile_tree(repository, snapshot(repository), strict=False).config
    return redactor_for(config, workspace or repository.top, os.environ).text(reason)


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
    found = log(git, [edit.commit], [evidence], only="A", limit=1)
    if not found or not found[0].parents:
        raise Refused(f"the commit under {edit.id} is not in this clone. Run `git fetch --unshallow`")
    first, base = found[0], found[0].parents[0]
    own = log(git, [f"{base}..{edit.commit}"], files=True, first_parent=True, merges=False)
    paths = {path for commit in own for path in commit.files}
    return OwnCommits(base, first.id, sorted(paths), first.author_line, first.message)


@dataclasses.dataclass(frozen=True)
class _Checked:
    """A pending edit whose evidence is intact, with what adopting it changes."""

    edit: Edit
    own: OwnCommits
    tip: str
    changes: dict[str, Change]
    by: str = ""


def accept(
    repository: Repository, edit: Edit, *, sign: bool = False, reword: Reword | None = None, by: str = ""
) -> Edit:
    """Adopt the edit, whatever the policy. If it cannot be, it stays pending and `Refused` says why.

    `by` names whoever decided, where that is not the committer.
    """
    checked = dataclasses.replace(_checked(repository, edit, reword), by=by)
    result = _land(repository, [checked], sign)[edit.id]
    if isinstance(result, Refused):
        raise result
    return result


def accept_all(repository: Repository, edits: Iterable[Edit], sign: bool) -> dict[str, Edit | Refused]:
    """By id, each edit as adopted or why it was not. Each gets a commit, and the checkout moves once."""
    checked, refused = [], {}
    for edit in edits:
        try:
            checked.append(_checked(repository, edit, None))
        except Refused as error:
            refused[edit.id] = error
    return {**refused, **(_land(repository, checked, sign) if checked else {})}


def _checked(repository: Repository, edit: Edit, reword: Reword | None) -> _Checked:
    require_pending(edit)
    try:
        own = own_commits(repository, edit)
        _check_evidence(repository, edit, own)
        tip = _reworded(repository, edit, own, reword) if reword else edit.commit
        return _Checked(edit, own, tip, between(repository.git, own.base, tip, own.paths))
    except HarnessError as error:
        raise _stays_pending(edit, error) from error


def _land(repository: Repository, batch: list[_Checked], sign: bool) -> dict[str, Edit | Refused]:
    try:
        with checkout(repository.git) as here:
            if here.head is None:
                raise Refused(f"this branch of {repository.top} has no commit. Switch to the one you work on")
            commit, refused = _chain(repository, here.head, batch, sign)
            if commit != here.head:
                ids = [each.edit.id for each in batch if each.edit.id not in refused]
                here.land(commit, f"harness accept {ids[0] if len(ids) == 1 else count(len(ids), 'edit')}")
    except HarnessError as error:
        if not (half := len(batch) // 2):
            return {batch[0].edit.id: _stays_pending(batch[0].edit, error)}
        # An uncommitted file in the way of one edit must not hold back the others.
        return _land(repository, batch[:half], sign) | _land(repository, batch[half:], sign)
    now = {edit.id: edit for edit in all_edits(repository, commit)}
    return {each.edit.id: refused.get(each.edit.id) or now[each.edit.id] for each in batch}


def _chain(
    repository: Repository, head: str, batch: list[_Checked], sign: bool
) -> tuple[str, dict[str, Refused]]:
    """Write a commit for each edit, one on top of the other. Gives the last, and the edits left out."""
    git, refused = repository.git, {}
    edits = {edit.id: edit for edit in all_edits(repository, head)}
    for each in batch:
        edit, own = each.edit, each.own
        if edits.get(edit.id, edit).state == "adopted":  # another process was first
            continue
        try:
            _check_ready(edit, edits)
            if (own.base, own.first) == (head, each.tip) and not each.by:
                head = each.tip
            else:
                files = merged(git, head, each.changes)
                message = f"{own.message.rstrip()}\nAccepted-By: {each.by}\n" if each.by else own.message
                head = write_commit(git, head, files, message, sign=sign, author=own.author)
        except Refused as error:
            refused[edit.id] = _stays_pending(edit, error)
        else:
            edits[edit.id] = dataclasses.replace(edit, state="adopted")
    return head, refused


def _stays_pending(edit: Edit, error: HarnessError) -> Refused:
    refusal = (
        Conflict(f"{edit.id} stays pending: {error}. Rebase {edit.branch}, or reject it.")
        if isinstance(error, Conflict)
        else Refused(f"{edit.id} stays pending: {cause_of(error)}.")
    )
    refusal.__cause__ = error
    return refusal


def amend(repository: Repository, edit: Edit, reword: Reword) -> str:
    """Put the person's words on the edit's own branch, and adopt nothing. Gives the new commit."""
    require_pending(edit)
    git = repository.git
    if used := checked_out_in(git, BRANCHES + edit.id):
        raise Refused(f"{edit.id} is checked out in {used}. Reword it there, with a commit.")
    tip = _reworded(repository, edit, own_commits(repository, edit), reword)
    update_refs(git, RefUpdate(BRANCHES + edit.id, tip, edit.commit))
    return tip


def reject(
    repository: Repository, edit: Edit, reason: str, by: str = "a person", workspace: Path | None = None
) -> list[Edit]:
    """The edit, then those stacked on it: they hold its text, and merging one would bring it back."""
    require_pending(edit)
    reason = shareable(repository, workspace, reason)
    git, doomed = repository.git, {edit.id: (edit, reason)}
    for other in stacked_on(edit, all_edits(repository)):
        doomed[other.id] = (other, f"It builds on {edit.id}, which was rejected. {reason}".strip())
    if used := checked_out_in(git, *(BRANCHES + name for name in doomed)):
        raise Refused(f"{edit.id} is checked out in {used}. Switch to another branch there first.")
    updates = []
    for each, why in doomed.values():
        kept = write_commit(git, each.commit, {}, Objection(by, why).message)
        updates += [RefUpdate(REJECTED + each.id, kept, ""), RefUpdate(BRANCHES + each.id, None, each.commit)]
    update_refs(git, *updates)
    return [
        dataclasses.replace(each, state="rejected", verdict=why, rejected_by=by)
        for each, why in doomed.values()
    ]


def stacked_on(edit: Edit, edits: Iterable[Edit]) -> list[Edit]:
    """The pending edits that build on it, however indirectly. `edits` are oldest first."""
    stack = {edit.id: edit}
    for other in edits:
        if other.state == "pending" and other.header.follows in stack:
            stack[other.id] = other
    return list(stack.values())[1:]


def require_pending(edit: Edit) -> None:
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


def texts_of(repository: Repository, edit: Edit) -> dict[str, str]:
    """What a person can reword, by path from the harness's folder."""
    return {name: text for name, _, text in _written(repository, edit, own_commits(repository, edit))}


def _written(repository: Repository, edit: Edit, own: OwnCommits) -> Iterator[tuple[str, str, str]]:
    """The name, mode and text of each file that the edit leaves."""
    git = repository.git
    for path, change in sorted(between(git, own.base, edit.commit, own.paths).items()):
        if change.after and (name := repository.inner(path)) != evidence_path(edit.id):
            yield name, change.after[0], decode_loosely(git.blobs([change.after[1]])[0] or b"")


def _reworded(repository: Repository, edit: Edit, own: OwnCommits, reword: Reword) -> str:
    """A commit on top of the edit, on no branch, with the person's words."""
    git = repository.git
    files: dict[str, Content] = {}
    for name, mode, text in _written(repository, edit, own):
        if (new := reword(name, text)) == text:
            continue
        data = encodable(new).encode()
        if (kind := kind_of(name)) and (read := read_entry(kind, name, data))[0] is None:
            raise Refused(f"{read[1][0]} Your text is kept: `git cat-file blob {_kept(repository, data)}`")
        files[repository.outer(name)] = (mode, data)
    return write_commit(git, edit.commit, files, "Reword\n") if files else edit.commit


def _kept(repository: Repository, data: bytes) -> str:
    return write_blob(repository.git, data)[:12]


def revert(
    repository: Repository, edit: Edit, reason: str = "", *, sign: bool = False, workspace: Path | None = None
) -> Edit:
    """One new commit on HEAD. A conflict changes nothing."""
    if edit.state != "adopted":
        advice = f" `harness reject {edit.id}` turns it down." if edit.state == "pending" else ""
        raise Refused(f"{edit.id} is {edit.state}, not adopted.{advice}")
    reason = shareable(repository, workspace, reason)
    title = f'Revert "{edit.header.kind}: {edit.header.summary}"'
    message = "\n\n".join(filter(None, [title, reason.strip(), f"This reverts edit {edit.id}.\n"]))
    try:
        with checkout(repository.git) as here:
            head = here.head
            edits = all_edits(repository, head)
            if head is None or find_edit(edits, edit.id).state != "adopted":
                raise Refused("it is no longer adopted")
            kin = [e for e in edits if e.header.entry == edit.header.entry and e.id != edit.id]
            files = _undone(repository, head, edit, kin)
            files[repository.prefix + evidence_path(edit.id)] = None
            commit = write_commit(repository.git, head, files, message, sign=sign)
            here.land(commit, f"harness revert {edit.id}")
    except HarnessError as error:
        raise Refused(f"{edit.id} was not reverted, and nothing changed: {cause_of(error)}.") from error
    return find_edit(all_edits(repository, commit), edit.id)


def _undone(repository: Repository, head: str, edit: Edit, kin: list[Edit]) -> dict[str, Content]:
    later = [e.id for e in kin if e.state == "adopted" and e.header.time > edit.header.time]
    evidence = repository.prefix + evidence_path(edit.id)
    merge = [
        each.id for each in log(repository.git, [head], [evidence], only="A", first_parent=True, limit=1)
    ]
    by_patch = partial(_by_patch, repository, head, edit)
    by_commit = [partial(_by_commit, repository, head, edit, kin, c) for c in (edit.commit, *merge) if c]
    # The patch is the edit and no more; but only the commit knows how a reviewer reworded it.
    ways: list[Callable[[], dict[str, Content]]] = (
        [*by_commit, by_patch] if edit.amended else [by_patch, *by_commit]
    )
    for way in () if later and edit.header.action == "create" else ways:
        with suppress(Conflict):
            return way()
    advice = f"Revert {later[-1]} first" if later else "Change the entry by hand, or revert that change first"
    raise Conflict(f"it conflicts with a later change to {edit.header.entry}. {advice}")


def _by_patch(repository: Repository, head: str, edit: Edit) -> dict[str, Content]:
    git, first = repository.git, next(iter(edit.changes), "")
    prefix = repository.outer(first).removesuffix(first)
    patch = evidence_of(repository, edit).header.patch.encode(errors="replace")
    if (tree := without_patch(git, head, patch, prefix)) is None:
        raise Conflict("its patch no longer applies")
    after = listed(git, tree, paths := _paths(repository, edit))
    return {path: after.get(path) for path in paths}


def _by_commit(
    repository: Repository, head: str, edit: Edit, kin: list[Edit], commit: str
) -> dict[str, Content]:
    git, prefix = repository.git, repository.prefix
    if (parent := git.resolve(f"{commit}^")) is None:
        raise Conflict("the commit before it is not in this clone")
    together = between(git, parent, commit, [prefix + EVIDENCE])
    if any(prefix + evidence_path(other.id) in together for other in kin):
        raise Conflict("the commit holds another edit of the entry")
    return merged(git, head, between(git, commit, parent, _paths(repository, edit)))


def _paths(repository: Repository, edit: Edit) -> list[str]:
    if not edit.changes:
        raise Refused("its evidence does not say which files it changed. Use `git revert`")
    return [repository.outer(path) for path in edit.changes]
