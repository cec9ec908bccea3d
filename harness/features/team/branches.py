"""The team's remote, and a request's branch: the default branch, and on it the edits and nothing else."""

import hashlib
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from harness.base.errors import HarnessError, UsageError
from harness.edits.decisions import own_commits
from harness.edits.edit import BRANCHES, EVIDENCE, REJECTED, Edit, Refused, evidence_path
from harness.edits.making import message_of
from harness.edits.patches import Conflict, between, merged
from harness.edits.requests import PROPOSED
from harness.edits.states import ID, all_edits, described, find_edit, history
from harness.entries.repository import CONFIG, Repository
from harness.features.team.wording import inert
from harness.git import remotes
from harness.git.command import Git
from harness.git.commits import write_commit
from harness.git.history import merge_base
from harness.git.objects import listed
from harness.git.refs import HEADS, RefUpdate, list_refs, update_refs
from harness.git.remotes import Overtaken, TransferFailed

_LOGIN = re.compile(r"(?<=://)[^/\s]*@")
_DENIED = re.compile(r"(?i)\b403\b|denied|not allowed")
_FORK_ADVICE = "\nIf you may not push there, add your fork as a remote, and `git config harness.fork NAME`."
BUILT = "refs/harness/built/"  # each branch's last commit, while all of it is this clone's work


@dataclass(frozen=True)
class Fork:
    """The person's own remote, which takes their branches if they cannot push to the team's."""

    name: str
    url: str  # with no login


@dataclass(frozen=True)
class Remote:
    name: str
    url: str  # with no login
    default: str  # its default branch
    base: str  # that branch's commit
    branches: Mapping[str, str]  # each refine/<id> and its commit, in the fork if there is one
    fork: Fork | None = None

    @property
    def pushed_to(self) -> "Remote | Fork":
        return self.fork or self

    @property
    def tracking(self) -> str:
        return f"{self.name}/{self.default}"

    @property
    def seen(self) -> str:
        """Where its branches are remembered, so that one which has gone is noticed."""
        return _seen(self.pushed_to.url)


def fetch(repository: Repository) -> Remote:
    """The remote as it is now. No local branch moves."""
    git = repository.git
    name, forked = _names(repository)
    url, fork = _url(git, name), Fork(forked, _url(git, forked)) if forked else None
    with explained(f"Cannot reach {name}"):
        named, heads = remotes.advertised(git, name)
    default = next((branch for branch in (named, "main", "master") if branch in heads), None)
    if default is None:
        raise UsageError(f"{name} ({url}) has no default branch yet. Push one: `git push -u {name} HEAD`.")
    tracking = f"refs/remotes/{name}/{default}"
    seen = _seen(fork.url if fork else url)
    edits = [(f"{BRANCHES}e-*", f"{seen}e-*")]
    with explained(f"Cannot fetch from {name}"):
        remotes.fetch(git, name, [(HEADS + default, tracking), *([] if fork else edits)])
    if fork:
        with explained(f"Cannot fetch from {fork.name}"):
            heads = remotes.advertised(git, fork.name).branches
            remotes.fetch(git, fork.name, edits)
    tips = refs_under(git, seen)
    branches = {f"refine/{edit}": tip for edit, tip in tips.items() if f"refine/{edit}" in heads}
    return Remote(name, url, default, list_refs(git, tracking)[0].commit, branches, fork)


def fetch_request(repository: Repository, remote: Remote, number: int) -> str | None:
    """The last commit of a request, which a forge keeps after its branch is deleted."""
    git, scratch = repository.git, f"refs/harness/fetching/{os.getpid()}"
    for folder in ("pull", "merge-requests"):
        with suppress(TransferFailed):  # Each forge has only one of them.
            remotes.fetch(git, remote.name, [(f"refs/{folder}/{number}/head", scratch)])
            commit = git.resolve(scratch)
            update_refs(git, RefUpdate(scratch, None))
            return commit
    return None


def push(repository: Repository, remote: Remote, branch: str, commit: str) -> None:
    """It fails if anyone has pushed to the branch since `fetch`. The person's pre-push hook runs."""
    with explained(f"{branch} was not pushed", "" if remote.fork else _FORK_ADVICE):
        expected = remote.branches.get(branch)
        remotes.push(repository.git, remote.pushed_to.name, commit, HEADS + branch, expected=expected)
    update_refs(repository.git, RefUpdate(remote.seen + branch.removeprefix("refine/"), commit))


def refs_under(git: Git, folder: str) -> dict[str, str]:
    """The commit of each ref there that is named for an edit."""
    named = ((ref.name.removeprefix(folder), ref.commit) for ref in list_refs(git, folder))
    return {edit: commit for edit, commit in named if ID.fullmatch(edit)}


def edits_in(repository: Repository, commit: str) -> set[str]:
    """The edits whose evidence the commit's tree has."""
    folder = repository.prefix + EVIDENCE
    names = (p.removeprefix(folder).removesuffix(".jsonl") for p in listed(repository.git, commit, [folder]))
    return set(filter(ID.fullmatch, names))


def _seen(url: str) -> str:
    return f"refs/harness/requests/{hashlib.sha256(os.fsencode(url)).hexdigest()[:12]}/"


def _url(git: Git, name: str) -> str:
    return _LOGIN.sub("", git.setting(f"remote.{name}.url") or "")


def _names(repository: Repository) -> tuple[str, str | None]:
    """Of the team's remote, and of the person's fork."""
    names = remotes.remote_names(repository.git)
    if not names:
        raise UsageError(
            f"{repository.top} has no remote. Add the team's there: `git remote add origin URL`."
        )
    name = repository.git.setting("harness.remote") or (names[0] if len(names) == 1 else "origin")
    if name not in names:
        raise UsageError(
            f"{repository.top} has no remote {name!r}, only {', '.join(names)}. "
            "Name the team's: `git config harness.remote NAME`."
        )
    fork = repository.git.setting("harness.fork")
    if fork and (fork == name or fork not in names):
        raise UsageError(
            f"harness.fork is {fork!r}, and the team's remote is {name!r}. They must be two of "
            f"{', '.join(names)}: `git config harness.fork NAME`, `git config harness.remote NAME`."
        )
    return name, fork


@contextmanager
def explained(failure: str, if_denied: str = "") -> Iterator[None]:
    """Git's own words may hold a login, so they are passed on without it."""
    try:
        yield
    except Overtaken:
        said = "someone has just pushed to it. Run this again, and it builds on their commits."
        raise HarnessError(f"{failure}: {said}") from None
    except TransferFailed as error:
        said = _LOGIN.sub("", str(error))
        raise HarnessError(f"{failure}: {said}{if_denied if _DENIED.search(said) else ''}") from None


@dataclass(frozen=True)
class Bundle:
    """The edits of one request, each after any that it builds on."""

    branch: str
    edits: tuple[Edit, ...]


@dataclass(frozen=True)
class Built:
    branch: str
    edits: tuple[Edit, ...]
    base: str  # where it leaves the default branch
    commit: str
    ours: bool  # nobody else has a commit on it


def bundles(
    repository: Repository, remote: Remote, references: Sequence[str], together: bool
) -> list[Bundle]:
    """With no references, every edit that is pending or adopted here and that the team has not decided."""
    if not (repository.unmade or repository.git.resolve(f"{remote.base}:{repository.prefix}{CONFIG}")):
        raise UsageError(
            f"{remote.tracking} has no {repository.prefix}{CONFIG}. Merge the harness there first."
        )
    settled, known = history(repository, remote.base), all_edits(repository)
    refused = refs_under(repository.git, REJECTED)
    open_ = {
        e.id: e
        for e in known
        if e.state in ("pending", "adopted") and not (e.id in settled or e.id in refused)
    }
    named = [find_edit(known, reference) for reference in references]
    for edit in named:
        if edit.id in settled:
            raise Refused(f"{edit.id} is already {settled[edit.id].state} on {remote.tracking}.")
        if edit.id not in open_:
            state = "reverted" if edit.state == "reverted" else "rejected"
            raise Refused(f"{edit.id} was {state}, so it is not proposed. {edit.verdict}".strip())
    wanted = {edit.id for edit in named} or open_.keys()
    homes = _homes(repository, remote, settled.keys())
    chosen = [edit for edit in open_.values() if edit.id in wanted]
    shared = next((homes[e.id] for e in chosen if e.id in homes), chosen[0].branch if chosen else "")
    for edit in chosen:
        under = edit.header.follows or ""
        if under in open_ and under not in homes:
            raise Refused(f"{edit.id} builds on {under}. Propose that first, or both at once.")
        homes.setdefault(edit.id, homes.get(under) or (shared if together else edit.branch))
    return [
        Bundle(branch, tuple(edit for edit in open_.values() if homes.get(edit.id) == branch))
        for branch in dict.fromkeys(homes[edit.id] for edit in chosen)
    ]


def build(repository: Repository, remote: Remote, bundle: Bundle, sign: bool = False) -> Built:
    """It writes commits and no refs. A branch that someone else has pushed to is only ever added to."""
    git, there = repository.git, remote.branches.get(bundle.branch)
    held, sent = edits_in(repository, there) if there else set(), refs_under(git, PROPOSED)
    if there and bundle.branch == bundle.edits[0].branch and bundle.edits[0].id not in held:
        raise Refused(f"someone took {bundle.edits[0].id} out of {bundle.branch}. Ask them, or reject it")
    changed = [
        e for e in bundle.edits if e.id not in held or (e.state == "pending" and sent.get(e.id) != e.commit)
    ]
    ours = there is None or there == git.resolve(BUILT + bundle.branch.removeprefix("refine/"))
    tip = there or remote.base
    if ours and changed:
        tip, held, changed = remote.base, set(), list(bundle.edits)
    for edit in changed:
        try:
            tip = (
                _amend(repository, tip, edit, sent, sign)
                if edit.id in held
                else put(repository, tip, edit, sign)
            )
        except Conflict as error:
            where = remote.tracking if ours else f"{remote.pushed_to.name}/{bundle.branch}"
            raise Conflict(
                f"{edit.id} does not apply to {where}: {error}. If it rests on a commit that only you have, "
                "get that merged first. Otherwise rebase its branch, or reject it"
            ) from error
    base = merge_base(git, remote.base, tip) or remote.base
    return Built(bundle.branch, _carried(repository, bundle, base, tip), base, tip, ours)


def put(repository: Repository, parent: str, edit: Edit, sign: bool = False) -> str:
    """A commit on `parent` with the edit's own diff."""
    git, own = repository.git, own_commits(repository, edit)
    paths, message = own.paths, own.message
    if edit.state != "pending":  # It may have come in by a squash, with other work and other words.
        paths = [repository.outer(path) for path in (*edit.changes, evidence_path(edit.id))]
        message = message_of(edit.header, git.blobs([edit.evidence])[0] or b"")
    files = merged(git, parent, between(git, own.base, edit.commit, paths))
    return write_commit(git, parent, files, inert(message).rstrip("\n") + "\n", sign=sign, author=own.author)


def note_pushed(repository: Repository, built: Built) -> None:
    updates = [RefUpdate(PROPOSED + edit.id, edit.commit) for edit in built.edits]
    if built.ours:
        updates.append(RefUpdate(BUILT + built.branch.removeprefix("refine/"), built.commit))
    update_refs(repository.git, *updates)


def _amend(repository: Repository, tip: str, edit: Edit, sent: Mapping[str, str], sign: bool) -> str:
    """What its author has changed since it was last pushed, on top of the reviewer's commits."""
    git, own = repository.git, own_commits(repository, edit)
    if not (changes := between(git, sent.get(edit.id, own.first), edit.commit, own.paths)):
        return tip
    commit = write_commit(git, tip, merged(git, tip, changes), f"Reword {edit.id}\n", sign=sign)
    return commit if between(git, tip, commit, list(changes)) else tip


def _homes(repository: Repository, remote: Remote, settled: Collection[str]) -> dict[str, str]:
    """The remote branch that each undecided edit is on."""
    homes: dict[str, str] = {}
    for branch, tip in remote.branches.items():
        for edit in edits_in(repository, tip).difference(settled):
            if edit not in homes or branch == f"refine/{edit}":
                homes[edit] = branch
    return homes


def _carried(repository: Repository, bundle: Bundle, base: str, tip: str) -> tuple[Edit, ...]:
    """The text must also tell of an edit that a colleague has added to the branch."""
    git, edits = repository.git, list(bundle.edits)
    for edit in sorted(edits_in(repository, tip) - edits_in(repository, base) - {e.id for e in edits}):
        blob = git.resolve(f"{tip}:{repository.prefix}{evidence_path(edit)}") or ""
        edits.append(described(edit, "pending", tip, blob, git.blobs([blob])[0]))
    return tuple(edits)
