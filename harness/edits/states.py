"""Every edit and its state: HEAD's history, then the rejections, then the branches that are left.

It is read from files, since trailers do not survive a squash."""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from harness import __version__
from harness.base.errors import UsageError
from harness.base.files import write_whole
from harness.base.text import one_line
from harness.edits.amendments import amended_among
from harness.edits.edit import (
    BRANCHES,
    EVIDENCE,
    REJECTED,
    REJECTED_BY,
    Blob,
    Edit,
    Header,
    State,
    evidence_path,
)
from harness.edits.evidence import read_header
from harness.entries.repository import Repository, cache_folder, layer_named, layers_of
from harness.git.command import GitError
from harness.git.history import differences, is_ancestor, log, shallow_boundary
from harness.git.objects import blob_id, listed
from harness.git.refs import RefUpdate, has_refs, head_ref, list_refs, refs_stamp, update_refs

ID = re.compile(r"e-[0-9a-f]{16}")
# What Git and forges add to a message. Any other line, whatever it starts with, is the person's.
_BOILERPLATE = re.compile(
    r"(?m)^(This reverts (commit [0-9a-f]{7}|edit e-[0-9a-f]{16}).*"
    r"|(\w+(-\w+)*-[Bb]y|Change-Id|Reviewed-on): .*)$"
)
_REMEMBERED = 20_000
_READING = 2  # raise it when the same history would give other states, so that no older cache is used
_read: dict[tuple[str, str, str], Edit | None] = {}  # by prefix, ref and commit, so never out of date


@dataclass(frozen=True)
class _Known:
    head: str
    depth: str  # changes when a shallow clone is deepened
    edits: dict[str, Edit]


_latest: dict[Repository, _Known] = {}


def history(repository: Repository, head: str) -> Mapping[str, Edit]:
    """By id. It is cached by HEAD, and only the commits that are new since then are read."""
    depth = " ".join(sorted(shallow_boundary(repository.common_dir)))
    known = _latest.get(repository)
    if known and (known.head, known.depth) == (head, depth):
        return known.edits
    path = cache_folder(repository, "edits") / f"{__version__}-{_READING}.json"
    with suppress(OSError, ValueError, msgspec.MsgspecError):
        known = known or msgspec.json.decode(path.read_bytes(), type=_Known)
    if not known or (known.head, known.depth) != (head, depth):
        grown = known and known.depth == depth and is_ancestor(repository.git, known.head, head)
        known = _Known(head, depth, _read_history(repository, head, known if grown else None))
        with suppress(OSError, UnicodeError):  # without the cache, the next call is only slower
            write_whole(path, msgspec.json.encode(known))
    _latest[repository] = known
    return known.edits


def described(edit: str, state: State, commit: str, blob: str, data: bytes | None) -> Edit:
    """One damaged file must not hide the other edits, or its own."""
    try:
        return Edit(edit, state, commit, dataclasses.replace(read_header(data or b""), patch=""), blob)
    except UsageError:
        header = Header(edit=edit, action="update", kind="memory", name="?", summary="Unreadable evidence")
        return Edit(edit, state, commit, header, blob, damaged=True)


def _id_of(path: str, folder: str) -> str | None:
    name = path.removeprefix(folder).removesuffix(".jsonl")
    return name if ID.fullmatch(name) else None


def _read_history(repository: Repository, head: str, earlier: _Known | None) -> dict[str, Edit]:
    git, prefix = repository.git, repository.prefix
    edits = dict(earlier.edits) if earlier else {}
    added, removed = _walk(repository, f"{earlier.head}..{head}" if earlier else head)
    files = listed(git, head, [prefix + EVIDENCE, *repository.entry_paths])
    present = {found: blob[1] for path, blob in files.items() if (found := _id_of(path, prefix + EVIDENCE))}
    for edit, blob in present.items():
        if edit not in edits or edits[edit].evidence != blob:
            added[edit] = (added.get(edit, (head, ""))[0], blob)
    for (edit, (commit, blob)), data in zip(
        added.items(), git.blobs(blob for _, blob in added.values()), strict=True
    ):
        edits[edit] = described(edit, "adopted", commit, blob, data)
    built_on = {(p, change.before) for e in edits.values() for p, change in e.header.files.items()}
    in_harness = {repository.inner(path): blob for path, blob in files.items()}
    suspects = [edits[edit] for edit in present if _differs(edits[edit], in_harness, built_on)]
    moved = differences(git, earlier.head, head, repository.entry_paths) if earlier and suspects else {}
    due = {
        e.id: e
        for e in suspects
        if e.id in added or any(repository.outer(path) in moved for path in e.changes)
    }
    amended = {edit.id for edit in suspects if edit.amended and edit.id not in due}
    amended |= amended_among(repository, head, list(due.values()), edits)
    return {
        edit.id: dataclasses.replace(edit, state="adopted", verdict="", amended=edit.id in amended)
        if edit.id in present
        else dataclasses.replace(edit, state="reverted", verdict=removed.get(edit.id, edit.verdict))
        for edit in edits.values()
    }


def _differs(edit: Edit, files: Mapping[str, Blob], built_on: set[tuple[str, Blob | None]]) -> bool:
    """What it wrote is not what HEAD has, nor what another edit went on from."""
    return any(
        files.get(path) != blob and (path, blob) not in built_on
        for path, blob in edit.changes.items()
        if not path.startswith("evals/")
    )


def _walk(repository: Repository, revisions: str) -> tuple[dict[str, tuple[str, str]], dict[str, str]]:
    """For each edit, the latest commit that added its evidence, with the blob; and why it was removed."""
    folder = repository.prefix + EVIDENCE
    added: dict[str, tuple[str, str]] = {}
    removed: dict[str, str] = {}
    for commit in log(repository.git, [revisions], [folder], only="AD", merges=False, every_side=True):
        for path, (_, after) in commit.files.items():
            if (edit := _id_of(path, folder)) and after:
                added.setdefault(edit, (commit.id, after[1]))
            elif edit:
                removed.setdefault(edit, one_line(_BOILERPLATE.sub("", commit.body), 1000))
    return added, removed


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
    layer = repository.layer
    return _by_age(
        edit if edit.layer == layer else dataclasses.replace(edit, layer=layer) for edit in edits.values()
    )


def every_edit(repository: Repository) -> list[Edit]:
    """Those of all layers, oldest first. `layer_named(repository, edit.layer)` is where one is."""
    return _by_age(edit for each in layers_of(repository) for edit in all_edits(each))


def every_pending(repository: Repository) -> list[Edit]:
    return _by_age(edit for each in layers_of(repository) for edit in pending_edits(each))


def locate_edit(repository: Repository, reference: str) -> tuple[Repository, Edit]:
    """An edit of any layer, and the harness that it changes."""
    edit = find_edit(every_edit(repository), reference)
    return layer_named(repository, edit.layer), edit


def _by_age(edits: Iterable[Edit]) -> list[Edit]:
    return sorted(edits, key=lambda edit: (edit.header.time, edit.id))


def pending_edits(repository: Repository) -> list[Edit]:
    """With no branch to account for, it reads no history."""
    if not has_refs(repository.git, BRANCHES):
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
    return refs_stamp(repository.git, BRANCHES, REJECTED)


def remember(repository: Repository, edit: Edit) -> None:
    """Spares reading back the branch that was just written."""
    if len(_read) < _REMEMBERED:
        _read[repository.prefix, BRANCHES + edit.id, edit.commit] = edit


def _refs(repository: Repository) -> list[_Ref]:
    found = list_refs(repository.git, BRANCHES, REJECTED)
    refs = (_Ref(ref.name, ref.commit, bool(ref.checked_out_in)) for ref in found)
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
        git.blobs(
            f"{e.commit}:{repository.outer(path)}"
            for _, e in pending
            for path in e.changes
            if "\n" not in path
        )
    )
    for ref, edit in pending:
        written = [blob and blob[1] for path, blob in edit.changes.items() if "\n" not in path]
        there = [None if (data := next(now)) is None else blob_id(data, ref.commit) for _ in written]
        _read[prefix, ref.name, ref.commit] = dataclasses.replace(edit, amended=there != written)


def _delete(repository: Repository, spent: list[tuple[_Ref, Edit]]) -> None:
    git = repository.git
    # Someone who has checked an edit out to look at it has not adopted it.
    if (head_ref(git) or BRANCHES).startswith(BRANCHES):
        return
    deletions = []
    for ref, edit in spent:
        paths = [repository.outer(path) for path in edit.changes]
        reworded = edit.amended and differences(git, "HEAD", ref.commit, paths)
        if (not reworded or is_ancestor(git, ref.commit, "HEAD")) and not ref.checked_out:
            deletions.append(RefUpdate(ref.name, None, ref.commit))
    with suppress(GitError):  # Another process has deleted or moved one.
        update_refs(git, *deletions)
