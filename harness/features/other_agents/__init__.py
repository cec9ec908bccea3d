"""Other agents' logs, read as our events, so that lessons can be drawn from them and cite them."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from harness.base.errors import UsageError
from harness.features.other_agents.readers import READERS
from harness.features.other_agents.translation import Translation, load
from harness.trajectory import events as ev
from harness.trajectory.event import Event


@dataclass(frozen=True)
class ForeignLog:
    agent: str  # the name of its format
    id: str  # it stays the same when the log is moved, saved again or appended to
    sha256: str  # of the file's bytes
    events: tuple[Event, ...]  # numbered from 1, and the first is a `run_started`
    skipped: dict[str, int]  # how many lines of each unknown type, and how many damaged ones


def read_foreign(path: Path) -> ForeignLog:
    sha256, records, damaged = load(path)
    reader = next((r for record in records for r in READERS if r.recognises(record)), None)
    if reader is None:
        raise UsageError(
            f"{path} is not a log of Claude Code, Codex, Prime Agent or Git Harness, or an ATIF document. "
            "Give the agent's own JSON or JSONL file."
        )
    translation = Translation()
    translation.skipped.update(damaged)
    reader.translate(records, translation)
    spoken = next((e for e in translation.events if isinstance(e, ev.Message | ev.Reply)), None)
    if spoken is None:
        raise UsageError(f"{path} is a {reader.name} log with no conversation in it. Choose another.")
    opening = json.dumps([records[0], spoken.time, spoken.text], sort_keys=True).encode()
    run = translation.run or f"{reader.name}-{hashlib.sha256(opening).hexdigest()[:16]}"
    return ForeignLog(reader.name, run, sha256, translation.finish(run), dict(translation.skipped))
