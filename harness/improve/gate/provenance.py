"""Which self-edits a change holds, whether their evidence is intact, and whether they kept in bounds.

Files decide. A trailer can only add a demand, since a squash drops it and anyone can write one.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from harness.errors import UsageError
from harness.git.commits import listed
from harness.improve.edits.edit import EVIDENCE, Header, evidence_path
from harness.improve.edits.evidence import read_header, verify_evidence
from harness.improve.gate.change import Change, Commit
from harness.improve.gate.report import Finding, GatedEdit
from harness.improve.replay.pinned import pinned

_CLAIM = re.compile(r"(?m)^[ \t]*Edit-Id: *(e-[0-9a-f]+)\s*$")
_HASH = re.compile(r"(?m)^[ \t]*Evidence-SHA256: *(\w+)")
_BOUNDS = "A self-edit may touch only entries, its evidence and new evals."


@dataclass(frozen=True)
class Provenance:
    edits: tuple[GatedEdit, ...]
    findings: tuple[Finding, ...]
    judge_changes: tuple[str, ...]
    without_evidence: tuple[str, ...]
    added_evals: tuple[str, ...]


def provenance(change: Change) -> Provenance:
    prefix, hashes = change.repository.prefix, _claimed(change.commits)
    added: dict[str, Header] = {}
    removed: dict[str, Header] = {}
    findings: list[Finding] = []
    for path, difference in change.files.items():
        if not (edit := _edit_at(change, path)):
            continue
        old, new = change.content(difference.before), change.content(difference.after)
        if new is not None:
            findings += _intact(path, edit, old, new, hashes.get(edit))
        with suppress(UsageError):  # `_intact` has named the cause; damaged evidence may be deleted.
            if old is None or new is None:
                (removed if new is None else added)[edit] = read_header(new or old or b"")
    findings += [*_missing(change), *_abandoned(change, removed)]
    if not change.founding:
        findings += _out_of_bounds(change, added)
    named = {prefix + name for header in (*added.values(), *removed.values()) for name in header.files}
    return Provenance(
        (
            *_described(change, added),
            *(GatedEdit(e, h.entry, h.summary, "reverted") for e, h in removed.items()),
        ),
        tuple(dict.fromkeys(findings)),
        tuple(path for path, d in change.files.items() if _of_the_judge(change, path, d.before is not None)),
        tuple(path for path in change.files if change.kind_at(path) and path not in named),
        tuple(p for p, d in change.files.items() if change.inside(p).startswith("evals/") and not d.before),
    )


def _edit_at(change: Change, path: str) -> str | None:
    name = change.inside(path)
    is_evidence = name.startswith(EVIDENCE) and name.endswith(".jsonl")
    return name.removeprefix(EVIDENCE).removesuffix(".jsonl") if is_evidence else None


def _claimed(commits: list[Commit]) -> dict[str, str | None]:
    """The edits that messages name, each with the hash that it gives for the evidence."""
    found: dict[str, str | None] = {}
    for commit in commits:
        _, *parts = _CLAIM.split(commit.message)
        for edit, rest in zip(parts[::2], parts[1::2], strict=True):
            found.setdefault(edit, stated[1] if (stated := _HASH.search(rest)) else None)
    return found


def _intact(path: str, edit: str, old: bytes | None, new: bytes, sha256: str | None) -> list[Finding]:
    problems = verify_evidence(new, edit, sha256)
    if not problems and old is not None and old != new and not verify_evidence(old, edit):
        problems = ["The evidence was altered, and it may never change once it is added."]
    return [Finding("evidence", path, p.replace(evidence_path(edit), "The evidence")) for p in problems]


def _edits_of(change: Change, commit: Commit) -> list[str]:
    brought = (_edit_at(change, path) for path, each in commit.files.items() if each.before is None)
    return list(dict.fromkeys([*filter(None, brought), *_CLAIM.findall(commit.message)]))


def _missing(change: Change) -> Iterator[Finding]:
    """An edit that was made and wholly undone within the change needs none."""
    git, prefix = change.repository.git, change.repository.prefix
    for commit in change.commits:
        for edit in _edits_of(change, commit):
            path = prefix + evidence_path(edit)
            if path in change.files or git.resolve(f"{change.head}:{path}"):
                continue
            wrote = set(commit.files)
            with suppress(UsageError):
                wrote = {
                    prefix + name for name in read_header(git.blobs([f"{commit.id}:{path}"])[0] or b"").files
                }
            stays = [p for p in wrote & change.files.keys() if change.files[p].after == _after(commit, p)]
            if stays or (path not in commit.files and wrote & change.files.keys()):
                cause = f"The evidence of {edit} (commit {commit.id[:12]}) is missing."
                yield Finding("evidence", path, f"{cause} Restore it, or revert the whole edit.")


def _after(commit: Commit, path: str) -> object:
    return commit.files[path].after if path in commit.files else "untouched"


def _abandoned(change: Change, removed: Mapping[str, Header]) -> Iterator[Finding]:
    """A revert deletes evidence rightly, because it takes back what the edit wrote."""
    git, prefix = change.repository.git, change.repository.prefix
    for edit, header in removed.items():
        files = {prefix + name: each for name, each in header.files.items() if change.kind_at(prefix + name)}
        if files and files.keys().isdisjoint(change.files):
            present = listed(git, change.head, [path for path in files if ".." not in path])
            if any(present.get(path) not in (each.before, None) for path, each in files.items()):
                cause = f"The evidence is missing: it is deleted, while {header.entry} stays as it was."
                fix = f"Restore it, or undo the edit with `harness revert {edit}`."
                yield Finding("evidence", prefix + evidence_path(edit), f"{cause} {fix}")


def _of_the_judge(change: Change, path: str, existed: bool) -> str | None:
    """What part of the judge the file is, if any."""
    name = change.inside(path)
    if entry := change.locked(path):
        return f"the locked {entry.kind} {entry.name}"
    if change.kind_at(path) or _edit_at(change, path) or not change.watches(path):
        return None
    if name.startswith("evals/"):
        return "an existing case, or a file of one" if existed else None
    return "the harness's settings" if name else "a workflow, or another file of CI"


def _out_of_bounds(change: Change, added: Mapping[str, Header]) -> Iterator[Finding]:
    prefix = change.repository.prefix
    touched = {
        prefix + name: (edit, each.before is not None, True)
        for edit, header in added.items()
        for name, each in header.files.items()
    }
    for commit in change.commits:
        if edits := _edits_of(change, commit):
            # A squash may hold a person's work on the project as well, though never on the judge.
            alone = len(edits) == 1 and len(re.findall(r"(?m)^Edit-Id:", commit.message)) == 1
            alone = alone and not re.search(r"(?m)^\* ", commit.message.partition("Why:")[0])
            for path, each in commit.files.items():
                touched[path] = (edits[0], each.before is not None, alone)
            yield from _cases_changed(change, commit, edits[0])
    existing = listed(change.repository.git, change.base.tip or change.head, [f"{prefix}evals"])
    for path, (edit, existed, alone) in touched.items():
        if path in change.files or not change.watches(path):
            existed = path in existing or (
                existed and path in change.files and bool(change.files[path].before)
            )
            what = _of_the_judge(change, path, existed)
            if what := what or (alone and not change.watches(path) and "a file outside the harness") or None:
                fix = "A person's change to it belongs in a commit of its own."
                yield Finding("bounds", path, f"The self-edit {edit} changes {what}. {_BOUNDS} {fix}")


def _cases_changed(change: Change, commit: Commit, edit: str) -> Iterator[Finding]:
    """A new file in a case's folder changes that case."""
    repository = change.repository
    evals = [each for path, each in commit.files.items() if change.inside(path).startswith("evals/")]
    if not evals or any(each.before for each in evals) or not repository.git.resolve(f"{commit.id}^"):
        return
    was, now = (
        {case.path: case.digest for case in change.cases_at(at).cases}
        | {recording.path: recording.oid for recording in pinned(repository, at)}
        for at in (f"{commit.id}^", commit.id)
    )
    for path in (path for path in was if now.get(path) != was[path]):
        cause = f"The self-edit {edit} adds files that change an existing case."
        yield Finding("bounds", repository.prefix + path, f"{cause} {_BOUNDS}")


def _described(change: Change, added: Mapping[str, Header]) -> Iterator[GatedEdit]:
    prefix = change.repository.prefix
    built_on = {(name, each.before) for header in added.values() for name, each in header.files.items()}
    for edit, header in sorted(added.items(), key=lambda item: item[1].time):
        amended = any(
            (now.after if (now := change.files.get(prefix + name)) else each.before) != each.after
            and (name, each.after) not in built_on
            for name, each in header.files.items()
        )
        yield GatedEdit(edit, header.entry, header.summary, "amended" if amended else "intact")
