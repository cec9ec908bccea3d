"""Questions about commits: what they say, what they changed, and how they are related."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from harness.git.command import Git
from harness.git.objects import Blob, write_tree

AGENT_REFLOG = "commit (agent)"  # how the reflog's line starts for what an agent commits
_AGENTS_COMMITS = "harness-agent-commits"  # A reflog lacks most of a rebase, and goes with its branch.
# The person's settings must not change what we read.
_LOG = ("-c", "log.showSignature=false", "-c", "log.follow=false", "-c", "log.showRoot=true", "log")
_LAYOUT = ("--format=%H%n%P%n%an%n%an <%ae> %ad%n%aI%n%cI%n%s%n%B", "--date=raw", "--encoding=UTF-8")
_RAW = ("--raw", "--no-abbrev", "--no-renames", "--no-relative", "--ignore-submodules=none")


class Difference(NamedTuple):
    before: Blob | None
    after: Blob | None


class Commit(NamedTuple):
    id: str
    parents: list[str]
    author: str
    author_line: str  # as `write_commit` takes it
    authored: str  # in ISO 8601
    committed: str
    subject: str
    message: str
    files: dict[str, Difference]  # by path from the top, if they were asked for

    @property
    def body(self) -> str:
        return self.message.partition("\n\n")[2]


def log(
    git: Git,
    revisions: Sequence[str],
    paths: Iterable[str] = (),
    *,
    files: bool = False,
    only: Literal["A", "D", "AD"] | None = None,
    first_parent: bool = False,
    merges: bool = True,
    every_side: bool = False,
    by_ancestry: bool = False,
    limit: int | None = None,
) -> list[Commit]:
    """The commits that touch `paths`, newest first.

    `only` keeps those that added or deleted a file. `every_side` also follows a side of a merge whose changes
    the merge dropped. `by_ancestry` keeps each line of work together, whatever the dates.
    """
    chosen = {
        f"--diff-filter={only}": only,
        "--first-parent": first_parent,
        "--no-merges": not merges,
        "--full-history": every_side,
        "--topo-order": by_ancestry,
        f"--max-count={limit}": limit,
    }
    options = [*(_RAW if files or only else ()), *(option for option, wanted in chosen.items() if wanted)]
    fields = iter(git.fields(*_LOG, *_LAYOUT, "-z", *options, "--end-of-options", *revisions, "--", *paths))
    found: list[Commit] = []
    for field in (each.lstrip("\n") for each in fields):
        if field.startswith(":"):
            found[-1].files[next(fields)] = _difference(field)
        else:
            commit, parents, author, line, authored, committed, subject, message = field.split("\n", 7)
            found.append(
                Commit(commit, parents.split(), author, line, authored, committed, subject, message, {})
            )
    return found


def commit_ids(
    git: Git,
    revisions: Sequence[str],
    paths: Iterable[str] = (),
    *,
    first_parent: bool = False,
    every_side: bool = False,
) -> list[str]:
    """As `log`, where only the ids are needed."""
    options = [*(["--first-parent"] if first_parent else []), *(["--full-history"] if every_side else [])]
    return git("rev-list", *options, "--end-of-options", *revisions, "--", *paths).split()


def first_commit(git: Git) -> str | None:
    return git.maybe("rev-list", "--first-parent", "--max-parents=0", "HEAD", "--")


def made_here(git: Git) -> set[str]:
    """The commits that HEAD's reflog says were made in this clone."""
    lines = (git.maybe("log", "--walk-reflogs", "--format=%H %gs", "HEAD", "--") or "").splitlines()
    return {line.split()[0] for line in lines if re.match(r"\S+ commit(?! \(agent\))", line)}


def note_agents_commits(common_dir: Path, commits: Sequence[str]) -> None:
    if commits:
        with (common_dir / _AGENTS_COMMITS).open("a") as file:
            file.write("".join(f"\n{commit}" for commit in commits))


def commits_not_by_agents(git: Git, common_dir: Path, path: str) -> Iterator[tuple[str, int]]:
    """Those of HEAD that changed `path`, newest first, each with the time it was made, in nanoseconds.

    An agent's commits bear the person's name, so only the reflog and our own list tell them apart.
    """
    walk = ("log", "--no-show-signature", "--walk-reflogs", "--all", "--fixed-strings", "--format=%H")
    by_agents = set((git.maybe(*walk, f"--grep-reflog={AGENT_REFLOG}:") or "").split())
    with suppress(FileNotFoundError):
        by_agents.update((common_dir / _AGENTS_COMMITS).read_text().split())
    for line in (git.maybe("rev-list", "--timestamp", "HEAD", "--", path) or "").splitlines():
        seconds, commit = line.split()
        if commit not in by_agents:
            # A commit's own date is coarse, and whoever makes it can choose it.
            loose = common_dir / "objects" / commit[:2] / commit[2:]
            yield commit, loose.stat().st_ctime_ns if loose.exists() else int(seconds) * 10**9


def fetched_tips(git: Git) -> list[str]:
    """The commit of each remote branch, and of the last fetch."""
    return git("rev-parse", "--remotes", *(["FETCH_HEAD"] if git.resolve("FETCH_HEAD") else [])).split()


def is_ancestor(git: Git, older: str, newer: str) -> bool:
    return older == newer or git.maybe("merge-base", "--is-ancestor", older, newer) is not None


def merge_base(git: Git, one: str, other: str) -> str | None:
    return git.maybe("merge-base", one, other)


def shallow_boundary(common_dir: Path) -> set[str]:
    """The commits whose parents a shallow clone lacks."""
    with suppress(FileNotFoundError):
        return set((common_dir / "shallow").read_text().split())
    return set()


def differences(git: Git, old: str | None, new: str, paths: Iterable[str] = ()) -> dict[str, Difference]:
    """The files that differ between two commits or trees. With no `old`, every file is new."""
    fields = git.fields("diff-tree", "-z", "-r", *_RAW, old or write_tree(git, {}), new, "--", *paths)
    return {path: _difference(facts) for facts, path in zip(fields[::2], fields[1::2], strict=True)}


def changed_by(git: Git, commit: str, paths: Iterable[str] = ()) -> dict[str, Difference]:
    """Against its parent. It is empty for a merge, and for the first commit."""
    fields = git.fields("diff-tree", "-z", "-r", "--no-commit-id", *_RAW, commit, "--", *paths)
    return {path: _difference(facts) for facts, path in zip(fields[::2], fields[1::2], strict=True)}


def patch_text(git: Git, old: str, new: str, paths: Iterable[str]) -> str:
    """A patch for people. No attribute can hide a file from it by calling it binary."""
    plain = ("-c", "core.quotePath=false", "diff-tree", "-p", "--no-ext-diff", "--no-textconv", "--text")
    return git.raw(*plain, old, new, "--", *paths).decode(errors="replace")


def _difference(facts: str) -> Difference:
    old_mode, new_mode, old, new, status = facts.removeprefix(":").split()
    return Difference(None if status == "A" else (old_mode, old), None if status == "D" else (new_mode, new))
