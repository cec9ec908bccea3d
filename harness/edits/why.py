"""How an entry came to be: each change to it, what caused that, and how the runs that saw it fared."""

import heapq
import os
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from harness.base.errors import UsageError
from harness.base.layer import Layer
from harness.edits.edit import Edit
from harness.edits.states import all_edits
from harness.edits.usage import Counts, Logged, latest_first, runs_with, shared_counts
from harness.entries import trees
from harness.entries.layers import on_disk
from harness.entries.names import kind_of, name_of, root_of
from harness.entries.project import Project
from harness.entries.repository import Repository, layers_of
from harness.git.history import log, shallow_boundary
from harness.git.objects import object_ids
from harness.trajectory import events as ev
from harness.trajectory.event import moment
from harness.trajectory.log import backwards
from harness.trajectory.store import Store


@dataclass(frozen=True)
class RunRecord:
    """Of a task or a chat, with its subagents."""

    run: str
    trees: tuple[str, ...]  # the harness trees from which it was shown the entry
    passed: bool | None  # the last result of each of its checks; None if it had none
    rating: str | None
    note: str


@dataclass(frozen=True)
class RunCounts:
    runs: int
    passed: int
    failed: int
    good: int
    bad: int


def tally(records: Iterable[RunRecord]) -> RunCounts:
    found = list(records)
    checks, ratings = [each.passed for each in found], [each.rating for each in found]
    return RunCounts(
        len(found), checks.count(True), checks.count(False), ratings.count("good"), ratings.count("bad")
    )


def run_records(runs: Iterable[Logged], entry: str) -> list[RunRecord]:
    """`entry` is kind/name."""
    families: dict[tuple[Path, str], list[ev.RunStarted]] = {}
    for store, start in runs:
        if start.kind.own_work:
            families.setdefault((store.folder, start.root), []).append(start)
    found = []
    for (folder, root), members in families.items():
        store = Store(folder)
        members.sort(key=lambda start: start.depth)
        trees = tuple(tree for start in members for tree in _shown_from(store.path(start.run), start, entry))
        checks: dict[str, bool] = {}
        for check in latest_first(store.path(members[0].run), ev.Checked):
            checks.setdefault(check.command, check.passed)
        rated = next((r for start in members for r in latest_first(store.path(start.run), ev.Rated)), None)
        passed = all(checks.values()) if checks else None
        found.append(
            RunRecord(root, trees, passed, rated.rating if rated else None, rated.note if rated else "")
        )
    return found


def _shown_from(path: Path, start: ev.RunStarted, entry: str) -> Iterator[str]:
    if entry in start.shown:
        yield from _trees(start)
    for event, _ in backwards(path, entry.encode() if entry.isascii() else b'"shown"'):
        if isinstance(event, ev.Message) and entry in event.shown:
            changes = latest_first(path, ev.HarnessChanged)
            yield from _trees(next((change for change in changes if change.seq < event.seq), start))


def _trees(event: ev.RunStarted | ev.HarnessChanged) -> list[str]:
    return [event.tree, *(each.tree for each in event.layers[1:])]


@dataclass(frozen=True)
class Revision:
    """An edit, in any state, or a commit that is no edit: a person's own change, a rewording, a revert."""

    layer: Layer
    commit: str
    time: str
    author: str
    subject: str
    edit: Edit | None
    runs: list[RunRecord]  # that saw the entry as this step left it


@dataclass(frozen=True)
class Story:
    entry: str  # kind/name
    layer: Layer  # the one whose version runs get
    path: str  # from the harness's folder; a skill's is its folder
    exists: bool
    shallow: bool  # the clone lacks older commits
    steps: list[Revision]  # latest first
    saw: list[RunRecord]  # any version, even one that was never committed
    others: list[RunRecord]
    teammates: Counts | None  # none if nobody shares counts


@dataclass(frozen=True)
class _Past:
    """Of one layer."""

    repository: Repository
    edits: list[Edit]
    present: set[str]  # as kind/name
    places: dict[str, list[str]]


def why(repository: Repository, reference: str, start: Path) -> Story:
    """`reference` is a name, kind/name, or a path from `start` or from a layer's folder."""
    pasts = [_past(layer) for layer in layers_of(repository)]
    entry = _resolve(pasts, reference, start)
    pasts = [past for past in pasts if entry in past.places]
    now = on_disk(repository, Project.at(start)).entries if len(pasts) > 1 else ()
    winner = next((each.layer for each in now if f"{each.kind}/{each.name}" == entry), None)
    main = next((past for past in pasts if past.repository.layer == winner), pasts[0])
    found = run_records(
        {start.run: (store, start) for p in pasts for store, start in runs_with(p.repository)}.values(), entry
    )
    saw, steps = [record for record in found if record.trees], list[Revision]()
    for past in pasts:
        own = _steps(past.repository, past.places[entry], [e for e in past.edits if e.header.entry == entry])
        if past is main or entry not in past.present:  # Otherwise the runs saw the one that hides it.
            _attribute(past.repository, past.places[entry], own, saw)
        steps = list(heapq.merge(steps, own, key=lambda step: moment(step.time), reverse=True))
    shared = shared_counts(main.repository)
    return Story(
        entry,
        main.repository.layer,
        main.places[entry][0],
        entry in main.present,
        any(shallow_boundary(past.repository.common_dir) for past in pasts),
        steps,
        saw,
        [each for each in found if not each.trees],
        shared.entries.get(entry, Counts()) if shared.people else None,
    )


def _past(repository: Repository) -> _Past:
    edits = [edit for edit in all_edits(repository) if not edit.damaged]
    files = list(trees.files(repository, trees.snapshot(repository)))
    return _Past(
        repository, edits, set(filter(None, map(_entry_at, files))), _places(repository, files, edits)
    )


def _entry_at(path: str) -> str | None:
    return f"{kind}/{name_of(kind, path)}" if (kind := kind_of(path)) else None


def _places(repository: Repository, present: list[str], edits: list[Edit]) -> dict[str, list[str]]:
    """Where each entry is, was or would be."""
    folders = repository.entry_paths
    past = log(repository.git, ["HEAD"], folders, only="D", every_side=True) if repository.head() else []
    paths = [*present, *(repository.inner(path) for commit in past for path in commit.files)]
    places: dict[str, dict[str, None]] = {}
    for path in (*paths, *(path for edit in edits for path in edit.changes)):
        if entry := _entry_at(path):
            places.setdefault(entry, {})[root_of(path)] = None
    return {entry: list(roots) for entry, roots in places.items()}


def _resolve(pasts: list[_Past], reference: str, start: Path) -> str:
    wanted = unicodedata.normalize("NFC", reference.strip()).rstrip("/")
    repository, paths, places = pasts[0].repository, [wanted], dict[str, list[str]]()
    for past in pasts:
        places |= {entry: [*places.get(entry, ()), *roots] for entry, roots in past.places.items()}
        paths.append(past.repository.inner(wanted))
        with suppress(ValueError):
            from_top = Path(os.path.realpath(start / wanted)).relative_to(past.repository.top)
            paths.append(past.repository.inner(from_top.as_posix()))
    found = [entry for entry in places if wanted in (entry, entry.partition("/")[2])] or [
        entry
        for entry, roots in places.items()
        if any(
            f"{path}/".startswith(f"{root}/") or path == root.rpartition(".")[0]
            for path in filter(None, paths)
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


def _steps(repository: Repository, roots: list[str], edits: list[Edit]) -> list[Revision]:
    """In Git's order, after the edits that are on no commit of HEAD."""
    head, paths = repository.head(), [repository.outer(root) for root in roots]
    commits = (
        log(repository.git, [head], paths, merges=False, every_side=True, by_ancestry=True) if head else []
    )
    steps, left = [], edits[::-1]
    for commit, time, author, subject in ((c.id, c.authored, c.author, c.subject) for c in commits):
        brought: list[Edit | None] = [edit for edit in left if edit.commit == commit]
        steps += [
            Revision(repository.layer, commit, time, author, subject, edit, []) for edit in brought or [None]
        ]
        left = [edit for edit in left if edit.commit != commit]
    return [*(Revision(e.layer, e.commit, e.header.time, "", e.header.summary, e, []) for e in left), *steps]


def _attribute(repository: Repository, roots: list[str], steps: list[Revision], saw: list[RunRecord]) -> None:
    """A run counts for the step that first wrote the text that it saw."""
    seen = sorted({tree for record in saw for tree in record.trees})
    names = [f"{step.commit}:{repository.outer(root)}" for step in steps for root in roots]
    said = object_ids(repository.git, [*names, *(f"{tree}:{root}" for tree in seen for root in roots)])
    versions = [{oid for oid in said[at : at + len(roots)] if oid} for at in range(0, len(said), len(roots))]
    writers: dict[str, Revision] = {}
    for step, version in zip(steps, versions, strict=False):
        # While it was pending, runs saw the edit as it was made, whatever it was reworded to.
        made = (blob[1] for blob in step.edit.changes.values() if blob) if step.edit else ()
        writers.update(dict.fromkeys((*version, *made), step))
    in_tree = dict(zip(seen, versions[len(steps) :], strict=True))
    for record in saw:
        for oid in {oid for tree in record.trees for oid in in_tree[tree]} & writers.keys():
            if not writers[oid].runs or writers[oid].runs[-1] is not record:
                writers[oid].runs.append(record)
