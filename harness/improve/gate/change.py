"""A change under the gate. All of it is read from Git's objects, and none from the checkout."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from harness.improve.edits.edit import Blob
from harness.improve.edits.edit import Change as Difference
from harness.improve.edits.history import PLAIN_LOG
from harness.improve.evals.cases import Cases, load_cases
from harness.improve.gate.bases import Base
from harness.repo import trees
from harness.repo.compile import compile_tree
from harness.repo.entry import FOLDERS, Compiled, Entry
from harness.repo.repository import COMPILED_PATHS, CONFIG, Repository
from harness.settings import Config, Kind

_CI = (".github/workflows/", ".github/actions/", ".gitlab-ci.yml", ".gitlab/", ".ci/", ".circleci/")
_OWNERS = ("CODEOWNERS", ".github/CODEOWNERS", "docs/CODEOWNERS")
_KINDS = {folder: kind for kind, folder in FOLDERS.items()}
_RAW = ("--raw", "-z", "--no-abbrev", "--no-renames", "--ignore-submodules=none")


@dataclass(frozen=True)
class Commit:
    id: str
    message: str
    files: dict[str, Difference]  # by path from the top


@dataclass(frozen=True)
class Change:
    repository: Repository
    base: Base
    head: str
    _cases: dict[str, Cases] = field(default_factory=dict, init=False, repr=False, compare=False)

    def inside(self, path: str) -> str:
        """A path from the top as one from the harness's folder; empty if it is no part of the harness."""
        name = path.removeprefix(self.repository.prefix) if path.startswith(self.repository.prefix) else ""
        return name if name.partition("/")[0] in (*COMPILED_PATHS, "evals", "runs") else ""

    def kind_at(self, path: str) -> Kind | None:
        return _KINDS.get(self.inside(path).partition("/")[0])

    def watches(self, path: str) -> bool:
        return bool(self.inside(path)) or path.startswith(_CI) or path in _OWNERS

    @functools.cached_property
    def files(self) -> dict[str, Difference]:
        """The files of the harness and of CI that differ from the merge base, by path from the top."""
        git = self.repository.git
        start = self.base.fork or self._nothing
        found = _differences(iter(git.fields("diff-tree", "-r", *_RAW, start, self.head)))
        return {path: difference for path, difference in found.items() if self.watches(path)}

    @functools.cached_property
    def commits(self) -> list[Commit]:
        """Those that touch a watched file, oldest first."""
        if self.base.tip is None:
            return []
        span, git = f"{self.base.tip}..{self.head}", self.repository.git
        layout = ("--no-merges", "--reverse", "--format=%H %B", "--encoding=UTF-8", "--no-relative")
        found: list[Commit] = []
        fields = iter(git.fields(*PLAIN_LOG, *layout, *_RAW, span, "--"))
        for record in fields:
            if record.lstrip("\n").startswith(":"):
                found[-1].files.update(_differences(iter([record.lstrip("\n"), next(fields)])))
            else:
                commit, _, message = record.lstrip("\n").partition(" ")
                found.append(Commit(commit, message, {}))
        return [commit for commit in found if any(map(self.watches, commit.files))]

    @functools.cached_property
    def before(self) -> Compiled:
        return self._compiled(self.base.fork)

    @functools.cached_property
    def after(self) -> Compiled:
        return self._compiled(self.head)

    @functools.cached_property
    def judge(self) -> Compiled:
        """The base as it is now, so that a branch from an old commit meets today's rules."""
        return self.before if self.base.tip == self.base.fork else self._compiled(self.base.tip)

    @functools.cached_property
    def founding(self) -> bool:
        """The base has no harness yet."""
        return CONFIG not in trees.files(self.repository, self.judge.tree)

    @functools.cached_property
    def policy(self) -> Config:
        if self.base.tip is None:  # No change is judged, only a harness by its own settings.
            return self.after.config
        return replace(Config(), prompt=self.after.config.prompt) if self.founding else self.judge.config

    @functools.cached_property
    def cases(self) -> Cases:
        return self.cases_at(self.base.tip)

    @functools.cached_property
    def added_cases(self) -> Cases:
        known = {case.name for case in self.cases.cases}
        found = self.cases_at(self.head).cases
        new = (case for case in found if self.repository.prefix + case.path in self.files)
        return Cases(tuple(case for case in new if case.name not in known), ())

    def cases_at(self, commit: str | None) -> Cases:
        if commit and commit not in self._cases:
            self._cases[commit] = load_cases(self.repository, commit)
        return self._cases[commit] if commit else Cases((), ())

    def content(self, blob: Blob | None) -> bytes | None:
        """One side of a changed file; None where that side lacks it."""
        if blob is None:
            return None
        known = blob[1] in self._contents
        return (self._contents[blob[1]] if known else self.repository.git.blobs([blob[1]])[0]) or b""

    @functools.cached_property
    def _contents(self) -> dict[str, bytes | None]:
        """In one call. A case's files may be large, so they are left to be read one at a time."""
        small = (each for path, each in self.files.items() if not self.inside(path).startswith("evals/"))
        ids = list({side[1] for each in small for side in (each.before, each.after) if side})
        return dict(zip(ids, self.repository.git.blobs(ids), strict=True))

    def locked(self, path: str) -> Entry | None:
        """The locked entry of the base that the path is part of."""
        name = self.inside(path).casefold()
        entries = (entry for entry in self.judge.entries if entry.locked)
        return next((e for e in entries if f"{name}/".startswith(f"{root_of(e.path).casefold()}/")), None)

    def _compiled(self, commit: str | None) -> Compiled:
        tree = trees.tree_at(self.repository, commit) if commit else self._nothing
        return compile_tree(self.repository, tree, strict=False)

    @functools.cached_property
    def _nothing(self) -> str:
        return self.repository.git("mktree")


def root_of(name: str) -> str:
    """The file, or a skill's folder, that makes up the entry which a path of the harness is part of."""
    return "/".join(name.split("/")[:2]) if name.startswith(f"{FOLDERS['skill']}/") else name


def _differences(fields: Iterator[str]) -> dict[str, Difference]:
    found = {}
    for facts in fields:
        old_mode, new_mode, old, new, _ = facts.removeprefix(":").split()
        found[next(fields)] = Difference(
            (old_mode, old) if old.strip("0") else None, (new_mode, new) if new.strip("0") else None
        )
    return found
