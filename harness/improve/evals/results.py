"""`runs/evals/`: every attempt and every summary, appended as they come. It stays on this machine."""

import json
import os
from pathlib import Path
from typing import TypeVar

import msgspec

from harness.errors import HarnessError
from harness.improve.evals.jobs import Attempt
from harness.improve.evals.summary import Summary
from harness.repo.repository import Repository

FORMAT = 1
Record = TypeVar("Record", Attempt, Summary)
_FILES = {Attempt: "attempts.jsonl", Summary: "summaries.jsonl"}


def path_of(repository: Repository, kind: type[Attempt | Summary]) -> Path:
    return repository.runs / "evals" / _FILES[kind]


def append(repository: Repository, record: Attempt | Summary) -> None:
    path = path_of(repository, type(record))
    line = json.dumps({"format": FORMAT, **msgspec.to_builtins(record)}).encode() + b"\n"
    try:
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            (path.parent / ".gitignore").write_text("*\n")
        with path.open("a+b") as file:
            torn = (size := file.tell()) and os.pread(file.fileno(), 1, size - 1) != b"\n"
            file.write(b"\n" + line if torn else line)
    except OSError as error:
        raise HarnessError(f"Cannot write {path}: {error.strerror}. Mend that, then use --resume.") from error


def read(repository: Repository, kind: type[Record]) -> list[Record]:
    """Oldest first."""
    path, found = path_of(repository, kind), []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        try:
            value = json.loads(line)
            if isinstance(value, dict) and value.get("format") == FORMAT:
                found.append(msgspec.convert(value, kind))
        except (ValueError, msgspec.ValidationError):
            continue  # A torn line costs one attempt, which is made again.
    return found


def latest_summaries(repository: Repository) -> dict[str, Summary]:
    """By harness tree, which `trees.tree_at` gives for a commit.

    A later look at only some of the same cases does not replace the summary of them all.
    """
    latest: dict[str, Summary] = {}
    for summary in read(repository, Summary):
        earlier = latest.get(summary.tree)
        if not (earlier and {case.name for case in summary.cases} < {case.name for case in earlier.cases}):
            latest[summary.tree] = summary
    return latest
