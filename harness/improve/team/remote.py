"""The team's remote: its default branch, and the branches that requests are made from."""

import hashlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass

from harness.errors import HarnessError, UsageError
from harness.git.commits import NO_HOOKS, listed
from harness.improve.edits.edit import BRANCHES, EVIDENCE
from harness.improve.edits.history import ID
from harness.repo.git import Git
from harness.repo.repository import Repository

_FETCH = ("fetch", "--quiet", "--no-tags", "--no-prune", "--no-recurse-submodules", "--no-write-fetch-head")
_LOGIN = re.compile(r"(?<=://)[^/\s]*@")


@dataclass(frozen=True)
class Remote:
    name: str
    url: str  # with no login
    default: str  # its default branch
    base: str  # that branch's commit
    branches: Mapping[str, str]  # each refine/<id> and its commit

    @property
    def tracking(self) -> str:
        return f"{self.name}/{self.default}"

    @property
    def seen(self) -> str:
        """Where its branches are remembered, so that one which has gone is noticed."""
        return _seen(self.url)


def fetch(repository: Repository) -> Remote:
    """The remote as it is now. No local branch moves."""
    git = repository.git
    name = _name(repository)
    url = _LOGIN.sub("", git("config", "--get", f"remote.{name}.url"))
    listing = _reach(git, f"Cannot reach {name}", "ls-remote", "--symref", "--", name, "HEAD", "refs/heads/*")
    rows = [line.split("\t") for line in listing.splitlines()]
    heads = [ref for _, ref in rows if ref.startswith("refs/heads/")]
    # A bare repository's HEAD may name a branch that was never pushed.
    named = [value.removeprefix("ref: ") for value, ref in rows if ref == "HEAD"]
    default = next((ref for ref in (*named, "refs/heads/main", "refs/heads/master") if ref in heads), None)
    if default is None:
        raise UsageError(f"{name} ({url}) has no default branch yet. Push one: `git push -u {name} HEAD`.")
    short = default.removeprefix("refs/heads/")
    tracking = f"refs/remotes/{name}/{short}"
    specs = (f"+{default}:{tracking}", f"+{BRANCHES}e-*:{_seen(url)}e-*")
    _reach(git, f"Cannot fetch from {name}", *NO_HOOKS, *_FETCH, "--", name, *specs)
    tips = refs_under(git, _seen(url))
    branches = {f"refine/{edit}": tip for edit, tip in tips.items() if BRANCHES + edit in heads}
    return Remote(name, url, short, git("rev-parse", tracking), branches)


def fetch_request(repository: Repository, remote: Remote, number: int) -> str | None:
    """The last commit of a pull request, which GitHub keeps after its branch is deleted."""
    git, scratch = repository.git, f"refs/harness/fetching/{os.getpid()}"
    if git.maybe(*NO_HOOKS, *_FETCH, "--", remote.name, f"+refs/pull/{number}/head:{scratch}") is None:
        return None
    commit = git.resolve(scratch)
    git(*NO_HOOKS, "update-ref", "-d", scratch)
    return commit


def push(repository: Repository, remote: Remote, branch: str, commit: str) -> None:
    """It fails if anyone has pushed to the branch since `fetch`. The person's pre-push hook runs."""
    git, ref = repository.git, f"refs/heads/{branch}"
    lease = f"--force-with-lease={ref}:{remote.branches.get(branch, '')}"
    alone = ("--quiet", "--no-follow-tags", "--recurse-submodules=no", lease)
    _reach(git, f"{branch} was not pushed", "push", *alone, "--", remote.name, f"{commit}:{ref}")
    git(*NO_HOOKS, "update-ref", remote.seen + branch.removeprefix("refine/"), commit)


def refs_under(git: Git, folder: str) -> dict[str, str]:
    """The commit of each ref there that is named for an edit."""
    rows = (
        line.split() for line in git("for-each-ref", "--format=%(refname) %(objectname)", folder).split("\n")
    )
    named = ((row[0].removeprefix(folder), row[1]) for row in rows if row)
    return {edit: commit for edit, commit in named if ID.fullmatch(edit)}


def edits_in(repository: Repository, commit: str) -> set[str]:
    """The edits whose evidence the commit's tree has."""
    folder = repository.prefix + EVIDENCE
    names = (p.removeprefix(folder).removesuffix(".jsonl") for p in listed(repository.git, commit, [folder]))
    return set(filter(ID.fullmatch, names))


def _seen(url: str) -> str:
    return f"refs/harness/requests/{hashlib.sha256(os.fsencode(url)).hexdigest()[:12]}/"


def _name(repository: Repository) -> str:
    names = repository.git("remote").split()
    if not names:
        raise UsageError(
            f"{repository.top} has no remote. Add the team's there: `git remote add origin URL`."
        )
    name = repository.git.maybe("config", "--get", "harness.remote") or (
        names[0] if len(names) == 1 else "origin"
    )
    if name not in names:
        raise UsageError(
            f"{repository.top} has no remote {name!r}, only {', '.join(names)}. "
            "Name the team's: `git config harness.remote NAME`."
        )
    return name


def _reach(git: Git, failure: str, *args: str) -> str:
    done = git.attempt(*args)
    if done.returncode:
        said = _LOGIN.sub("", (done.stderr or done.stdout).decode(errors="replace").strip())
        if "stale info" in said:
            said = "someone has just pushed to it. Run this again, and it builds on their commits."
        raise HarnessError(f"{failure}: {said}")
    return os.fsdecode(done.stdout)
