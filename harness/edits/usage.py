"""How entries are used: by the runs of this machine, and by teammates who share their counts."""

import datetime
import itertools
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Annotated, Literal, TypeAlias, TypeVar

import msgspec

from harness.base import home
from harness.entries import unreviewed
from harness.entries.documents import MAX_BYTES
from harness.entries.repository import Repository
from harness.git.objects import sized
from harness.git.refs import list_refs
from harness.trajectory import events as ev
from harness.trajectory.event import Event
from harness.trajectory.log import backwards
from harness.trajectory.store import Store

SHARED = "refs/harness/use/"  # one for each person, with a file for each of their machines
DAYS = 90  # that shared counts cover
How = Literal["shown", "read", "called"]
Logged: TypeAlias = tuple[Store, ev.RunStarted]
Count: TypeAlias = Annotated[int, msgspec.Meta(ge=0)]
AnyEvent = TypeVar("AnyEvent", bound=Event)
_MARKS = (b'"shown"', b'"harness.read"', b'"skills_used"')  # lines with none of these are never parsed


def stores_of(repository: Repository) -> list[Store]:
    """Where runs that used this harness may be. A run is logged in its nearest layer, so in any project."""
    folders = (repository.folder, *unreviewed.known_under([Path("/")]))
    return [Store(folder / "runs") for folder in dict.fromkeys(folders) if (folder / "runs").is_dir()]


def runs_with(repository: Repository, seconds: float | None = None) -> list[Logged]:
    """The runs of this machine that had the harness as a layer, and were at work in that time."""
    cutoff, folder = 0.0 if seconds is None else time.time() - seconds, str(repository.folder)
    return [
        (store, start)
        for store in stores_of(repository)
        for start in _since(store, cutoff)
        if store.folder == repository.runs or any(each.folder == folder for each in start.layers)
    ]


def _since(store: Store, cutoff: float) -> Iterator[ev.RunStarted]:
    return itertools.takewhile(lambda start: store.path(start.run).stat().st_mtime >= cutoff, store.starts())


def latest_first(path: Path, kind: type[AnyEvent]) -> Iterator[AnyEvent]:
    found = backwards(path, f'"{kind.__struct_config__.tag}"'.encode())
    return (event for event, _ in found if isinstance(event, kind))


@dataclass(frozen=True)
class Use:
    """The runs that did each. A subagent counts as its root."""

    shown: set[str] = field(default_factory=set)
    read: set[str] = field(default_factory=set)
    called: set[str] = field(default_factory=set)


def uses_in(runs: Iterable[Logged]) -> dict[str, Use]:
    """By `kind/name`. An entry that none of these runs met is absent."""
    found: dict[str, Use] = {}
    for store, start in runs:
        for how, entry in _of_run(store, start):
            if entry not in found:
                found[entry] = Use()
            getattr(found[entry], how).add(start.root)
    return found


def _of_run(store: Store, start: ev.RunStarted) -> Iterator[tuple[How, str]]:
    if start.agent:
        yield "called", f"agent/{start.agent}"
    for event in (event for mark in _MARKS for event, _ in backwards(store.path(start.run), mark)):
        match event:
            case ev.RunStarted() | ev.Message():
                yield from (("shown", entry) for entry in event.shown)
            case ev.HostCalled(name="harness.read"):
                yield "read", f"{event.args.get('kind')}/{event.args.get('name')}"
            case ev.SkillsUsed():
                yield from (("read", f"skill/{name}") for name in event.read)
                yield from (("called", f"skill/{name}") for name in event.called)


@dataclass(frozen=True)
class Counts:
    """Of runs. `good` and `bad` are the ratings of those that were shown the entry."""

    shown: Count = 0
    read: Count = 0
    called: Count = 0
    good: Count = 0
    bad: Count = 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(*map(sum, zip(astuple(self), astuple(other), strict=True)))


@dataclass(frozen=True)
class UseFile:
    """What one machine shares: numbers, and the names of entries that the harness has. It holds no text."""

    format: Literal[1]
    day: datetime.date  # the last of the 90 that it covers
    runs: Count
    entries: dict[str, Counts]  # by kind/name


def machine_file(repository: Repository) -> str:
    """Its name says nothing of the machine. Two harnesses of one repository have a file each."""
    import platform

    return f"{repository.prefix}use-{home.key_of(home.home() / platform.node())}.json"


def own_counts(repository: Repository, entries: Iterable[str]) -> UseFile:
    runs = [(s, start) for s, start in runs_with(repository, DAYS * 86_400) if start.kind.own_work]
    roots = {
        start.run: next(latest_first(s.path(start.run), ev.Rated), None)
        for s, start in runs
        if not start.parent
    }
    uses, counts = uses_in(runs), {}
    for entry in sorted(uses.keys() & set(entries)):
        use = uses[entry]
        ratings = [rated.rating for run in use.shown if (rated := roots.get(run))]
        counts[entry] = Counts(
            len(use.shown), len(use.read), len(use.called), ratings.count("good"), ratings.count("bad")
        )
    return UseFile(1, datetime.date.today(), len(roots), counts)


@dataclass(frozen=True)
class Shared:
    """The sum over other machines, as of the last `harness sync`."""

    people: int
    runs: int
    entries: dict[str, Counts]


def shared_counts(repository: Repository) -> Shared:
    """A file that is older than the days that it covers is left out, and so is one that cannot be read."""
    git, own = repository.git, machine_file(repository)
    oldest = datetime.date.today() - datetime.timedelta(days=DAYS)
    people, runs, entries = set(), 0, dict[str, Counts]()
    for ref in list_refs(git, SHARED):
        files = (
            item.oid
            for path, item in sized(git, ref.commit).items()
            if path.startswith(f"{repository.prefix}use-") and path != own and item.size <= MAX_BYTES
        )
        for data in git.blobs(files):
            with suppress(msgspec.MsgspecError, UnicodeError):
                if (file := msgspec.json.decode(data or b"", type=UseFile)).day >= oldest:
                    people.add(ref.name)
                    runs += file.runs
                    entries |= {key: entries.get(key, Counts()) + each for key, each in file.entries.items()}
    return Shared(len(people), runs, entries)
