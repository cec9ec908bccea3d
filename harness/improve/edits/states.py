"""Every edit and its state: HEAD's history, then the rejections, then the branches that are left."""

import dataclasses
import os
from collections.abc import Iterable
from dataclasses import dataclass

from harness.errors import UsageError
from harness.git.commits import NO_HOOKS, blob_id
from harness.improve.edits.edit import BRANCHES, REJECTED, Edit, evidence_path
from harness.improve.edits.history import ID, described, history
from harness.repo.repository import Repository

REJECTED_BY = "Rejected by "  # the subject of a rejection's commit, whose body is the reason
_REMEMBERED = 20_000
_read: dict[tuple[str, str, str], Edit | None] = {}  # by prefix, ref and commit, so never out of date


@dataclass(frozen=True)
class _Ref:
    name: str
    commit: str
    checked_out: bool

    @property
    def edit(self) -> str:
        return self.name.rpartition("/")[2]


def all_edits(repository: Repository, head: str | None = None) -> list[Edit]:
    """Oldest first. Branches of edits that HEAD has taken in, by whatever means, are deleted."""
    head = head or repository.head()
    settled = history(repository, head) if head else {}
    refs = _refs(repository)
    _describe(repository, [ref for ref in refs if (repository.prefix, ref.name, ref.commit) not in _read])
    found = [(ref, edit) for ref in refs if (edit := _read.get((repository.prefix, ref.name, ref.commit)))]
    spent = [(ref, edit) for ref, edit in found if edit.state == "pending" and edit.id in settled]
    if spent:
        _delete(repository, spent)
    rejected = {edit.id: edit for _, edit in found if edit.state == "rejected"}
    edits = {edit.id: edit for _, edit in found} | rejected | dict(settled)
    return sorted(edits.values(), key=lambda edit: (edit.header.time, edit.id))


def pending_edits(repository: Repository) -> list[Edit]:
    """With no branch to account for, it reads no history."""
    if not repository.git("for-each-ref", "--count=1", BRANCHES):
        return []
    return [edit for edit in all_edits(repository) if edit.state == "pending"]


def find_edit(edits: Iterable[Edit], reference: str) -> Edit:
    """By its id, its branch, or a prefix that only it has."""
    wanted = reference.strip().lower().removeprefix("refine/")
    found = [edit for edit in edits if wanted and edit.id.startswith((wanted, f"e-{wanted}"))]
    if len(found) > 1:
        some = ", ".join(edit.id for edit in found[:3])
        raise UsageError(f"{reference!r} fits {len(found)} edits ({some}). Give more of the id.")
    if not found:
        raise UsageError(f"There is no edit {reference!r}. `harness log` lists them.")
    return found[0]


def stamp(repository: Repository) -> str | None:
    """A value that changes whenever an edit's state may have. It costs one call to Git."""
    return repository.git.maybe("rev-parse", "HEAD", f"--glob={BRANCHES}*", f"--glob={REJECTED}*")


def remember(repository: Repository, edit: Edit) -> None:
    """Spares reading back the branch that was just written."""
    if len(_read) < _REMEMBERED:
        _read[repository.prefix, BRANCHES + edit.id, edit.commit] = edit


def _refs(repository: Repository) -> list[_Ref]:
    layout = "--format=%(refname) %(objectname) %(if)%(worktreepath)%(then)1%(else)0%(end)"
    rows = (line.split() for line in repository.git("for-each-ref", layout, BRANCHES, REJECTED).splitlines())
    refs = (_Ref(name, commit, used == "1") for name, commit, used in rows)
    return [ref for ref in refs if ID.fullmatch(ref.edit)]


def _describe(repository: Repository, refs: list[_Ref]) -> None:
    git, prefix = repository.git, repository.prefix
    blobs = git.blobs(
        n for ref in refs for n in (f"{ref.commit}:{prefix}{evidence_path(ref.edit)}", ref.commit)
    )
    pending: list[tuple[_Ref, Edit]] = []
    for ref, data, commit in zip(refs, blobs[::2], blobs[1::2], strict=True):
        if data is None:  # it belongs to another harness of this repository
            _read[prefix, ref.name, ref.commit] = None
            continue
        edit = described(ref.edit, "pending", ref.commit, blob_id(data, ref.commit), data)
        if ref.name.startswith(REJECTED):
            message = (commit or b"").decode(errors="replace").partition("\n\n")[2]
            subject, _, reason = message.partition("\n")
            _read[prefix, ref.name, ref.commit] = dataclasses.replace(
                edit, state="rejected", verdict=reason.strip(), rejected_by=subject.removeprefix(REJECTED_BY)
            )
        else:
            pending.append((ref, edit))
    now = iter(
        git.blobs(f"{e.commit}:{prefix}{path}" for _, e in pending for path in e.changes if "\n" not in path)
    )
    for ref, edit in pending:
        written = [blob and blob[1] for path, blob in edit.changes.items() if "\n" not in path]
        there = [None if (data := next(now)) is None else blob_id(data, ref.commit) for _ in written]
        _read[prefix, ref.name, ref.commit] = dataclasses.replace(edit, amended=there != written)


def _delete(repository: Repository, spent: list[tuple[_Ref, Edit]]) -> None:
    git = repository.git
    # Someone who has checked an edit out to look at it has not adopted it.
    if (git.maybe("symbolic-ref", "--quiet", "HEAD") or BRANCHES).startswith(BRANCHES):
        return
    for ref, edit in spent:
        paths = [repository.prefix + path for path in edit.changes]
        reworded = (
            edit.amended and git.maybe("diff-tree", "--quiet", "-r", "HEAD", ref.commit, "--", *paths) is None
        )
        merged = not reworded or git.maybe("merge-base", "--is-ancestor", ref.commit, "HEAD") is not None
        if merged and not ref.checked_out:
            git.attempt(
                *NO_HOOKS, "update-ref", "--stdin", stdin=os.fsencode(f"delete {ref.name} {ref.commit}\n")
            )
