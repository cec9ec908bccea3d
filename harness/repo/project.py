"""The project that a run works in, and which entries apply there."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from fnmatch import translate
from functools import cached_property
from itertools import islice
from pathlib import Path

from harness.errors import UsageError
from harness.repo.entry import Entry
from harness.repo.git import Git
from harness.repo.repository import locate

_MAX_WALKED = 20_000  # outside a repository, the workspace may be a whole home folder
_MAX_ALTERNATIVES = 256


@dataclass(frozen=True)
class Project:
    root: Path
    git_dirs: tuple[Path, ...]
    name: str  # such as github.com/acme/shop; with no remote, the folder's name
    aliases: tuple[str, ...] = ()  # its other remotes, and its folder
    refusal: str = ""  # why Git will not read its repository, such as that another user owns it

    @classmethod
    def at(cls, workspace: Path) -> "Project":
        workspace = workspace.resolve()
        try:
            found = locate(workspace)
        except UsageError as error:  # It is still a folder to work in.
            return cls(workspace, (), workspace.name or "/", refusal=str(error))
        if found is None:
            return cls(workspace, (), workspace.name or "/")
        top, git_dir, common_dir = found
        listed = (Git(top).maybe("config", "--get-regexp", r"^remote\..*\.url$") or "").splitlines()
        listed.sort(key=lambda line: not line.startswith("remote.origin.url "))
        remotes = [normalise(line.partition(" ")[2]) for line in listed]
        # Every linked worktree is the same project as the main one.
        folder = common_dir.parent.name if common_dir.name == ".git" else top.name
        name, *aliases = [*filter(None, remotes), folder]
        return cls(top, tuple(dict.fromkeys((top / ".git", git_dir, common_dir))), name, tuple(aliases))

    def matches(self, repos: Iterable[str]) -> bool:
        """Whether an entry with these `repos` applies. A URL, `owner/name` and `name` all do."""
        wanted = [normalise(repo).casefold() for repo in repos]
        names = [f"/{name}".casefold() for name in (self.name, *self.aliases)]
        return not wanted or any(name.endswith(f"/{repo}") for repo in wanted for name in names)

    def has(self, globs: Iterable[str]) -> bool:
        """Whether any file matches. A `*` also crosses folders, and a bare name matches at any depth."""
        patterns = [
            translate(start + plain.removeprefix("./").lstrip("/").replace("**/", "*") + end)
            for glob in globs
            for plain in islice(_alternatives(glob), _MAX_ALTERNATIVES)
            for start in (("",) if "/" in plain.rstrip("/") else ("", "*/"))
            for end in (("*",) if plain.endswith("/") else ("",))
        ]
        return any(map(re.compile("|".join(patterns)).match, self._files))

    @cached_property
    def _files(self) -> list[str]:
        if self.git_dirs:
            return Git(self.root).fields("ls-files", "-z", "--cached", "--others", "--exclude-standard")
        walked = (Path(parent, name) for parent, _, names in os.walk(self.root) for name in names)
        return [path.relative_to(self.root).as_posix() for path in islice(walked, _MAX_WALKED)]


def normalise(remote: str) -> str:
    """`git@github.com:acme/shop.git` and its other forms as `github.com/acme/shop`."""
    remote = remote.strip().rstrip("/").removesuffix(".git").rstrip("/")
    if remote.startswith(("/", "./", "../", "~", "file://")):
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
