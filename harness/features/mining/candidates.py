"""The commits and merges of a history that changed both code and tests."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from harness.git import history
from harness.git.command import Git
from harness.git.history import Commit, Difference
from harness.git.objects import SUBMODULE
from harness.workspace.recipes import is_manifest

MAX_FILES = 20  # of code, and of tests. A larger change is seldom one task.
TEST_NAME = re.compile(
    r"(.*/)?(tests?\.\w+|test[_-][^/]*|[^/]*[._-](tests?|spec)\.\w+|[^/]*[a-z]Tests?\.\w+)"
)
_TEST_SUPPORT = re.compile(r"(.*/)?((tests?|specs?|testdata|__(tests|mocks|snapshots)__)/.*|conftest\.py)")
_NOT_CODE = re.compile(r"(\.|docs?/|examples?/).*|.*\.(md|rst|txt|adoc)|(.*/)?[A-Z]+")
_TRAILER = re.compile(r"(?im)^([\w-]+-by|change-id): .*\n?|^\(cherry picked from .*\n?")


@dataclass(frozen=True)
class Candidate:
    """A merge counts as one change to its first parent."""

    commit: str
    parent: str
    date: datetime
    message: str  # for a merge, with those of the commits that it brought in
    commits: frozenset[str]  # itself, and those
    tests: dict[str, Difference]
    fix: dict[str, Difference]  # all else that it changed

    @property
    def title(self) -> str:
        return self.message.partition("\n")[0]


def is_test(path: str) -> bool:
    return bool(TEST_NAME.fullmatch(path) or _TEST_SUPPORT.fullmatch(path))


def is_code(path: str) -> bool:
    return not (is_test(path) or is_manifest(path) or _NOT_CODE.fullmatch(path))


class ProjectHistory:
    """`own` are the harness's paths, whose changes are none of the project's."""

    def __init__(self, git: Git, revisions: str, own: tuple[str, ...]) -> None:
        self._git, self._own = git, tuple(f"{path}/" for path in own)
        self.commits = {commit.id: commit for commit in history.log(git, [revisions])}
        self._main_line = set(history.commit_ids(git, ["HEAD"], first_parent=True))
        self.read = 0  # how many commits have been looked at

    def candidates(self) -> Iterator[Candidate]:
        """Newest first, so a merge comes before its own commits."""
        for commit in self.commits.values():
            self.read += 1
            if commit.parents and (found := self._candidate(commit)):
                yield found

    def _candidate(self, commit: Commit) -> Candidate | None:
        parent, *others = commit.parents
        if not self._main_line.isdisjoint(others):
            return None  # It only brought a branch up to date.
        changed = {
            path: difference
            for path, difference in history.differences(self._git, parent, commit.id).items()
            if not f"{path}/".startswith(self._own)
            and all(not side or side[0] != SUBMODULE for side in difference)
        }
        tests = {path: each for path, each in changed.items() if is_test(path) and each.after}
        if not (0 < len(tests) <= MAX_FILES and 0 < sum(map(is_code, changed)) <= MAX_FILES):
            return None
        merged = history.log(self._git, [f"{parent}..{commit.id}"]) if others else [commit]
        ids = frozenset(each.id for each in merged)
        if any(not ids.isdisjoint(each.parents[1:]) for each in merged if each.id != commit.id):
            return None  # It gathers other merges, each of which is a candidate.
        fix = {path: each for path, each in changed.items() if path not in tests}
        date = datetime.fromisoformat(commit.committed)
        return Candidate(commit.id, parent, date, _message(commit, merged), ids, tests, fix)


def _message(commit: Commit, merged: list[Commit]) -> str:
    own = commit.body if commit.parents[1:] and commit.subject.startswith("Merge") else commit.message
    texts = [own, *(each.message for each in reversed(merged) if not each.parents[1:])]
    parts = (part.strip() for text in texts for part in _TRAILER.sub("", text).split("\n\n"))
    return "\n\n".join(dict.fromkeys(filter(None, parts))) or commit.subject
