"""Other repositories: what this one knows of them, and fetching, pushing and cloning through GitPython."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from harness.git.command import NO_HOOKS, Git, GitError, complaint, settings_like
from harness.git.refs import HEADS

Depth: TypeAlias = int | Literal["all"]
BRANCHES_AND_TAGS = ((f"{HEADS}*", f"{HEADS}*"), ("refs/tags/*", "refs/tags/*"))
_PROTOCOLS = ("file", "git", "http", "https", "ssh")
_ALONE = ("--quiet", "--no-tags", "--no-prune", "--no-recurse-submodules", "--no-write-fetch-head")


class TransferFailed(GitError):
    """The message is Git's own words, which may hold the login in an address."""


class NoSuchRef(TransferFailed):
    """The remote lacks what was asked for."""


class Overtaken(TransferFailed):
    """Someone else has pushed to the branch."""


class Advertised(NamedTuple):
    head: str | None  # A bare repository's HEAD may name a branch that was never pushed.
    branches: list[str]


def remote_names(git: Git) -> list[str]:
    return git("remote").split()


def remote_urls(git: Git) -> list[str]:
    """That of `origin` comes first."""
    found = sorted(settings_like(git, r"^remote\..*\.url$"), key=lambda each: each[0] != "remote.origin.url")
    return [url.strip() for _, url in found]


def login_settings(git: Git) -> list[str]:
    """Each setting that may hold a password or a token, with its value."""
    return [" ".join(each) for each in settings_like(git, r"\.(url|pushurl|extraheader)$")]


def set_url(git: Git, remote: str, url: str) -> None:
    git("config", "--", f"remote.{remote}.url", url)


def advertised(git: Git, remote: str) -> Advertised:
    listing = _transfer(git, "ls-remote", "--symref", "--", remote, "HEAD", f"{HEADS}*")
    rows = [line.split("\t") for line in listing.splitlines()]
    named = (value for value, ref in rows if ref == "HEAD" and value.startswith(f"ref: {HEADS}"))
    return Advertised(
        next((value.removeprefix(f"ref: {HEADS}") for value in named), None),
        [ref.removeprefix(HEADS) for _, ref in rows if ref.startswith(HEADS)],
    )


def fetch(
    git: Git,
    remote: str,
    wanted: Sequence[str | tuple[str, str]],
    *,
    deepen: Depth | None = None,
    foreign: bool = False,
) -> None:
    """Each of `wanted` is a commit, or a ref there and the ref here that it overwrites.

    `foreign` is for an address that anyone may have written, fetched into a cache of ours.
    """
    specs = [each if isinstance(each, str) else f"+{each[0]}:{each[1]}" for each in wanted]
    options = [] if deepen is None else ["--unshallow" if deepen == "all" else f"--deepen={deepen}"]
    options += ["--update-shallow", "--no-auto-gc"] if foreign else []
    _transfer(git, *NO_HOOKS, "fetch", *_ALONE, *options, "--", remote, *specs, foreign=foreign)


def push(git: Git, remote: str, commit: str, ref: str, expected: str | None) -> None:
    """Only if the ref there is at `expected`, or absent for None. The person's pre-push hook runs."""
    lease = f"--force-with-lease={ref}:{expected or ''}"
    alone = ("--quiet", "--no-follow-tags", "--recurse-submodules=no")
    _transfer(git, "push", *alone, lease, "--", remote, f"{commit}:{ref}")


def clone(address: str, folder: Path, branch: str, remembered_as: str) -> None:
    """Of a stranger's repository, so no hook runs and links become plain files."""
    options = ["--quiet", "--no-local", "--no-recurse-submodules", "--config=core.symlinks=false"]
    options += [f"--branch={branch}"] if branch else []
    plain = Git(folder.parent, (*NO_HOOKS, "-c", "core.symlinks=false"))
    _transfer(plain, "clone", *options, "--", address, str(folder), foreign=True)
    set_url(Git(folder), remote_names(Git(folder))[0], remembered_as)


def _transfer(git: Git, *args: str, foreign: bool = False) -> str:
    # Other protocols run programs. The person's own narrower choice stands.
    chosen = os.environ.get("GIT_ALLOW_PROTOCOL", ":".join(_PROTOCOLS)).split(":")
    env = {"GIT_ALLOW_PROTOCOL": ":".join(name for name in chosen if name in _PROTOCOLS)} if foreign else {}
    done = git.gitpython.attempt(*args, env=env)
    if done.returncode:
        said = complaint(done)
        raise (Overtaken if "stale info" in said else NoSuchRef if "remote ref" in said else TransferFailed)(
            said
        )
    return os.fsdecode(done.stdout)
