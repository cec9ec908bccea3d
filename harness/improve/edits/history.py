"""The edits that HEAD holds or once held. It is read from files, since trailers do not survive a squash."""

import dataclasses
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from harness import __version__
from harness.errors import UsageError
from harness.git.commits import listed
from harness.improve.edits.edit import EVIDENCE, Blob, Edit, Header, State
from harness.improve.edits.evidence import read_header
from harness.repo.entry import FOLDERS
from harness.repo.repository import Repository
from harness.repo.storage import cache_folder, write_whole
from harness.text import one_line

ID = re.compile(r"e-[0-9a-f]{16}")
PLAIN_LOG = ("-c", "log.showSignature=false", "-c", "log.follow=false", "-c", "log.showRoot=true", "log")
_BOILERPLATE = re.compile(r"(?m)^(This reverts (commit|edit) .*|[A-Z][\w-]+-[\w-]+: .*)$")


@dataclass(frozen=True)
class _Known:
    head: str
    depth: str  # changes when a shallow clone is deepened
    edits: dict[str, Edit]


_latest: dict[Repository, _Known] = {}


def history(repository: Repository, head: str) -> Mapping[str, Edit]:
    """By id. It is cached by HEAD, and only the commits that are new since then are read."""
    depth = ""
    with suppress(FileNotFoundError):
        depth = (repository.common_dir / "shallow").read_text()
    known = _latest.get(repository)
    if known and (known.head, known.depth) == (head, depth):
        return known.edits
    path = cache_folder(repository, "edits") / f"{__version__}.json"
    with suppress(OSError, ValueError, msgspec.MsgspecError):
        known = known or msgspec.json.decode(path.read_bytes(), type=_Known)
    if not known or (known.head, known.depth) != (head, depth):
        ancestor = ("merge-base", "--is-ancestor", known.head if known else "", head)
        grown = known and known.depth == depth and repository.git.maybe(*ancestor) is not None
        known = _Known(head, depth, _read(repository, head, known if grown else None))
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


def _read(repository: Repository, head: str, earlier: _Known | None) -> dict[str, Edit]:
    git, prefix = repository.git, repository.prefix
    edits = dict(earlier.edits) if earlier else {}
    added, removed = _walk(repository, f"{earlier.head}..{head}" if earlier else head)
    files = listed(git, head, [prefix + folder for folder in (EVIDENCE, *FOLDERS.values())])
    present = {found: blob[1] for path, blob in files.items() if (found := _id_of(path, prefix + EVIDENCE))}
    for edit, blob in present.items():
        if edit not in edits or edits[edit].evidence != blob:
            added[edit] = (added.get(edit, (head, ""))[0], blob)
    for (edit, (commit, blob)), data in zip(
        added.items(), git.blobs(blob for _, blob in added.values()), strict=True
    ):
        edits[edit] = described(edit, "adopted", commit, blob, data)
    built_on = {(p, change.before) for e in edits.values() for p, change in e.header.files.items()}
    in_harness = {path.removeprefix(prefix): blob for path, blob in files.items()}
    return {
        edit.id: dataclasses.replace(
            edit, state="adopted", verdict="", amended=_amended(edit, in_harness, built_on)
        )
        if edit.id in present
        else dataclasses.replace(edit, state="reverted", verdict=removed.get(edit.id, edit.verdict))
        for edit in edits.values()
    }


def _amended(edit: Edit, files: Mapping[str, Blob], built_on: set[tuple[str, Blob | None]]) -> bool:
    """What it wrote is not what HEAD has, nor what another edit went on from."""
    return any(
        files.get(path) != blob and (path, blob) not in built_on
        for path, blob in edit.changes.items()
        if not path.startswith("evals/")
    )


def _walk(repository: Repository, revisions: str) -> tuple[dict[str, tuple[str, str]], dict[str, str]]:
    """For each edit, the latest commit that added its evidence, with the blob; and why it was removed."""
    folder = repository.prefix + EVIDENCE
    options = ("--full-history", "--no-merges", "--no-renames", "--diff-filter=AD", "--raw", "--no-abbrev")
    fields = iter(
        repository.git.fields(*PLAIN_LOG, *options, "-z", "--format=%H %b", revisions, "--", folder)
    )
    added: dict[str, tuple[str, str]] = {}
    removed: dict[str, str] = {}
    commit = body = ""
    for field in fields:
        if not field.lstrip("\n").startswith(":"):
            commit, _, body = field.lstrip("\n").partition(" ")
        elif edit := _id_of(next(fields), folder):
            *_, blob, status = field.split()
            if status == "A":
                added.setdefault(edit, (commit, blob))
            else:
                removed.setdefault(edit, one_line(_BOILERPLATE.sub("", body), 1000))
    return added, removed
