"""A recording as it is kept under evals/recordings/: `schemas/pinned.json` describes it."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from harness.errors import UsageError
from harness.improve.replay.recording import Edits, NotReplayable, Recording
from harness.repo.repository import Repository
from harness.source import upgrade_advice
from harness.trajectory.event import Event, decode, encode, moment
from harness.trajectory.events import RunStarted
from harness.workspace.store import Blobs

FORMAT = 1
FOLDER = "evals/recordings"
MANIFEST = "recording.json"
BLOBS = "blobs"
HOME = "/pinned/home"  # what stands for the home folder, and below for the workspaces
WORKSPACES = "/pinned/workspace"


@dataclass(frozen=True)
class Pinned:
    name: str
    path: str  # from the harness's folder
    oid: str  # of its Git tree


@dataclass(frozen=True)
class _Edits:
    entries: tuple[str, ...]
    files: dict[str, tuple[str, str]]  # path -> (mode, blob)


@dataclass(frozen=True)
class _Manifest:
    format: int
    runs: tuple[str, ...]  # the root first; each has a RUN.jsonl
    edits: dict[str, _Edits] = field(default_factory=dict)
    unstable: tuple[str, ...] = ()


def pinned(repository: Repository, revision: str) -> list[Pinned]:
    """The recordings in a commit, by name."""
    git = repository.git
    if not (named := git.resolve(revision)):
        raise UsageError(f"{revision!r} is not a revision of {repository.top}. `git log` lists them.")
    found = []
    for record in git.fields("ls-tree", "-z", named, "--", f"{repository.prefix}{FOLDER}/"):
        facts, _, path = record.partition("\t")
        _, kind, oid = facts.split()
        if kind == "tree":
            found.append(Pinned(path.rpartition("/")[2], path.removeprefix(repository.prefix), oid))
    return found


def extract(repository: Repository, recording: Pinned, folder: Path) -> None:
    records = (record.partition("\t") for record in repository.git.fields("ls-tree", "-rz", recording.oid))
    wanted = re.compile(rf"{BLOBS}/\w+|[\w-]+\.jsonl?")
    files = {path: facts.split()[2] for facts, _, path in records if wanted.fullmatch(path)}
    (folder / BLOBS).mkdir()
    for path, data in zip(files, repository.git.blobs(files.values()), strict=True):
        (folder / path).write_bytes(data or b"")


def save(recording: Recording) -> None:
    """Into its own folder, which holds its blobs already."""
    edits = {
        tree: _Edits(made.entries, {p: (m, recording.blobs.put(data)) for p, (m, data) in made.files.items()})
        for tree, made in (recording.edits or {}).items()
    }
    manifest = _Manifest(FORMAT, tuple(recording.logs), edits, tuple(sorted(recording.unstable)))
    (recording.folder / MANIFEST).write_text(json.dumps(msgspec.to_builtins(manifest), indent=2) + "\n")
    (recording.folder / ".gitattributes").write_text("* -text -filter -ident linguist-generated\n")
    for run, events in recording.logs.items():
        (recording.folder / f"{run}.jsonl").write_bytes(b"".join(map(encode, events)))


def load(folder: Path) -> Recording:
    path = folder / MANIFEST
    try:
        data = json.loads(_text(path))
        if isinstance(data, dict) and isinstance(data.get("format"), int) and data["format"] > FORMAT:
            raise NotReplayable(f"{path} has format {data['format']}, not {FORMAT}. {upgrade_advice()}")
        manifest = msgspec.convert(data, _Manifest)
        if not manifest.runs or not all(re.fullmatch(r"[\w-]+", run) for run in manifest.runs):
            raise ValueError("`runs` must list the ids of runs")
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise NotReplayable(f"{path} is damaged ({error}). Pin the run again") from error
    blobs = Blobs(folder / BLOBS)
    edits = {
        tree: Edits(
            made.entries, {path: (mode, blobs.get(blob)) for path, (mode, blob) in made.files.items()}
        )
        for tree, made in manifest.edits.items()
    }
    logs = {run: _log(folder / f"{run}.jsonl", run) for run in manifest.runs}
    return Recording(logs, folder, blobs, edits, frozenset(manifest.unstable))


def _text(path: Path) -> str:
    if not path.is_file():
        raise NotReplayable(f"{path} is missing")
    data = path.read_bytes()
    return data.decode(json.detect_encoding(data))


def _log(path: Path, run: str) -> list[Event]:
    try:
        events = [decode(line.encode()) for line in _text(path).split("\n") if line.strip()]
        if not (events and isinstance(events[0], RunStarted) and events[0].run == run):
            raise ValueError(f"it does not begin with the `run_started` of {run}")
        for event in events:
            moment(event.time)
    except ValueError as error:
        raise NotReplayable(f"{path} is damaged ({error}). Pin the run again") from error
    return events
