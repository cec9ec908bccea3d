"""What the changed files say: faults, the prompt's size, secrets, and the answers of holdout cases."""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator

from harness.conversation import Json
from harness.improve.edits.edit import Blob, Edit
from harness.improve.evals.case import Case
from harness.improve.gate.bases import find_base
from harness.improve.gate.change import Change
from harness.improve.gate.report import Finding, status_of
from harness.repo.check import check_tree
from harness.repo.documents import decode_loosely
from harness.repo.entry import Problem
from harness.repo.prompt import standing_tokens
from harness.repo.repository import CONFIG, Repository
from harness.trajectory.redaction import Redactor

_WORD = re.compile(r"\w{4,}")


def sound(repository: Repository, edit: Edit) -> bool:
    """Whether an edit with no code passes the static checks that making it has not made already."""
    change = Change(repository, find_base(repository, "HEAD", edit.commit, {}), edit.commit)
    return status_of([*faults(change), *leaks(change)]) == "passed"


def faults(change: Change) -> Iterator[Finding]:
    """One that the merge base had is not held against the change."""
    repository, prefix = change.repository, change.repository.prefix

    def problems(tree: str, commit: str | None) -> dict[tuple[str, str], Problem]:
        found = [*check_tree(repository, tree)[1], *change.cases_at(commit).problems]
        return {(problem.path, re.sub(r"[\d,]+", "", problem.cause)): problem for problem in found}

    known = problems(change.before.tree, change.base.fork)
    over_budget = False
    for key, problem in problems(change.after.tree, change.head).items():
        if key not in known:
            over_budget |= "prompt.budget" in problem.fix
            line = f"Line {problem.line}: " if problem.line else ""
            message = f"{line}{problem.cause} {problem.fix}".strip()
            check = "budget" if "prompt.budget" in problem.fix else "files"
            yield Finding(check, prefix + problem.path, message, problem.severity)
    tokens, budget = standing_tokens(change.after), change.policy.prompt.budget
    if not over_budget and tokens > max(budget, standing_tokens(change.before)):
        cause = f"Standing entries take {tokens:,} tokens, over the base's prompt budget of {budget:,}."
        fix = "Shorten or unpin some, or first raise `prompt.budget` in a change of its own."
        yield Finding("budget", prefix + CONFIG, f"{cause} {fix}")


def secrets(change: Change, redactor: Redactor) -> Iterator[Finding]:
    """In every commit: a secret that a later one takes out is still in the history."""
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
    for path, each in change.files.items() if holdout else ():
        if change.kind_at(path) and each.after:
            old, new = (_plain(_text(change, side)) for side in (each.before, each.after))
            for case in holdout:
                if _gives_away(case, new) and not _gives_away(case, old):
                    cause = f"It holds the answer of the holdout case {case.name}."
                    yield Finding("holdout", path, f"{cause} Keep the method, and take the answer out.")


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
