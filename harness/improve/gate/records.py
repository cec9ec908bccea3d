"""The latest report for each edit and head. They lie in Git's own folder, and are never pushed."""

import re
from contextlib import suppress
from pathlib import Path

import msgspec

from harness import home
from harness.improve.edits.edit import EVIDENCE
from harness.improve.edits.history import ID
from harness.improve.gate.bases import commit_of
from harness.improve.gate.report import FORMAT, Report
from harness.repo.repository import Repository
from harness.repo.storage import write_whole


def folder_of(repository: Repository) -> Path:
    return repository.common_dir / "harness-gate" / home.key_of(Path("/", repository.prefix))


def keep(repository: Repository, report: Report) -> None:
    edits = [edit.id for edit in report.edits if edit.state != "reverted" and ID.fullmatch(edit.id)]
    with suppress(OSError):  # A clone that cannot be written to can still be gated.
        folder_of(repository).mkdir(parents=True, exist_ok=True)
        for name in (report.head, *(edits if report.base else ())):
            write_whole(folder_of(repository) / f"{name}.json", msgspec.json.encode(report))


def recorded(repository: Repository, edit_id_or_commit: str) -> Report | None:
    """The latest local result that covered an edit. For a commit: its own, or that of an edit it brings.

    Its `head` says what was gated, which may not be the edit's latest wording.
    """
    names = [edit_id_or_commit]
    if not ID.fullmatch(edit_id_or_commit):
        if not (commit := commit_of(repository, edit_id_or_commit)):
            return None
        added = ("diff-tree", "-r", "--name-only", "--no-commit-id", "--diff-filter=A", commit)
        names = [commit, *re.findall(ID, repository.git(*added, "--", repository.prefix + EVIDENCE))]
    found = [report for name in names if (report := _read(folder_of(repository) / f"{name}.json"))]
    return max(found, key=lambda report: report.time, default=None)


def _read(path: Path) -> Report | None:
    try:
        report = msgspec.json.decode(path.read_bytes(), type=Report)
    except (OSError, ValueError, msgspec.MsgspecError):  # Gating again makes a new one.
        return None
    return report if report.format == FORMAT else None
