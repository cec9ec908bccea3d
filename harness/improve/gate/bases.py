"""Finding the base of a change, and fetching it where the clone lacks it."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from harness.errors import UsageError
from harness.git.commits import NO_HOOKS
from harness.repo.repository import Repository
from harness.text import one_line

_DEPTHS = ("--deepen=50", "--deepen=1000", "--unshallow")
_USUAL = ("main", "master")


@dataclass(frozen=True)
class Base:
    tip: str | None  # None where nothing comes before the change
    fork: str | None  # the merge base
    reason: str


def commit_of(repository: Repository, revision: str) -> str | None:
    # A suffix would become part of a revision such as `:/text`, so that is resolved first.
    named = repository.git.resolve(revision) if ":" in revision else revision or None
    return named and repository.git.resolve(f"{named}^{{commit}}")


def find_base(repository: Repository, wanted: str | None, head: str, environ: Mapping[str, str]) -> Base:
    remotes = repository.git("remote").split()
    remote = "origin" if "origin" in remotes else next(iter(remotes), None)
    name, reason = (wanted, wanted) if wanted is not None else _default(repository, remote, head, environ)
    if name is None:
        return Base(None, None, reason)
    said = ""
    for depth in _DEPTHS:
        if (found := _settled(repository, remote, name, head)) or not remote:
            break
        shallow = bool(_boundary(repository))
        said = _fetch(repository, remote, name, head, [depth] if shallow else [])
        if (found := _settled(repository, remote, name, head)) or not shallow:
            break
    if found:
        return Base(*found, reason)
    if _boundary(repository):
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
    if _boundary(repository):
        raise UsageError(
            "This clone is shallow, and its remote's default branch could not be found. "
            "Run `git fetch --unshallow`, and name the base with --base."
        )
    for branch in _USUAL:
        if git.resolve(f"refs/heads/{branch}") and git.maybe(
            "rev-list", "-1", f"refs/heads/{branch}..{head}"
        ):
            return f"refs/heads/{branch}", f"{branch}, as no remote has a default branch"
    if git.resolve(f"{head}^"):
        return f"{head}^", "the commit before, as there is no other branch to compare with"
    return None, "nothing, as this is the first commit"


def _default_branch(repository: Repository, remote: str) -> str | None:
    git, prefix = repository.git, f"refs/remotes/{remote}/"
    known = git.maybe("symbolic-ref", "--quiet", f"{prefix}HEAD")
    if known and not _boundary(repository):
        return known.removeprefix(prefix)
    usual = next((branch for branch in _USUAL if git.resolve(prefix + branch)), None)
    if usual and not _boundary(repository):
        return usual
    listed = git.maybe("ls-remote", "--symref", "--", remote, "HEAD") or ""
    found = re.match(r"ref: refs/heads/(\S+)\tHEAD", listed)
    return found[1] if found else usual


def _tip(repository: Repository, remote: str | None, name: str) -> str | None:
    return commit_of(repository, name) or commit_of(repository, f"refs/remotes/{remote}/{name}")


def _settled(repository: Repository, remote: str | None, name: str, head: str) -> tuple[str, str] | None:
    """The base's tip and the merge base, once every commit of the change is here with its parents."""
    tip = _tip(repository, remote, name)
    if not tip or not (fork := repository.git.maybe("merge-base", tip, head)):
        return None
    cut = _boundary(repository)
    return None if cut and cut & set(repository.git("rev-list", f"{tip}..{head}").split()) else (tip, fork)


def _boundary(repository: Repository) -> set[str]:
    with suppress(FileNotFoundError):
        return set((repository.common_dir / "shallow").read_text().split())
    return set()


def _fetch(repository: Repository, remote: str, name: str, head: str, options: list[str]) -> str:
    """What Git said if it failed. Only objects and the remote's own branch are written."""
    branch = re.split(r"[~^]", name)[0].removeprefix("refs/remotes/").removeprefix(f"{remote}/")
    if re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", branch):
        wanted = [branch]
    elif branch == "HEAD" or repository.git.maybe("check-ref-format", f"refs/heads/{branch}") is None:
        wanted = []
    else:
        wanted = [f"+refs/heads/{branch}:refs/remotes/{remote}/{branch}"]
    fetch = (*NO_HOOKS, "fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head")
    # The remote may lack the head, which is then a local commit, or the name, which is then no branch.
    for sources in ([*wanted, head], wanted, []):
        done = repository.git.attempt(*fetch, *options, "--", remote, *sources)
        if not done.returncode:
            return ""
    return f"Git said: {one_line(done.stderr.decode(errors='replace'), 300)}"
