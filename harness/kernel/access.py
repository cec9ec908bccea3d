"""What a cell may read, write and reach. Each back end enforces these same rules."""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from harness.base import home
from harness.base.errors import UsageError
from harness.kernel.interface import TemplateSpec
from harness.kernel.scratch import Scratch
from harness.kernel.toolchains import (
    Toolchains,
    cached_tools,
    exists,
    is_link,
    lineage,
    listed,
    real,
    user_home,
)

Access = Literal["hidden", "read", "write"]

INJECTED = Path(__file__).resolve().parent.parent / "injected"
SYSTEM = """
    /usr /bin /sbin /lib /lib32 /lib64 /libx32 /etc /etc/resolv.conf /sys /nix/store /gnu/store /snap
    /run/current-system /var/lib/dpkg /var/lib/rpm /var/lib/ca-certificates /var/cache/fontconfig
    /System/Library /System/Cryptexes /System/Volumes/Preboot /Library/Apple /Library/Developer
    /Library/Frameworks /Applications /var/db/timezone /var/db/dyld /var/select
""".split()  # noqa: SIM905
_SOURCES = ("/usr/src", "/usr/local/src")  # where images and servers keep projects


class Rule(msgspec.Struct, frozen=True):
    path: Path
    access: Access


@dataclass(frozen=True)
class Boundary:
    """A path is hidden unless a rule covers it, and of two rules the deeper one wins."""

    rules: tuple[Rule, ...]  # shallow paths first; a read-only path need not exist yet
    links: tuple[Path, ...] = ()  # in hidden folders, on the way to what is visible
    listable: tuple[Path, ...] = ()  # hidden folders in which Python must find the visible modules
    devices: tuple[Path, ...] = ()
    network: bool = False  # if not, a cell reaches only servers that its own sandbox started
    diverted: tuple[Path, Path] | None = None  # What is written in the first folder lands in the second.

    def access_at(self, path: Path) -> Access:
        return _access_at({str(rule.path): rule.access for rule in self.rules}, str(path))

    @property
    def pinned(self) -> list[Path]:
        """Writable folders above a guarded path. Renaming one would free that path for a forgery."""
        ruled = {str(rule.path): rule.access for rule in self.rules}
        parents = {above for path, access in ruled.items() if access != "write" for above in lineage(path)}
        return sorted(Path(each) for each in parents - ruled.keys() if _access_at(ruled, each) == "write")


def _access_at(ruled: Mapping[str, Access], path: str) -> Access:
    return next((ruled[above] for above in lineage(path) if above in ruled), "hidden")


def _named(spec: TemplateSpec, setting: str, names: Iterable[str]) -> Iterator[Path]:
    for name in names:
        expanded = re.sub(r"^~(?=/|$)", lambda _: str(user_home(spec.environ)), name)
        path = Path(os.path.normpath(spec.workspace / expanded))
        roots = [root for root in (spec.workspace, *spec.writable) if path.is_relative_to(root)]
        if roots and not any(real(path).is_relative_to(real(root)) for root in roots):
            raise UsageError(
                f"sandbox.{setting} names {name}, a link that a cell could point anywhere. "
                f"Name its target instead: {real(path)}"
            )
        yield path


def named_readable(spec: TemplateSpec) -> list[Path]:
    return list(_named(spec, "readable", spec.sandbox.readable))


def writable_roots(spec: TemplateSpec) -> list[Path]:
    """The person's folders that a cell may write."""
    if spec.sandbox.profile == "readonly":
        return []
    return [*map(real, (spec.workspace, *spec.writable, *_named(spec, "writable", spec.sandbox.writable)))]


def _made(spec: TemplateSpec) -> list[Path]:
    """What `sandbox.writable` names, made if need be, since only what exists can be given a rule."""
    paths = list(_named(spec, "writable", spec.sandbox.writable)) if writable_roots(spec) else []
    for path in paths:
        if not exists(path) and not path.is_relative_to(spec.workspace):
            with suppress(OSError):
                path.mkdir(parents=True)
    return paths


def private_in_home(spec: TemplateSpec) -> list[Path]:
    """Working in the home folder does not hand over the logins and settings in it."""
    user = real(user_home(spec.environ))
    inside = any(user.is_relative_to(real(root)) for root in (spec.workspace, *spec.writable))
    return [path for path in listed(user) if path.name[0] == "." or path.name == "Library"] if inside else []


def spared(spec: TemplateSpec, root: Path) -> tuple[str, ...]:
    """From `root`, what a cell cannot write, and what it cannot read: a commit would show it that."""
    paths = (*spec.protected, *spec.hidden, *private_in_home(spec), home.home())
    both = {form for path in paths for form in (path, path.resolve())}
    return tuple(sorted(path.relative_to(root).as_posix() for path in both if path.is_relative_to(root)))


def _private_in_system() -> Iterator[str]:
    yield from _SOURCES
    if os.getuid() == 0:  # Root owns these, so it needs no capability to read them.
        yield from _closed_to_others("/etc", 2)


def _closed_to_others(folder: str, depth: int) -> Iterator[str]:
    with suppress(OSError), os.scandir(folder) as items:
        for item in (item for item in items if not item.is_symlink()):
            if not item.stat().st_mode & stat.S_IROTH:
                yield item.path
            elif depth > 1 and item.is_dir():
                yield from _closed_to_others(item.path, depth - 1)


def _links(paths: Iterable[str]) -> Iterator[Path]:
    """Each link that is followed on the way to these paths, which exist."""
    steps, seen = list(paths), set()
    while steps:
        if (step := steps.pop()) not in seen:
            seen.add(step)
            steps.append(parent := os.path.dirname(step))  # noqa: PTH120 (pathlib would slow each start)
            if is_link(step):
                yield (link := real(Path(parent)) / Path(step).name)
                steps.append(str(link.parent / link.readlink()))


def _real(paths: Iterable[str | Path]) -> set[str]:
    return {os.path.realpath(path) for path in paths if exists(path)}


def _shallow_first(path: str) -> tuple[int, list[str]]:
    return len(parts := path.rstrip("/").split("/")), parts


def boundary_for(
    spec: TemplateSpec, scratch: Scratch, python: str, environ: Mapping[str, str], own: Iterable[Path]
) -> Boundary:
    """`environ` is the cell's, and `own` are further folders to write."""
    user, project = user_home(spec.environ), _real((spec.workspace, *spec.writable))
    tools = Toolchains(environ, python, {*map(str, (spec.workspace, *spec.writable)), *project})
    extra = _made(spec)
    given = [*spec.readable, *named_readable(spec), *cached_tools(environ), scratch.root, INJECTED]
    secret = _real((home.folder(), home.sockets().parent, *spec.hidden))
    # A cell can make links in the project's own environment, so those never uncover a secret.
    found = {path for path in tools.readable.values() if secret.isdisjoint([*lineage(path)][1:])}
    visible = _real((*SYSTEM, *given, *extra)) | project | found
    writable = _real((*scratch.writable, *own, *writable_roots(spec)))
    protected = {os.path.realpath(path) for path in spec.protected}
    secret -= _real(spec.readable) - _real(spec.hidden)
    private = _real((*private_in_home(spec), *_private_in_system())) - protected
    ruled: dict[str, Access] = {}
    for path in sorted(secret | private | visible | writable | protected, key=_shallow_first):
        access = around = _access_at(ruled, path)
        if path in private:
            access = "hidden"
        if path in visible and access == "hidden":
            access = "read"
        if path in writable:
            access = "write"
        if path in protected and access == "write":
            access = "read"
        if path in secret:
            access = "hidden"
        if access != around:
            ruled[path] = access
    named = map(str, (*SYSTEM, *given, *extra, *tools.readable, spec.workspace, user))
    links = set(_links(filter(exists, named)))
    return Boundary(
        tuple(Rule(Path(path), access) for path, access in ruled.items()),
        tuple(sorted(link for link in links if _access_at(ruled, str(link.parent)) == "hidden")),
        tuple(sorted(map(Path, _real(tools.listable)))),
        tuple(path for name in spec.sandbox.devices for path in Path("/").glob(name.lstrip("/"))),
        spec.sandbox.profile == "network",
    )
