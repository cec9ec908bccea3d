"""The project that a run works in, and which entries apply there."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from datetime import date
from fnmatch import translate
from functools import cached_property
from itertools import islice
from pathlib import Path

from harness.base import home
from harness.base.errors import UsageError
from harness.entries import unreviewed
from harness.entries.entry import Entry
from harness.git.command import Git, locate
from harness.git.history import first_commit
from harness.git.remotes import remote_urls
from harness.git.worktree import project_files

_MAX_WALKED = 20_000  # outside a repository, the workspace may be a whole home folder
_MAX_ALTERNATIVES = 256
_IDS = re.compile(r"(?:@(?:path-)?[0-9a-f]{16})+\Z")
_LOCAL = ("/", "./", "../", "~", "file://")


@dataclass(frozen=True)
class Project:
    """Its `name` is its remote, such as github.com/acme/shop.

    With none on a network it is `shop@ID`, of which only the id counts: the start of its first commit, which
    a move or a clone keeps, or with no commit, `path-` and a hash of where it is.
    """

    root: Path
    git_dirs: tuple[Path, ...]
    name: str
    aliases: tuple[str, ...] = ()  # its other remotes, and its folder
    refusal: str = ""  # why Git will not read its repository, such as that another user owns it
    _commits: dict[str, bool] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def at(cls, workspace: Path) -> "Project":
        workspace = workspace.resolve()
        try:
            found = locate(workspace)
        except UsageError as error:  # It is still a folder to work in.
            return cls(workspace, (), _by_place(workspace), refusal=str(error))
        if found is None:
            return cls(workspace, (), _by_place(workspace))
        top, git_dir, common_dir = found
        if forged := unreviewed.forged_git(workspace, top, git_dir, common_dir):
            refusal = f"{forged} claims another folder and may be a cell's work, so it is not followed."
            return cls(workspace, (), _by_place(workspace), refusal=refusal)
        urls = remote_urls(Git(top))
        # Every linked worktree is the same project as the main one.
        main = common_dir.parent if common_dir.name == ".git" else top
        aliases = (*filter(None, map(normalise, urls)), _by_place(main))
        name = next((normalise(url) for url in urls if ":" in url and not url.startswith(_LOCAL)), None)
        if name is None:  # A remote that is a path ends in a folder's name, and so tells no more than one.
            first = _first_commit(top)
            name = f"{without_id(aliases[0])}@{first}" if first else aliases[-1]
        return cls(top, tuple(dict.fromkeys((top / ".git", git_dir, common_dir))), name, aliases)

    def matches(self, repos: Iterable[str]) -> bool:
        """Whether an entry with these `repos` applies. A URL, `owner/name`, `name` and `name@ID` all do."""
        wanted = list(repos)
        return not wanted or any(map(self._answers_to, wanted))

    def _answers_to(self, repo: str) -> bool:
        names = (self.name, *self.aliases)
        if ids := _ids(repo):
            return any(each in _ids(*names) or self._has_commit(each) for each in ids)
        ending = f"/{normalise(repo)}".casefold()
        return any(f"/{without_id(name)}".casefold().endswith(ending) for name in names)

    def _has_commit(self, commit: str) -> bool:
        """It need not be the first, so a new remote, an orphan branch or a deeper fetch changes nothing."""
        if self.git_dirs and not commit.startswith("path-") and commit not in self._commits:
            self._commits[commit] = Git(self.root).commit_of(commit) is not None
        return self._commits.get(commit, False)

    def lend_ids(self, name: str) -> str:
        """`name` with this project's ids, for a stand-in that has neither its place nor its history."""
        first = _first_commit(self.root) if self.git_dirs else ""
        ids = filter(None, [*_ids(name), first, *_ids(self.name, *self.aliases)])
        return "@".join([normalise(without_id(name)), *dict.fromkeys(ids)])

    def known_as(self, name: str | None) -> "Project":
        """As a stand-in for the project of that name."""
        return replace(self, name="@".join([normalise(without_id(name)), *_ids(name)])) if name else self

    def has(self, globs: Iterable[str]) -> bool:
        """Whether any file matches."""
        return any(map(matcher(globs), self.files))

    @cached_property
    def files(self) -> list[str]:
        if self.git_dirs:
            return project_files(Git(self.root)) or []
        walked = (Path(parent, name) for parent, _, names in os.walk(self.root) for name in names)
        return [path.relative_to(self.root).as_posix() for path in islice(walked, _MAX_WALKED)]


def matcher(globs: Iterable[str]) -> Callable[[str], object]:
    """A `*` also crosses folders, and a bare name matches at any depth."""
    patterns = [
        translate(start + plain.removeprefix("./").lstrip("/").replace("**/", "*") + end)
        for glob in globs
        for plain in islice(_alternatives(glob), _MAX_ALTERNATIVES)
        for start in (("",) if "/" in plain.rstrip("/") else ("", "*/"))
        for end in (("*",) if plain.endswith("/") else ("",))
    ]
    return re.compile("|".join(patterns)).match


def without_id(name: str) -> str:
    return _IDS.sub("", name)


def _ids(*names: str) -> list[str]:
    return [each for name in names for each in name.removeprefix(without_id(name)).split("@")[1:]]


def _by_place(folder: Path) -> str:
    return f"{folder.name or '/'}@path-{home.key_of(folder)}"


def _first_commit(top: Path) -> str:
    return (first_commit(Git(top)) or "")[:16]


def normalise(remote: str) -> str:
    """`git@github.com:acme/shop.git` and its other forms as `github.com/acme/shop`."""
    remote = remote.strip().rstrip("/").removesuffix(".git").rstrip("/")
    if remote.startswith(_LOCAL):
        return remote.rpartition("/")[2]
    if "://" in remote:
        host, _, path = remote.partition("://")[2].rpartition("@")[2].partition("/")
        host, path = host.partition(":")[0], re.split(r"[?#]", path)[0].removesuffix(".git")
    elif ":" in remote:
        host, _, path = remote.rpartition("@")[2].partition(":")
    else:
        return remote
    return f"{host.lower()}/{path.strip('/')}"


def applies(entry: Entry, project: Project, agent: str | None, today: date | str | None = None) -> bool:
    """An entry still applies on the day that it `expires`."""
    if entry.expires and entry.expires < str(today or date.today())[:10]:
        return False
    if entry.agents and agent not in entry.agents:
        return False
    return (not entry.repos or project.matches(entry.repos)) and (not entry.globs or project.has(entry.globs))


def _alternatives(glob: str) -> Iterable[str]:
    if not (found := re.search(r"\{([^{}]*)\}", glob)) or glob.count("{") > 20:
        yield glob
        return
    for option in found[1].split(","):
        yield from _alternatives(glob[: found.start()] + option.strip() + glob[found.end() :])
