"""Someone else's repository: fetched as bare objects for `add` and `update`, or cloned for `harness use`."""

import fcntl
import hashlib
import posixpath
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from harness.base import home
from harness.base.errors import HarnessError, UsageError
from harness.entries import trust
from harness.entries.compile import compile_tree
from harness.entries.discovery import set_default
from harness.entries.repository import CONFIG, NESTED, Repository
from harness.entries.trees import snapshot
from harness.features.sharing.copies import Copy, Transferred, left_out, slug
from harness.features.sharing.recognition import committed_together, find_cases, recognise
from harness.features.sharing.source import in_commit
from harness.git import remotes
from harness.git.command import Git
from harness.git.refs import RefUpdate, update_refs
from harness.git.remotes import _PROTOCOLS, BRANCHES_AND_TAGS, NoSuchRef, TransferFailed
from harness.git.scratch import init_own, is_bare

_REMOTE = re.compile(r"[A-Za-z][\w+.-]*://[^/]*|[^/:]+:")

# As a browser shows a folder or a file on GitHub, GitLab or Gitea.
_PAGE = re.compile(
    r"(?P<url>https?://[^/]+/[^/]+/.+?)/(?:-/)?(?P<view>tree|blob|src/(?:branch|tag|commit))"
    r"/(?P<ref>[^/]+)(?:/(?P<path>.+))?"
)


@dataclass(frozen=True)
class Address:
    given: str  # may hold credentials, so only Git sees it
    ref: str = ""
    path: str | None = None  # the folder that a forge's page showed

    def __post_init__(self) -> None:
        scheme = self.given.partition("://")[0] if "://" in self.given else "file"
        helper, dashed = re.match(r"[\w+.-]+::", self.given), re.match(r"(\w+://)?([^/@]*@)?-", self.given)
        if helper or dashed or scheme not in _PROTOCOLS or not self.given.isprintable() or not self.given:
            raise UsageError(
                f"{self.url!r} is not a Git URL. Use https://, ssh://, git@host:path or a folder."
            )
        if self.ref and (not re.fullmatch(r"\w[\w./@+-]*", self.ref) or ".." in self.ref):
            raise UsageError(f"{self.ref!r} is not a branch, a tag or a commit.")

    @property
    def url(self) -> str:
        """Without credentials. For SSH, the user's name is part of the address."""
        found = re.fullmatch(r"([\w+.-]+)://(?:([^/]*)@)?(.*)", self.given, re.DOTALL)
        if not found or found[1] == "file":
            return self.given.rstrip("/")
        user = f"{found[2].partition(':')[0]}@" if found[2] and found[1] == "ssh" else ""
        return f"{found[1]}://{user}{re.split('[?#]', found[3])[0].rstrip('/')}"

    @property
    def name(self) -> str:
        return re.split("[/:]", self.url.removesuffix(".git").rstrip("/"))[-1]

    def scrub(self, text: str) -> str:
        return re.sub(r"(https?://)[^/\s]*@", r"\1", text.replace(self.given, self.url))


def is_remote(text: str) -> bool:
    return bool(_REMOTE.match(text))


def parse(text: str, workspace: Path) -> Address:
    """`URL[@REF]`. An `@` before the path, or at the start of a folder's name, is not a ref's."""
    text = text.strip()
    host = _REMOTE.match(text)
    if not host and (whole := workspace / Path(text).expanduser()).exists():
        return Address(str(whole.resolve()))
    if page := _PAGE.fullmatch(re.split("[?#]", text)[0].rstrip("/")):
        path = unquote(page["path"] or "")
        shows_file = page["view"] == "blob" or path.lower().endswith(".md")
        return Address(page["url"], page["ref"], posixpath.dirname(path) if shows_file else path)
    if not host and re.match(r"(github|gitlab)\.com/|codeberg\.org/", text):
        return parse(f"https://{text}", workspace)
    text = re.split("[?#]", text)[0] if text.startswith("http") and "@" not in text else text
    mark = re.compile(r"(?<![/:])@").search(text, host.end() if host else 1)
    url, ref = (text[: mark.start()], text[mark.end() :]) if mark else (text, "")
    if not host and not url.startswith("-"):
        if not (folder := workspace / Path(url).expanduser()).exists():
            raise UsageError(f"There is no folder {folder}. For a remote repository, give its whole URL.")
        url = str(folder.resolve())
    return Address(url, ref)


@dataclass(frozen=True)
class Offer:
    """What a repository has at one commit."""

    address: Address
    commit: str
    path: str
    entries: list[Copy]
    cases: list[Copy]
    left: list[Transferred]
    together: dict[str, set[str]]  # see `committed_together`

    def evidence(self, copy: Copy) -> tuple[str, ...]:
        paths = self.together.get(f"{copy.kind}/{copy.name}", ())
        prefix = f"{self.path}/" if self.path else ""
        return tuple(sorted(prefix + path for path in paths if path.startswith("runs/")))


def fetch(address: Address) -> str:
    """The commit that the address names now."""
    git, pinned = _cache(address), re.fullmatch(r"[0-9a-f]{7,64}", address.ref)
    if pinned and len(address.ref) >= 40 and git.resolve(f"{address.ref}^{{commit}}"):
        return address.ref
    with (git.folder / "fetch.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        failure = _get(git, address, (address.ref or "HEAD", "refs/fetched"))
        commit = None if failure else git.resolve("refs/fetched^{commit}")
        # A short id can only be looked for, and a bare repository's HEAD may name no branch.
        if not commit and (pinned or (not address.ref and isinstance(failure, NoSuchRef))):
            _get(git, address, *BRANCHES_AND_TAGS)
            names = [address.ref] if pinned else ["refs/heads/main", "refs/heads/master"]
            commit = next(filter(None, (git.resolve(f"{name}^{{commit}}") for name in names)), None)
        if not commit:
            what = address.ref or "the default branch"
            cause = address.scrub(str(failure or "it is not a commit."))
            raise HarnessError(f"Could not fetch {what} of {address.url}: {cause}")
        # It stays a merge's base after a forced push.
        update_refs(git, RefUpdate(f"refs/seen/{commit}", commit))
    return commit


def offer(address: Address, commit: str, path: str | None) -> Offer:
    """With no `path`, a project's `.harness` is preferred to its top."""
    git = _cache(address)
    if path is None:
        nested = not git.resolve(f"{commit}:{CONFIG}") and git.resolve(f"{commit}:{NESTED}/{CONFIG}")
        path = NESTED if nested else ""
    source = in_commit(git, commit, path, address.name)
    contents = recognise(source)
    cases = list(find_cases(source)) if CONFIG in source.sizes else []
    cause = "MCP servers are never added. `harness import` on their file brings them in."
    left = [*contents.left, *(left_out(servers.origin, cause) for servers in contents.servers)]
    left += [case for case in cases if isinstance(case, Transferred)]
    together = {
        label: paths & source.sizes.keys() for label, paths in committed_together(git, commit, path).items()
    }
    return Offer(
        address, commit, path, contents.copies, [c for c in cases if isinstance(c, Copy)], left, together
    )


def _cache(address: Address) -> Git:
    folder = home.folder("cache", "sources", hashlib.sha256(address.url.encode()).hexdigest()[:16])
    return Git(folder) if is_bare(folder) else init_own(folder, bare=True)


def _get(git: Git, address: Address, *wanted: tuple[str, str]) -> TransferFailed | None:
    try:
        remotes.fetch(git, address.given, wanted, foreign=True)
    except TransferFailed as failure:
        return failure
    return None


def use(source: str, workspace: Path) -> tuple[Repository, list[str]]:
    """The harness, and what it asks for that the user has not trusted it with."""
    address = parse(source, workspace)
    folder = Path(address.given)
    bare = is_bare(folder)
    repository = Repository.open(
        _clone(address) if is_remote(address.given) or address.ref or bare else folder
    )
    if repository.unmade:
        raise UsageError(f"{source} has no harness.yaml. Make a harness there with `harness init`.")
    lacking = trust.missing(repository, compile_tree(repository, snapshot(repository)))
    set_default(repository.folder)
    return repository, lacking


def _clone(address: Address) -> Path:
    """A clone that is there already holds runs and pending edits, so it is left as it is."""
    parent = home.folder("harnesses")
    key = hashlib.sha256(f"{address.url}@{address.ref}".encode()).hexdigest()[:8]
    target = parent / slug(address.name, f"-{key}")
    if target.exists():
        return target
    with tempfile.TemporaryDirectory(dir=parent, prefix=".") as scratch:
        clone = Path(scratch, "clone")
        try:
            remotes.clone(address.given, clone, address.ref, remembered_as=address.url)
        except TransferFailed as failure:  # Its own words may hold a password.
            raise HarnessError(f"Could not clone {address.url}: {address.scrub(str(failure))}") from None
        if not (clone / CONFIG).is_file() and not (clone / NESTED / CONFIG).is_file():
            raise UsageError(
                f"{address.url} has no {CONFIG}. `harness add` takes entries from any repository."
            )
        clone.rename(target)
    return target
