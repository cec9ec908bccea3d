"""Asking about refs, and the one transaction that changes them."""

import os
from pathlib import Path
from typing import NamedTuple

from harness.git.command import NO_HOOKS, Git

HEADS = "refs/heads/"


class Ref(NamedTuple):
    name: str
    commit: str
    checked_out_in: str  # a worktree's top, or ""
    subject: str  # of the commit


class RefUpdate(NamedTuple):
    name: str
    new: str | None  # None deletes it
    old: str | None = None  # what it must be now: "" for absent, None for anything


def update_refs(git: Git, *updates: RefUpdate) -> None:
    """All of them happen, or none does. No hook runs."""
    lines = []
    for name, new, old in updates:
        verb = "delete" if new is None else "create" if old == "" else "update"
        lines.append(" ".join(filter(None, (verb, name, new, old))) + "\n")
    if lines:
        git(*NO_HOOKS, "update-ref", "--stdin", stdin=os.fsencode("".join(lines)))


def list_refs(git: Git, *names: str) -> list[Ref]:
    """Those with one of these names, or under one."""
    layout = "--format=%(refname)%00%(objectname)%00%(worktreepath)%00%(subject)%00"
    return [Ref(*row.split("\0")) for row in f"{git('for-each-ref', layout, *names)}\n".split("\0\n")[:-1]]


def checked_out_in(git: Git, *names: str) -> str | None:
    """The top of a worktree that is on one of these branches."""
    return next((ref.checked_out_in for ref in list_refs(git, *names) if ref.checked_out_in), None)


def has_refs(git: Git, folder: str) -> bool:
    return bool(git.maybe("for-each-ref", "--count=1", folder))


def refs_stamp(git: Git, *folders: str) -> str | None:
    """A value that changes when HEAD's commit does, or any ref in these folders."""
    return git.maybe("rev-parse", "HEAD", *(f"--glob={folder}*" for folder in folders))


def head_ref(git: Git, remote: str | None = None) -> str | None:
    """The full name of the branch that HEAD is on, or that a remote's HEAD was last seen on."""
    return git.maybe("symbolic-ref", "--quiet", f"refs/remotes/{remote}/HEAD" if remote else "HEAD")


def current_branch(git: Git) -> str | None:
    """None if HEAD is detached."""
    ref = head_ref(git)
    return ref and ref.removeprefix(HEADS)


def head_files(git_dir: Path) -> tuple[Path, ...]:
    """One of these changes whenever HEAD goes to another branch. Only Git can say which branch that is."""
    return git_dir / "HEAD", git_dir / "reftable/tables.list"


def is_branch_name(git: Git, name: str) -> bool:
    return name != "HEAD" and git.maybe("check-ref-format", HEADS + name) is not None
