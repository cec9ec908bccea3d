"""Where a search stands. It is saved after every step, in `runs/evolve/`, and stays on this machine."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from harness.base.errors import HarnessError, UsageError
from harness.base.files import write_whole
from harness.base.source import upgrade_advice
from harness.entries.documents import decode_loosely
from harness.entries.repository import Repository
from harness.git.refs import list_refs
from harness.proof.statistics import Comparison

CANDIDATES = "refs/harness/evolve/"
FORMAT = 1


@dataclass(frozen=True)
class Budget:
    """For the whole search, over all resumes, with the holdout."""

    rounds: int = 5
    max_cost: float | None = None
    max_attempts: int | None = None


@dataclass(frozen=True)
class Setup:
    """What must stay the same for two candidates' results to be comparable."""

    workspace: str
    model: str | None = None
    base_url: str | None = None
    refine_model: str | None = None
    repeats: int = 1
    also: tuple[str, ...] = ()  # further models to try afterwards, by name or as keys of `models`


@dataclass(frozen=True)
class Result:
    value: float  # the mean score, or the pass rate of a case with none
    lacking: bool  # an attempt failed, or the case has a score, which might always be higher
    run: str | None = None  # the worst attempt


@dataclass
class Candidate:
    """The first is the base. Any other is a merge of two parents, or one parent refined from `cases`."""

    number: int
    parents: tuple[int, ...] = ()
    cases: tuple[str, ...] = ()
    commit: str | None = None  # once it is made
    edits: tuple[str, ...] = ()  # its own, in words
    results: dict[str, Result] = field(default_factory=dict)  # by train case
    kept: bool | None = None  # None until it is decided
    why: str = ""  # it was dropped
    stalled: bool = False  # an error has stopped the search at this candidate before


@dataclass(kw_only=True)
class State:
    format: int = FORMAT
    id: str
    time: str
    setup: Setup
    budget: Budget
    candidates: list[Candidate]
    rounds: int = 0
    attempts: int = 0
    cost_usd: float = 0.0
    unpriced: bool = False  # so `cost_usd` is only a part
    stopped: str = ""  # why the search ended; only the holdout and the gate are left
    winner: int | None = None
    holdout: Comparison | None = None
    finished: bool = False

    @property
    def base(self) -> str:
        return self.candidates[0].commit or ""

    @property
    def branch(self) -> str:
        return f"evolve/{self.id}"

    def ref(self, candidate: Candidate) -> str:
        return f"{CANDIDATES}{self.id}/{candidate.number}"


def folder_of(repository: Repository) -> Path:
    return repository.runs / "evolve"


def finished_refs(repository: Repository, before: float) -> Iterator[str]:
    """The candidates of searches that ended with a report by then. Their winners are on branches."""
    for report in folder_of(repository).glob("*.md"):
        if report.stat().st_mtime <= before:
            yield from (ref.name for ref in list_refs(repository.git, CANDIDATES + report.stem))


@contextlib.contextmanager
def search_lock(repository: Repository) -> Iterator[None]:
    from filelock import FileLock, Timeout

    folder = folder_of(repository)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / ".gitignore").write_text("*\n")
    try:
        held = FileLock(folder / "lock").acquire(blocking=False)
    except Timeout as error:
        raise HarnessError(
            "Another `harness evolve` is at work on this harness. Wait, or stop it."
        ) from error
    with held:
        yield


def save(repository: Repository, state: State) -> None:
    path, written = folder_of(repository) / "state.json", msgspec.to_builtins(state)
    with contextlib.suppress(OSError, ValueError):  # There are no unknown keys to keep.
        earlier = json.loads(decode_loosely(path.read_bytes()))
        if isinstance(earlier, dict) and earlier.get("id") == state.id:
            written = _over(earlier, written)
    try:
        write_whole(path, json.dumps(written, indent=1).encode())
    except OSError as error:
        raise HarnessError(f"Cannot write {path}: {error.strerror}. Mend that, then use --resume.") from error


def unfinished(repository: Repository) -> State:
    path, afresh = folder_of(repository) / "state.json", "Start a new search, without --resume."
    try:
        data = json.loads(decode_loosely(path.read_bytes()))
        found = data.get("format") if isinstance(data, dict) else None
        if isinstance(found, int) and found > FORMAT:
            raise UsageError(f"{path} has format {found}; this version reads {FORMAT}. {upgrade_advice()}.")
        state = msgspec.convert(data, State)
    except FileNotFoundError as error:
        raise UsageError(f"There is no search to resume. {afresh}") from error
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise UsageError(f"{path} is damaged: {error}. {afresh}") from error
    if state.finished:
        raise UsageError(f"The last search, {state.id}, has finished. {afresh}")
    ordered = all(
        c.number == n and all(0 <= p < n for p in c.parents) for n, c in enumerate(state.candidates)
    )
    if not (state.candidates and ordered and repository.git.resolve(f"{state.base}^{{commit}}")):
        raise UsageError(f"{path} names candidates that this repository does not have. {afresh}")
    return state


def _over(old: object, new: object) -> object:
    """`new`, with the keys that only `old` has."""
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: _over(old.get(key), value) for key, value in new.items()}
    if isinstance(old, list) and isinstance(new, list):
        return [*map(_over, old, new), *new[len(old) :]]
    return new
