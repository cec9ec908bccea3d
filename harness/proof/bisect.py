"""Finding the commit that broke a case. Commits are run from Git's objects, so the checkout is untouched."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from harness.base.errors import HarnessError, UsageError
from harness.base.settings import Config
from harness.entries import trees
from harness.entries.cases import Case
from harness.entries.compile import compile_tree
from harness.entries.repository import CONFIG, Repository
from harness.git.history import commit_ids, is_ancestor
from harness.proof.attempt import Local
from harness.proof.jobs import Arm
from harness.proof.suite import Plan, run_suite

_ROUNDS = 6  # confirmations that may fail before the case is called too noisy

# One step: for each commit, whether each repeat passed. A commit that cannot be run has no repeats.
Measure = Callable[[Sequence[str]], Awaitable[list[list[bool]]]]


class NeverPassed(HarnessError):
    """The case fails at the oldest commit too."""


@dataclass(frozen=True)
class Tally:
    commit: str
    passed: int
    attempts: int


@dataclass(frozen=True)
class Culprit:
    case: str
    commit: str
    subject: str
    last_good: Tally
    first_bad: Tally
    skipped: tuple[str, ...]  # commits between those two that cannot be run; any may be the cause
    steps: int


class Search:
    """A commit is good if most of all its attempts passed.

    A step that errs by chance draws the search to the commit that it misjudged. So the boundary is
    measured again, and if it does not hold, the search goes on with what that taught.
    """

    def __init__(self, measure: Measure) -> None:
        self._measure = measure
        self._seen: dict[str, list[bool]] = defaultdict(list)
        self._broken: set[str] = set()
        self.steps = 0

    async def boundary(self, commits: Sequence[str]) -> tuple[str, str]:
        """The last good commit and the first bad one. `commits` are oldest first."""
        if not self._seen[commits[-1]]:
            await self._end(commits[-1])
        for _ in range(_ROUNDS):
            good, bad = await self._halve(list(commits))
            again = await self._step(good, bad)
            if good in self._broken:
                raise NeverPassed(
                    f"The harness at {good[:10]} cannot be run. Name a later commit with --good."
                )
            if _mostly(again[0]) and not _mostly(again[1]) and self._good(good) and not self._good(bad):
                return good, bad
            if good == commits[0] and not any(self._seen[good]):
                raise NeverPassed(
                    f"The case fails at {good[:10]} too. Name a commit that passes with --good."
                )
        raise HarnessError(
            "The case passes and fails at the same commits. Raise --repeats, or steady the case."
        )

    def tally(self, commit: str) -> Tally:
        return Tally(commit, sum(self._seen[commit]), len(self._seen[commit]))

    async def _end(self, commit: str) -> None:
        """Make sure of the failure before searching for its cause."""
        await self._step(commit)
        if commit in self._broken:
            raise UsageError(f"The harness at {commit[:10]} cannot be run. Name another commit with --bad.")
        if self._good(commit) and not all(self._seen[commit]):
            await self._step(commit)
        if self._good(commit):
            raise HarnessError(f"The case passes at {commit[:10]}. Name a commit where it fails with --bad.")

    async def _halve(self, commits: list[str]) -> tuple[str, str]:
        while len(commits) > 2:
            middle = len(commits) // 2
            if not self._seen[commit := commits[middle]] and commit not in self._broken:
                await self._step(commit)
            if commit in self._broken:
                del commits[middle]
            else:
                commits = commits[middle:] if self._good(commit) else commits[: middle + 1]
        return commits[0], commits[1]

    async def _step(self, *commits: str) -> list[list[bool]]:
        self.steps += 1
        measured = await self._measure(commits)
        for commit, passes in zip(commits, measured, strict=True):
            self._seen[commit] += passes
            if not passes:
                self._broken.add(commit)
        return measured

    def _good(self, commit: str) -> bool:
        return _mostly(self._seen[commit])


def _mostly(passes: list[bool]) -> bool:
    return 2 * sum(passes) > len(passes)


async def bisect(
    local: Local,
    plan: Plan,
    good: str | None = None,
    bad: str = "HEAD",
    tell: Callable[[Tally], None] = lambda _: None,
) -> Culprit:
    """`plan` has the one case, and one arm that gives the model. Its cost cap covers the whole search."""
    repository, case = local.repository, plan.cases[0]
    ranges = await asyncio.to_thread(_ranges, repository, case, good, bad)
    search = Search(_Runs(local, plan, tell).measure)
    for commits in ranges:
        try:
            before, after = await search.boundary(commits)
            break
        except NeverPassed:
            if commits is ranges[-1]:
                raise
    subject = await asyncio.to_thread(
        repository.git, "log", "-1", "--no-show-signature", "--format=%s", after
    )
    skipped = tuple(commits[commits.index(before) + 1 : commits.index(after)])
    return Culprit(
        case.name, after, subject, search.tally(before), search.tally(after), skipped, search.steps
    )


class _Runs:
    def __init__(self, local: Local, plan: Plan, tell: Callable[[Tally], None]) -> None:
        self._local, self._tell = local, tell
        self._plan = replace(plan, resume=False, keep_summaries=False)

    async def measure(self, commits: Sequence[str]) -> list[list[bool]]:
        plan = self._plan
        arms = [arm for commit in commits if (arm := await asyncio.to_thread(self._arm, commit))]
        if not arms:
            return [[] for _ in commits]
        report = await run_suite(self._local, replace(plan, arms=arms))
        if report.capped:
            raise HarnessError(
                "The search reached --max-cost. Narrow it with --good and --bad, or raise that."
            )
        if plan.max_cost is not None:
            self._plan = replace(plan, max_cost=plan.max_cost - (report.spent_usd or 0.0))
        for summary in report.arms:
            if summary.pass_rate is None:
                raise HarnessError(
                    f"No attempt at {summary.label[:10]} could be made: {report.of(summary.label)[0].reason}"
                )
            self._tell(Tally(summary.label, summary.passed, summary.passed + summary.failed))
        return [[a.outcome == "passed" for a in report.of(commit) if a.counts] for commit in commits]

    def _arm(self, commit: str) -> Arm | None:
        repository, agent = self._local.repository, self._plan.cases[0].agent
        tree = trees.tree_at(repository, commit)
        compiled = compile_tree(repository, tree, strict=False)
        unreadable = any(p.path == CONFIG and p.severity == "error" for p in compiled.problems)
        latest = self._plan.arms[0]
        # A harness that is only instruction files has no settings at any commit.
        too_early = CONFIG in trees.files(repository, latest.tree).keys() - trees.files(repository, tree)
        if unreadable or too_early or (agent and not compiled.find("agent", agent)):
            return None
        if self._lacks_the_model(compiled.config):
            tree = trees.overlay(repository, tree, {CONFIG: trees.files(repository, latest.tree)[CONFIG]})
        return replace(latest, label=commit, tree=tree, commit=commit)

    def _lacks_the_model(self, config: Config) -> bool:
        """A commit from before the model was set up would otherwise run on whichever one can be found."""
        latest = self._plan.arms[0]
        settings = compile_tree(self._local.repository, latest.tree).config
        if latest.model:
            return latest.model in settings.models and latest.model not in config.models
        return bool(settings.model and not config.model)


def _ranges(repository: Repository, case: Case, good: str | None, bad: str) -> list[list[str]]:
    """Where to search, in turn. With no `good`: since the case was added, and then before that."""
    git, prefix, last = repository.git, repository.prefix, _commit(repository, bad)
    paths = repository.tree_paths

    def changes(*revisions: str) -> list[str]:
        return commit_ids(git, revisions, paths, first_parent=True)[::-1]

    if good is not None:
        first = _commit(repository, good)
        if not is_ancestor(git, first, last):
            raise UsageError(f"--good {good} is not an ancestor of {bad}. Name an earlier commit.")
        ranges = [[first, *changes(last, f"^{first}")]]
    else:
        whole = changes(last)
        added = commit_ids(git, [last], [prefix + case.path], first_parent=True)[-1:]
        split = max(len(whole) - len(changes(last, f"^{added[0]}")) - 1, 0) if added else 0
        ranges = [whole[split:], whole[: split + 1]]
    if not (ranges := [commits for commits in ranges if len(commits) > 1]):
        raise UsageError(f"No commit after {good or 'the first'} and up to {bad} changed the harness.")
    return ranges


def _commit(repository: Repository, revision: str) -> str:
    named = repository.git.resolve(revision)
    if commit := named and repository.git.resolve(f"{named}^{{commit}}"):
        return commit
    raise UsageError(f"{revision!r} is not a commit of {repository.top}. `git log` lists them.")
