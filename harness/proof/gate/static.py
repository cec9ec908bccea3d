"""What the changed files say, and whether the self-edits among them have their evidence and kept in bounds.

Files decide. A trailer can only add a demand, since a squash drops it and anyone can write one.
"""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from harness.base.conversation import Json
from harness.base.errors import UsageError
from harness.base.redaction import Redactor
from harness.edits.edit import EVIDENCE, Blob, Edit, Header, evidence_path
from harness.edits.evidence import read_header, verify_evidence
from harness.entries.cases import Case
from harness.entries.check import OverBudget, check_tree, schema_problems
from harness.entries.documents import decode_loosely
from harness.entries.entry import Compiled, Problem
from harness.entries.prompt import standing_tokens
from harness.entries.repository import CONFIG, Repository
from harness.git.history import Commit
from harness.git.objects import listed
from harness.proof.gate.change import Change, find_base
from harness.proof.gate.report import Finding, GatedEdit, status_of
from harness.proof.replay.recording import pinned

Author = Literal["agent", "person", "revert"]
_WORD = re.compile(r"\w{4,}")
_CLAIM = re.compile(r"(?m)^[ \t]*Edit-Id: *(e-[0-9a-f]+)\s*$")
_HASH = re.compile(r"(?m)^[ \t]*Evidence-SHA256: *(\w+)")
_BOUNDS = "A self-edit may touch only entries, its evidence and new evals."


def sound(repository: Repository, edit: Edit) -> bool:
    """Whether an edit with no code passes the static checks that making it has not made already."""
    change = Change(repository, find_base(repository, "HEAD", edit.commit, {}), edit.commit)
    return status_of(each for each in (*faults(change), *leaks(change)) if not each.inherited) == "passed"


def faults(change: Change) -> Iterator[Finding]:
    """Every error of the head, and the warnings that the change adds."""
    repository, prefix = change.repository, change.repository.prefix

    def problems(compiled: Compiled, other: Compiled, commit: str | None) -> dict[tuple[str, str], Problem]:
        found = [*check_tree(repository, compiled.tree)[1], *change.cases_at(commit).problems]
        found += schema_problems(repository, compiled, other)
        return {(problem.path, re.sub(r"[\d,]+", "", problem.cause)): problem for problem in found}

    known = problems(change.before, change.after, change.base.fork)
    over_budget = False
    for key, problem in problems(change.after, change.before, change.head).items():
        if key not in known or problem.severity == "error":
            over_budget |= isinstance(problem, OverBudget) and key not in known
            line = f"Line {problem.line}: " if problem.line else ""
            message = f"{line}{problem.cause} {problem.fix}".strip()
            check = "budget" if isinstance(problem, OverBudget) else "files"
            finding = Finding(check, repository.outer(problem.path), message, problem.severity)
            yield finding.as_inherited() if key in known else finding
    tokens, budget = standing_tokens(change.after), change.policy.prompt.budget
    if not over_budget and tokens > max(budget, standing_tokens(change.before)):
        cause = f"Standing entries take {tokens:,} tokens, over the base's prompt budget of {budget:,}."
        fix = "Shorten or unpin some, or first raise `prompt.budget` in a change of its own."
        yield Finding("budget", prefix + CONFIG, f"{cause} {fix}")


def secrets(change: Change, redactor: Redactor) -> Iterator[Finding]:
    """In every commit: a secret that a later one takes out is still in the history."""
    kept = dict(change.unchanged)
    versions = {(path, each.after): "" for path, each in change.files.items()}
    for commit in change.commits:
        for path in filter(change.watches, commit.files):
            versions.setdefault((path, commit.files[path].after), f" in commit {commit.id[:12]}")
    for (path, blob), where in versions.items():
        if not (text := _text(change, blob)) or not _secret_in(path, text, redactor):
            continue
        old = change.repository.git.blobs([f"{change.base.fork}:{path}"])[0] if change.base.fork else None
        if what := _secret_in(path, _new_lines(decode_loosely(old or b""), text), redactor):
            fix = "Take it out of the branch's history, and revoke it if it was pushed."
            yield Finding("secret", path, f"It holds a secret{where}: {what}. {fix}")
        elif not where and change.kind_at(path):
            kept[path] = text
    for path, text in kept.items():
        if what := _secret_in(path, text, redactor):
            yield Finding(
                "secret", path, f"It holds a secret: {what}. Take it out, and revoke it."
            ).as_inherited()


def _secret_in(path: str, text: str, redactor: Redactor) -> str | None:
    """Evidence and recordings are read as they were redacted, value by value."""
    if not path.endswith(".jsonl"):
        return redactor.holds_secret(text)
    for line in text.split("\n"):
        try:  # Pair by pair, or a key that comes twice would hide its first value.
            found = redactor.json_holds_secret(json.loads(line, object_pairs_hook=_each_alone))
        except (ValueError, RecursionError):
            found = redactor.holds_secret(line)
        if found:
            return found
    return None


def _each_alone(pairs: list[tuple[str, Json]]) -> Json:
    return [{key: value} for key, value in pairs]


def leaks(change: Change) -> Iterator[Finding]:
    holdout = [case for case in (*change.cases.cases, *change.added_cases.cases) if case.split == "holdout"]
    if not holdout:
        return
    texts = {path: (text, text) for path, text in change.unchanged.items()}
    texts |= {
        p: (_text(change, d.before), _text(change, d.after))
        for p, d in change.files.items()
        if change.kind_at(p)
    }
    for path, (old, new) in texts.items():
        plain = _plain(new) if change.kind_at(path) else ""
        for case in (case for case in holdout if _gives_away(case, plain)):
            cause = f"It holds the answer of the holdout case {case.name}."
            finding = Finding("holdout", path, f"{cause} Keep the method, and take the answer out.")
            known = case in change.cases.cases and _gives_away(case, _plain(old))
            yield finding.as_inherited() if known else finding


def _gives_away(case: Case, text: str) -> bool:
    """An answer such as `42` or `yes` occurs by chance, so it counts only beside the task's own words."""
    task = _plain(case.task)
    for answer in filter(None, map(_plain, _answers(case))):
        whole = re.compile(rf"(?<!\w){re.escape(answer)}(?!\w)")
        if whole.search(text) and not whole.search(task):
            words = set(_WORD.findall(task))
            rare = len(answer) >= (5 if re.search(r"[\d_-]", answer) else 12)
            if rare or len(words & set(_WORD.findall(text))) * 2 >= max(len(words), 1):
                return True
    return False


def _answers(case: Case) -> Iterable[str]:
    for check in case.checks:
        if check.kind in ("equals", "contains"):
            yield check.value
        elif check.kind == "matches":
            bare = re.sub(r"^\(\?\w+\)|\\b|\\s\*|^\^|\$$", "", check.value)
            if not re.search(r"(?<!\\)[\[(|*+?{]|\\\w", bare):
                yield bare.replace("\\", "")


def _plain(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return re.sub(r"(?<=\d)[,_'](?=\d{3}(?!\d))", "", text)


def _text(change: Change, blob: Blob | None) -> str:
    return decode_loosely(change.content(blob) or b"")


def _new_lines(old: str, new: str) -> str:
    known = set(old.split("\n"))
    return "\n".join(line for line in new.split("\n") if line not in known)


@dataclass(frozen=True)
class Provenance:
    edits: tuple[GatedEdit, ...] = ()
    findings: tuple[Finding, ...] = ()
    judge_changes: tuple[str, ...] = ()
    without_evidence: tuple[str, ...] = ()
    added_evals: tuple[str, ...] = ()
    authors: Mapping[str, Author] = field(default_factory=dict)  # of each changed file

    def author_of(self, skill: str, tests: bool) -> Author:
        """Who changed the skill in this folder: its `tests`, if any of those changed."""
        authors = self.authors.items()
        found = {who for path, who in authors if tests and path.startswith(f"{skill}tests/")}
        found = found or {who for path, who in authors if path.startswith(skill)}
        return "agent" if "agent" in found else "revert" if found == {"revert"} else "person"


def provenance(change: Change) -> Provenance:
    repository, hashes = change.repository, _claimed(change.commits)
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
    named = {
        repository.outer(name) for header in (*added.values(), *removed.values()) for name in header.files
    }
    return Provenance(
        (
            *_described(change, added),
            *(GatedEdit(e, h.entry, h.summary, "reverted") for e, h in removed.items()),
        ),
        tuple(dict.fromkeys(findings)),
        tuple(
            path for path, d in change.files.items() if _part_in_judging(change, path, d.before is not None)
        ),
        tuple(path for path in change.files if change.kind_at(path) and path not in named),
        tuple(p for p, d in change.files.items() if change.inside(p).startswith("evals/") and not d.before),
        _authors(change, added, removed),
    )


def _authors(change: Change, added: Mapping[str, Header], removed: Mapping[str, Header]) -> dict[str, Author]:
    repository = change.repository
    authors: dict[str, Author] = dict.fromkeys(change.files, "person")
    for name, made in (item for header in removed.values() for item in header.files.items()):
        if (now := change.files.get(repository.outer(name))) and now.after == made.before:
            authors[repository.outer(name)] = "revert"
    by_agent = {repository.outer(name) for header in added.values() for name in header.files}
    by_agent.update(path for commit in change.commits if _edits_of(change, commit) for path in commit.files)
    return authors | dict.fromkeys(by_agent & authors.keys(), "agent")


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
    repository, git = change.repository, change.repository.git
    for commit in change.commits:
        for edit in _edits_of(change, commit):
            path = repository.outer(evidence_path(edit))
            if path in change.files or git.resolve(f"{change.head}:{path}"):
                continue
            wrote = set(commit.files)
            with suppress(UsageError):
                wrote = {
                    repository.outer(name)
                    for name in read_header(git.blobs([f"{commit.id}:{path}"])[0] or b"").files
                }
            stays = [p for p in wrote & change.files.keys() if change.files[p].after == _after(commit, p)]
            if stays or (path not in commit.files and wrote & change.files.keys()):
                cause = f"The evidence of {edit} (commit {commit.id[:12]}) is missing."
                yield Finding("evidence", path, f"{cause} Restore it, or revert the whole edit.")


def _after(commit: Commit, path: str) -> object:
    return commit.files[path].after if path in commit.files else "untouched"


def _abandoned(change: Change, removed: Mapping[str, Header]) -> Iterator[Finding]:
    """A revert deletes evidence rightly, because it takes back what the edit wrote."""
    repository, git = change.repository, change.repository.git
    for edit, header in removed.items():
        files = {
            repository.outer(name): each
            for name, each in header.files.items()
            if change.kind_at(repository.outer(name))
        }
        if files and files.keys().isdisjoint(change.files):
            present = listed(git, change.head, [path for path in files if ".." not in path])
            if any(present.get(path) not in (each.before, None) for path, each in files.items()):
                cause = f"The evidence is missing: it is deleted, while {header.entry} stays as it was."
                fix = f"Restore it, or undo the edit with `harness revert {edit}`."
                yield Finding("evidence", repository.outer(evidence_path(edit)), f"{cause} {fix}")


def _part_in_judging(change: Change, path: str, existed: bool) -> str | None:
    """What part the file has in judging a change, if any."""
    name = change.inside(path)
    if entry := change.locked(path):
        return f"the locked {entry.kind} {entry.name}"
    if change.kind_at(path) or _edit_at(change, path) or not change.watches(path):
        return None
    if name.startswith("evals/"):
        return "an existing case, or a file of one" if existed else None
    return "the harness's settings" if name else "a workflow, or another file of CI"


def _out_of_bounds(change: Change, added: Mapping[str, Header]) -> Iterator[Finding]:
    repository = change.repository
    touched = {
        repository.outer(name): (edit, each.before is not None, True)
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
    existing = listed(change.repository.git, change.base.tip or change.head, [repository.outer("evals")])
    for path, (edit, existed, alone) in touched.items():
        if path in change.files or not change.watches(path):
            existed = path in existing or (
                existed and path in change.files and bool(change.files[path].before)
            )
            what = _part_in_judging(change, path, existed)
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
        yield Finding("bounds", repository.outer(path), f"{cause} {_BOUNDS}")


def _described(change: Change, added: Mapping[str, Header]) -> Iterator[GatedEdit]:
    repository = change.repository
    built_on = {(name, each.before) for header in added.values() for name, each in header.files.items()}
    for edit, header in sorted(added.items(), key=lambda item: item[1].time):
        amended = any(
            (now.after if (now := change.files.get(repository.outer(name))) else each.before) != each.after
            and (name, each.after) not in built_on
            for name, each in header.files.items()
        )
        yield GatedEdit(edit, header.entry, header.summary, "amended" if amended else "intact")
