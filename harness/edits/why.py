"""How an entry came to be: each change to it, what caused that, and how the runs that saw it fared."""

import os
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import TypeVar

from harness.base.errors import UsageError
from harness.edits.edit import Edit
from harness.edits.states import all_edits
from harness.entries import trees
from harness.entries.entry import FOLDERS, kind_of, name_of, root_of
from harness.entries.repository import Repository
from harness.git.history import log, shallow_boundary
from harness.git.objects import object_ids
from harness.trajectory import events as ev
from harness.trajectory.event import Event
from harness.trajectory.log import backwards
from harness.trajectory.store import Store

AnyEvent = TypeVar("AnyEvent", bound=Event)


@dataclass(frozen=True)
class RunRecord:
    """Of a task or a chat, with its subagents."""

    run: str
    trees: tuple[str, ...]  # the harness trees from which it was shown the entry
    passed: bool | None  # the last result of each of its checks; None if it had none
    rating: str | None
    note: str


@dataclass(frozen=True)
class Tally:
    runs: int
    passed: int
    failed: int
    good: int
    bad: int


def tally(records: Iterable[RunRecord]) -> Tally:
    found = list(records)
    checks, ratings = [each.passed for each in found], [each.rating for each in found]
    return Tally(
        len(found), checks.count(True), checks.count(False), ratings.count("good"), ratings.count("bad")
    )


def run_records(store: Store, entry: str) -> list[RunRecord]:
    """Latest first. `entry` is kind/name."""
    families: dict[str, list[ev.RunStarted]] = {}
    for start in store.starts():
        if start.purpose in ("task", "chat"):
            families.setdefault(start.root, []).append(start)
    found = []
    for root, members in families.items():
        members.sort(key=lambda start: start.depth)
        trees = tuple(tree for start in members for tree in _shown_from(store.path(start.run), start, entry))
        checks: dict[str, bool] = {}
        for check in _latest_first(store.path(members[0].run), ev.Checked):
            checks.setdefault(check.command, check.passed)
        rated = next((r for start in members for r in _latest_first(store.path(start.run), ev.Rated)), None)
        passed = all(checks.values()) if checks else None
        found.append(
            RunRecord(root, trees, passed, rated.rating if rated else None, rated.note if rated else "")
        )
    return found


def _shown_from(path: Path, start: ev.RunStarted, entry: str) -> Iterator[str]:
    if entry in start.shown:
        yield start.tree
    for event, _ in backwards(path, entry.encode() if entry.isascii() else b'"shown"'):
        if isinstance(event, ev.Message) and entry in event.shown:
            changes = _latest_first(path, ev.HarnessChanged)
            yield next((change.tree for change in changes if change.seq < event.seq), start.tree)


def _latest_first(path: Path, kind: type[AnyEvent]) -> Iterator[AnyEvent]:
    found = backwards(path, f'"{kind.__struct_config__.tag}"'.encode())
    return (event for event, _ in found if isinstance(event, kind))


@dataclass(frozen=True)
class Step:
    """An edit, in any state, or a commit that is no edit: a person's own change, a rewording, a revert."""

    commit: str
    time: str
    author: str
    subject: str
    edit: Edit | None
    runs: list[RunRecord]  # that saw the entry as this step left it


@dataclass(frozen=True)
class Story:
    entry: str  # kind/name
    path: str  # from the harness's folder; a skill's is its folder
    exists: bool
    shallow: bool  # the clone lacks older commits
    steps: list[Step]  # latest first
    saw: list[RunRecord]  # any version, even one that was never committed
    others: list[RunRecord]


def why(repository: Repository, reference: str, start: Path) -> Story:
    """`reference` is a name, kind/name, or a path from `start` or from the harness's folder."""
    edits = [edit for edit in all_edits(repository) if not edit.damaged]
    present = list(trees.files(repository, trees.snapshot(repository)))
    places = _places(repository, present, edits)
    entry = _resolve(repository, reference, start, places)
    roots, own = places[entry], [edit for edit in edits if edit.header.entry == entry]
    steps = _steps(repository, roots, own)
    found = run_records(Store(repository.runs), entry)
    saw = [record for record in found if record.trees]
    _attribute(repository, roots, steps, saw)
    exists = any(_entry_at(path) == entry for path in present)
    shallow = bool(shallow_boundary(repository.common_dir))
    return Story(entry, roots[0], exists, shallow, steps, saw, [each for each in found if not each.trees])


def _entry_at(path: str) -> str | None:
    return f"{kind}/{name_of(kind, path)}" if (kind := kind_of(path)) else None


def _places(repository: Repository, present: list[str], edits: list[Edit]) -> dict[str, list[str]]:
    """Where each entry is, was or would be."""
    folders = [repository.prefix + folder for folder in FOLDERS.values()]
    past = log(repository.git, ["HEAD"], folders, only="D", every_side=True) if repository.head() else []
    paths = [*present, *(path.removeprefix(repository.prefix) for commit in past for path in commit.files)]
    places: dict[str, dict[str, None]] = {}
    for path in (*paths, *(path for edit in edits for path in edit.changes)):
        if entry := _entry_at(path):
            places.setdefault(entry, {})[root_of(path)] = None
    return {entry: list(roots) for entry, roots in places.items()}


def _resolve(repository: Repository, reference: str, start: Path, places: dict[str, list[str]]) -> str:
    wanted = unicodedata.normalize("NFC", reference.strip()).rstrip("/")
    paths = [wanted, wanted.removeprefix(repository.prefix)]
    with suppress(ValueError):
        paths.append(Path(os.path.realpath(start / wanted)).relative_to(repository.folder).as_posix())
    found = [entry for entry in places if wanted in (entry, entry.partition("/")[2])] or [
        entry
        for entry, roots in places.items()
        if any(
            f"{path}/".startswith(f"{root}/") or path == root.rpartition(".")[0]
            for path in paths
            for root in roots
        )
    ]
    if len(found) > 1:
        raise UsageError(f"{reference!r} fits {' and '.join(sorted(found))}. Give one of those.")
    if not found:
        names = {entry.partition("/")[2]: entry for entry in places}
        close = get_close_matches(wanted.rpartition("/")[2].lower(), names, n=1)
        hint = f"Did you mean {names[close[0]]}?" if close else "`harness compile` lists the entries."
        raise UsageError(f"{repository.folder} has no entry {reference!r}, now or in its history. {hint}")
    return found[0]


def _steps(repository: Repository, roots: list[str], edits: list[Edit]) -> list[Step]:
    """In Git's order, after the edits that are on no commit of HEAD."""
    head, paths = repository.head(), [repository.prefix + root for root in roots]
    commits = (
        log(repository.git, [head], paths, merges=False, every_side=True, by_ancestry=True) if head else []
    )
    steps, left = [], edits[::-1]
    for commit, time, author, subject in ((c.id, c.authored, c.author, c.subject) for c in commits):
        brought: list[Edit | None] = [edit for edit in left if edit.commit == commit]
        steps += [Step(commit, time, author, subject, edit, []) for edit in brought or [None]]
        left = [edit for edit in left if edit.commit != commit]
    return [*(Step(e.commit, e.header.time, "", e.header.summary, e, []) for e in left), *steps]


def _attribute(repository: Repository, roots: list[str], steps: list[Step], saw: list[RunRecord]) -> None:
    """A run counts for the step that first wrote the text that it saw."""
    seen = sorted({tree for record in saw for tree in record.trees})
    names = [*(f"{step.commit}:{repository.prefix}" for step in steps), *(f"{tree}:" for tree in seen)]
    said = object_ids(repository.git, [name + root for name in names for root in roots])
    versions = [
        {oid for oid in said[at : at + len(roots)] if oid}
        for at in range(0, len(names) * len(roots), len(roots))
    ]
    writers: dict[str, Step] = {}
    for step, version in zip(steps, versions, strict=False):
        # While it was pending, runs saw the edit as it was made, whatever it was reworded to.
        made = (blob[1] for blob in step.edit.changes.values() if blob) if step.edit else ()
        writers.update(dict.fromkeys((*version, *made), step))
    in_tree = dict(zip(seen, versions[len(steps) :], strict=True))
    for record in saw:
        for oid in {oid for tree in record.trees for oid in in_tree[tree]} & writers.keys():
            if not writers[oid].runs or writers[oid].runs[-1] is not record:
                writers[oid].runs.append(record)
