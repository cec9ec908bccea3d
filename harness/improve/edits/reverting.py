"""Undoing one adopted edit, even when it came in with others in one commit."""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from harness.errors import HarnessError
from harness.git.commits import NO_HOOKS, Content, listed, write_commit
from harness.git.landing import cause_of, checkout
from harness.improve.edits.edit import EVIDENCE, Edit, Refused, evidence_path
from harness.improve.edits.evidence import evidence_of
from harness.improve.edits.history import PLAIN_LOG
from harness.improve.edits.merging import Conflict, between, merged
from harness.improve.edits.reasons import shareable
from harness.improve.edits.states import all_edits, find_edit
from harness.repo.repository import Repository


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
    first_parent = ("-1", "--first-parent", "--no-renames", "--diff-filter=A", "--no-patch", "--format=%H")
    merge = repository.git(*PLAIN_LOG, *first_parent, head, "--", evidence)
    by_patch = partial(_by_patch, repository, head, edit)
    by_commit = [partial(_by_commit, repository, head, edit, kin, c) for c in (edit.commit, merge) if c]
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
    git, prefix = repository.git, repository.prefix
    patch = evidence_of(repository, edit).header.patch.encode(errors="replace")
    with tempfile.TemporaryDirectory(prefix="harness-revert-") as scratch:
        env = {"GIT_INDEX_FILE": f"{scratch}/index"}
        private = (*NO_HOOKS, "-c", "core.splitIndex=false")
        git(*private, "read-tree", head, env=env)
        undo = (
            "apply",
            "--cached",
            "--reverse",
            "--whitespace=nowarn",
            *([f"--directory={prefix}"] if prefix else []),
        )
        if git.attempt(*private, *undo, stdin=patch, env=env).returncode:
            raise Conflict("its patch no longer applies")
        after = listed(git, git(*private, "write-tree", env=env), paths := _paths(repository, edit))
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
    return [repository.prefix + path for path in edit.changes]
