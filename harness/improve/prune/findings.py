"""What pruning finds, and the entries that it may act on."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal

from harness.improve.edits.history import PLAIN_LOG
from harness.improve.edits.preparing import NO_VERDICT
from harness.improve.edits.states import all_edits
from harness.improve.evals.comparison import Comparison
from harness.repo import trees
from harness.repo.compile import compile_tree
from harness.repo.entry import FOLDERS, Compiled, Entry
from harness.repo.lock import added_entries
from harness.repo.repository import Repository

Cause = Literal["expired", "unused", "duplicate", "contradiction", "harmful"]
FOLLOW = "Agents follow "  # what a deletion expects, before the entry that stays


@dataclass(frozen=True)
class Finding:
    entry: str  # kind/name
    cause: Cause
    reason: str
    other: str | None = None  # the entry that stays
    held: str = ""  # why no deletion is proposed
    ablation: Comparison | None = None  # the harness without it, against the harness with it
    model: str | None = None  # the judge on whose word it rests


@dataclass(frozen=True)
class Stock:
    """A harness as it is on disk."""

    repository: Repository
    compiled: Compiled
    entries: Mapping[str, Entry]  # by kind/name, without those that have a pending edit
    changed: Mapping[str, float]  # when each last changed on this branch; absent if it is uncommitted
    protected: Collection[str]  # locked, added, kept by a person, or relied on by a deletion
    decided: Collection[frozenset[str]]  # pairs that a person chose to keep both of


def key_of(entry: Entry) -> str:
    return f"{entry.kind}/{entry.name}"


def root_of(entry: Entry) -> str:
    """Its file, or a skill's folder."""
    return entry.path.rpartition("/")[0] if entry.kind == "skill" else entry.path


def take_stock(repository: Repository) -> Stock:
    compiled, edits = compile_tree(repository, trees.snapshot(repository)), all_edits(repository)
    pending = {edit.header.entry for edit in edits if edit.state == "pending"}
    entries = {key: entry for entry in compiled.entries if (key := key_of(entry)) not in pending}
    deletions = [e for e in edits if e.header.action == "delete" and e.rejected_by != NO_VERDICT]
    refused = [edit.header for edit in deletions if edit.state in ("rejected", "reverted")]
    decided = {frozenset((header.entry, header.expect.removeprefix(FOLLOW))) for header in refused}
    protected = {header.entry for header in refused}
    protected |= {edit.header.expect.removeprefix(FOLLOW) for edit in deletions if edit.state == "pending"}
    protected |= {f"{kind}/{name}" for kind, name in added_entries(repository, compiled.tree)}
    protected |= {key for key, entry in entries.items() if entry.locked}
    times = _last_changes(repository)
    changed = {key: times[root_of(entry)] for key, entry in entries.items() if root_of(entry) in times}
    return Stock(repository, compiled, entries, changed, protected, decided)


def _last_changes(repository: Repository) -> dict[str, float]:
    if repository.head() is None:
        return {}
    options = ("--first-parent", "-m", "--no-renames", "--name-only", "-z", "--format=/%ct")
    folders = (repository.prefix + folder for folder in FOLDERS.values())
    times: dict[str, float] = {}
    when = 0.0
    for field in repository.git.fields(*PLAIN_LOG, *options, "HEAD", "--", *folders):
        if (text := field.lstrip("\n")).startswith("/"):
            when = float(text[1:])
        else:
            path = text.removeprefix(repository.prefix)
            times.setdefault("/".join(path.split("/")[:2]) if path.startswith("skills/") else path, when)
    return times
