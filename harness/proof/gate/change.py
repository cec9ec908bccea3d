"""A change under the gate: its base, and the terms on which its code runs. All is read from Git's objects."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from msgspec import structs

from harness.base.errors import UsageError
from harness.base.run_settings import Kind
from harness.base.settings import Config, KernelSettings, SandboxSettings
from harness.base.text import one_line
from harness.edits.edit import Blob
from harness.entries import trees, trust
from harness.entries.cases import Cases, load_cases
from harness.entries.compile import compile_tree
from harness.entries.documents import decode_loosely
from harness.entries.entry import Compiled, Entry
from harness.entries.names import kind_under, place_of, root_of
from harness.entries.repository import COMPILED_PATHS, CONFIG, Repository
from harness.git import remotes
from harness.git.history import (
    Commit,
    Difference,
    commit_ids,
    differences,
    is_ancestor,
    log,
    merge_base,
    shallow_boundary,
)
from harness.git.objects import OBJECT_ID, write_tree
from harness.git.refs import head_ref, is_branch_name
from harness.git.remotes import Depth, TransferFailed
from harness.kernel import sandbox
from harness.runtime.request import RunRequest

_DEPTHS: tuple[Depth, ...] = (50, 1000, "all")
_USUAL = ("main", "master")
_CI = (".github/workflows/", ".github/actions/", ".gitlab-ci.yml", ".gitlab/", ".ci/", ".circleci/")
_OWNERS = ("CODEOWNERS", ".github/CODEOWNERS", "docs/CODEOWNERS")


@dataclass(frozen=True)
class Base:
    tip: str | None  # None where nothing comes before the change
    fork: str | None  # the merge base
    reason: str
    guessed: bool = False  # No branch vouches for it, so the work under test may have begun earlier.


def find_base(repository: Repository, wanted: str | None, head: str, environ: Mapping[str, str]) -> Base:
    names = remotes.remote_names(repository.git)
    remote = "origin" if "origin" in names else next(iter(names), None)
    name, reason = (wanted, wanted) if wanted is not None else _default(repository, remote, head, environ)
    if name is None:
        return Base(None, None, reason)
    said = ""
    for depth in _DEPTHS:
        if (found := _settled(repository, remote, name, head)) or not remote:
            break
        shallow = bool(shallow_boundary(repository.common_dir))
        said = _fetch(repository, remote, name, head, depth if shallow else None)
        if (found := _settled(repository, remote, name, head)) or not shallow:
            break
    if found:
        return Base(*found, reason, guessed=wanted is None and name == f"{head}^")
    if shallow_boundary(repository.common_dir):
        raise UsageError(
            f"This clone is shallow, and the base ({reason}) could not be fetched. {said} "
            "Run `git fetch --unshallow`, or clone with the whole history (`fetch-depth: 0`)."
        )
    if _tip(repository, remote, name):
        raise UsageError(f"The base ({reason}) and {head[:12]} share no history. Name another with --base.")
    raise UsageError(f"The base, {name!r}, is not a revision of {repository.top}. Name another with --base.")


def _default(
    repository: Repository, remote: str | None, head: str, environ: Mapping[str, str]
) -> tuple[str | None, str]:
    git = repository.git
    # In a fork's own pipeline, the remote's branch of that name is the fork's.
    forked = environ.get("CI_MERGE_REQUEST_PROJECT_ID") != environ.get("CI_PROJECT_ID")
    target = environ.get("GITHUB_BASE_REF") or environ.get("CI_MERGE_REQUEST_TARGET_BRANCH_NAME")
    if (commit := environ.get("CI_MERGE_REQUEST_DIFF_BASE_SHA")) and (forked or not target):
        return commit, "the merge request's base"
    if target:
        return f"refs/remotes/{remote}/{target}" if remote else target, f"{target}, the request's target"
    if remote and (branch := _default_branch(repository, remote)):
        return f"refs/remotes/{remote}/{branch}", f"{remote}/{branch}, the remote's default branch"
    if shallow_boundary(repository.common_dir):
        raise UsageError(
            "This clone is shallow, and its remote's default branch could not be found. "
            "Run `git fetch --unshallow`, and name the base with --base."
        )
    for branch in _USUAL:
        if git.resolve(f"refs/heads/{branch}") and not is_ancestor(git, head, f"refs/heads/{branch}"):
            return f"refs/heads/{branch}", f"{branch}, as no remote has a default branch"
    if git.resolve(f"{head}^"):
        return f"{head}^", "the commit before, as there is no other branch to compare with"
    return None, "nothing, as this is the first commit"


def _default_branch(repository: Repository, remote: str) -> str | None:
    git, prefix = repository.git, f"refs/remotes/{remote}/"
    known = head_ref(git, remote)
    if known and not shallow_boundary(repository.common_dir):
        return known.removeprefix(prefix)
    usual = next((branch for branch in _USUAL if git.resolve(prefix + branch)), None)
    if usual and not shallow_boundary(repository.common_dir):
        return usual
    try:
        return remotes.advertised(git, remote).head or usual
    except TransferFailed:  # The caller says what to do without it.
        return usual


def _tip(repository: Repository, remote: str | None, name: str) -> str | None:
    return repository.git.commit_of(name) or repository.git.commit_of(f"refs/remotes/{remote}/{name}")


def _settled(repository: Repository, remote: str | None, name: str, head: str) -> tuple[str, str] | None:
    """The base's tip and the merge base, once every commit of the change is here with its parents."""
    tip = _tip(repository, remote, name)
    if not tip or not (fork := merge_base(repository.git, tip, head)):
        return None
    cut = shallow_boundary(repository.common_dir)
    return None if cut and cut & set(commit_ids(repository.git, [f"{tip}..{head}"])) else (tip, fork)


def _fetch(repository: Repository, remote: str, name: str, head: str, depth: Depth | None) -> str:
    """What Git said if it failed. Only objects and the remote's own branch are written."""
    branch = re.split(r"[~^]", name)[0].removeprefix("refs/remotes/").removeprefix(f"{remote}/")
    wanted: list[str | tuple[str, str]] = []
    if OBJECT_ID.fullmatch(branch):
        wanted = [branch]
    elif is_branch_name(repository.git, branch):
        wanted = [(f"refs/heads/{branch}", f"refs/remotes/{remote}/{branch}")]
    # The remote may lack the head, which is then a local commit, or the name, which is then no branch.
    for sources in ([*wanted, head], wanted, []):
        try:
            remotes.fetch(repository.git, remote, sources, deepen=depth)
            return ""
        except TransferFailed as failure:
            said = str(failure)
    return f"Git said: {one_line(said, 300)}"


@dataclass(frozen=True)
class Change:
    repository: Repository
    base: Base
    head: str
    _cases: dict[str, Cases] = field(default_factory=dict, init=False, repr=False, compare=False)

    def inside(self, path: str) -> str:
        """A path from the top as one from the harness's folder; empty if it is no part of the harness."""
        name = self.repository.inner(path)
        own = name.partition("/")[0] in (*COMPILED_PATHS, "evals", "runs")
        return name if own or (self.repository.beside and place_of(name)) else ""

    def kind_at(self, path: str) -> Kind | None:
        return kind_under(self.inside(path))

    def watches(self, path: str) -> bool:
        return bool(self.inside(path)) or path.startswith(_CI) or path in _OWNERS

    @functools.cached_property
    def files(self) -> dict[str, Difference]:
        """The files of the harness and of CI that differ from the merge base, by path from the top."""
        found = differences(self.repository.git, self.base.fork, self.head)
        return {path: difference for path, difference in found.items() if self.watches(path)}

    @functools.cached_property
    def commits(self) -> list[Commit]:
        """Those that touch a watched file, oldest first."""
        if self.base.tip is None:
            return []
        found = log(self.repository.git, [f"{self.base.tip}..{self.head}"], files=True, merges=False)[::-1]
        return [commit for commit in found if any(map(self.watches, commit.files))]

    @functools.cached_property
    def before(self) -> Compiled:
        return self._compiled(self.base.fork)

    @functools.cached_property
    def after(self) -> Compiled:
        return self._compiled(self.head)

    @functools.cached_property
    def base_now(self) -> Compiled:
        """The base as it is now, so that a branch from an old commit meets today's rules."""
        return self.before if self.base.tip == self.base.fork else self._compiled(self.base.tip)

    @functools.cached_property
    def founding(self) -> bool:
        """The base has no harness yet."""
        return not self.repository.unmade and CONFIG not in trees.files(self.repository, self.base_now.tree)

    @functools.cached_property
    def policy(self) -> Config:
        if self.base.tip is None:  # No change is judged, only a harness by its own settings.
            return self.after.config
        return (
            structs.replace(Config(), prompt=self.after.config.prompt)
            if self.founding
            else self.base_now.config
        )

    @functools.cached_property
    def cases(self) -> Cases:
        return self.cases_at(self.base.tip)

    @functools.cached_property
    def added_cases(self) -> Cases:
        known = {case.name for case in self.cases.cases}
        found = self.cases_at(self.head).cases
        new = (case for case in found if self.repository.prefix + case.path in self.files)
        return Cases(tuple(case for case in new if case.name not in known), ())

    @functools.cached_property
    def entries(self) -> set[tuple[Kind, str]]:
        """The kind and name of each that was added, changed or removed."""
        old, new = ({(e.kind, e.name, e.oid) for e in side.entries} for side in (self.before, self.after))
        return {(kind, name) for kind, name, _ in old ^ new}

    @functools.cached_property
    def unchanged(self) -> dict[str, str]:
        """The text of the other files of the head's entries and settings, by path from the top."""
        repository, files = self.repository, trees.files(self.repository, self.after.tree)
        files = {name: item for name, item in files.items() if not place_of(name)}  # They came before it.
        ids = {
            repository.outer(name): oid
            for name, (_, oid) in files.items()
            if repository.outer(name) not in self.files
        }
        contents = self.repository.git.blobs(ids.values())
        return {path: decode_loosely(data or b"") for path, data in zip(ids, contents, strict=True)}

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
        entries = (entry for entry in self.base_now.entries if entry.locked)
        return next((e for e in entries if f"{name}/".startswith(f"{root_of(e.path).casefold()}/")), None)

    def _compiled(self, commit: str | None) -> Compiled:
        tree = trees.tree_at(self.repository, commit) if commit else self._nothing
        return compile_tree(self.repository, tree, strict=False)

    @functools.cached_property
    def _nothing(self) -> str:
        return write_tree(self.repository.git, {})


def trusted(change: Change, request: RunRequest, compiled: Compiled) -> bool:
    """Whether the user allows these entries under the base's settings."""
    return request.trust or not trust.missing(change.repository, replace(compiled, config=change.policy))


def strictest(change: Change, request: RunRequest) -> Config:
    """No network, no keys and nothing widened, which is why it needs no trust where there is a sandbox.

    The base's interpreter, packages and wrapper do need trust, and without it are left out.
    """
    policy = change.policy
    if trusted(change, request, change.after):
        narrow = SandboxSettings(required=policy.sandbox.required, wrapper=policy.sandbox.wrapper)
        return structs.replace(policy, sandbox=narrow, mcp={})
    if fault := sandbox.availability(request.environ):
        raise UsageError(
            f"The gate must run this change's code, and there is no sandbox: {fault}\n"
            "To run it with none, read the change, then add --trust and set HARNESS_SANDBOX=off."
        )
    return structs.replace(
        policy, sandbox=SandboxSettings(required=True), kernel=KernelSettings(), requirements=(), mcp={}
    )


def packages_hint(change: Change, config: Config) -> str:
    """Why a package that the change counts on may be absent."""
    if (config.requirements, config.kernel) != (change.policy.requirements, change.policy.kernel):
        return " The base's `requirements` and `kernel` are used only with --trust."
    if set(change.after.config.requirements) - set(config.requirements):
        return " `requirements` come from the base, so add new ones first, in a change of their own."
    return ""
