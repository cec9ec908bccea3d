"""This project's sessions of Claude Code or Codex, and which of them a refiner has read."""

import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from harness.base import home
from harness.base.durations import spelled
from harness.base.errors import UsageError
from harness.base.files import write_whole
from harness.base.text import count
from harness.edits.subject import MOST_BYTES, MOST_RUNS, RunLog, Subject, with_recurrences
from harness.entries.project import Project
from harness.features.other_agents import read_foreign
from harness.features.other_agents.translation import string, table
from harness.git.command import Git
from harness.git.worktree import worktrees
from harness.trajectory.log import encode

# The agent's title, the variable that moves its folder, and its logs there.
_AGENTS = {
    "claude": ("Claude Code", "CLAUDE_CONFIG_DIR", "projects/*/*.jsonl"),
    "codex": ("Codex", "CODEX_HOME", "sessions/**/*.jsonl"),
}


def folder_of(agent: str, environ: Mapping[str, str]) -> Path:
    return Path(environ.get(_AGENTS[agent][1]) or Path(environ.get("HOME") or Path.home(), f".{agent}"))


@dataclass(frozen=True)
class Sessions:
    subject: Subject
    sizes: dict[str, int]  # by file name. One that has grown is read again.

    def remember(self) -> None:
        path = _memory(self.subject.project)
        write_whole(path, json.dumps({"format": 1, "sizes": _known(path) | self.sizes}).encode())


def unread(agent: str, seconds: float, workspace: Path, environ: Mapping[str, str]) -> Sessions:
    """The newest first, up to the limits of a refiner's context."""
    title, project = _AGENTS[agent][0], Project.at(workspace)
    found = list(_of_project(agent, project, time.time() - seconds, environ))
    known, room, left_out = _known(_memory(project)), MOST_BYTES, 0
    records, sizes = list[RunLog](), dict[str, int]()
    for path, size in ((path, size) for path, size in found if known.get(path.name) != size):
        with suppress(UsageError):  # It has no conversation, or `refine --from` that file names the cause.
            log = read_foreign(path)
            if len(records) < MOST_RUNS and (taken := sum(len(encode(e)) for e in log.events)) <= room:
                records.append(RunLog(log.id, log.events, origin=log.agent))
                room, sizes[path.name] = room - taken, size
                continue
        left_out += 1
    if not records:
        read = f" The {count(len(found) - left_out, 'session')} of that time were read before." * (
            len(found) > left_out
        )
        place = folder_of(agent, environ)
        raise UsageError(
            f"{place} has no new {title} session of {project.root} from the last {spelled(seconds)}.{read}"
        )
    about = f"{count(len(records), f'{title} session')} of the last {spelled(seconds)}"
    about += (
        f" (and not {left_out:,} more, which are empty, unreadable or left for next time)" if left_out else ""
    )
    subject = Subject(tuple(records), project, title=about, reader=agent)
    return Sessions(with_recurrences([Subject((record,), project) for record in records], subject), sizes)


def _of_project(
    agent: str, project: Project, since: float, environ: Mapping[str, str]
) -> Iterator[tuple[Path, int]]:
    roots = [each.top for each in worktrees(Git(project.root))] if project.git_dirs else [project.root]
    logs = (
        (path, path.stat()) for path in folder_of(agent, environ).glob(_AGENTS[agent][2]) if path.is_file()
    )
    for path, status in sorted(logs, key=lambda log: -log[1].st_mtime):
        if status.st_mtime >= since and any(map(_folder_in(path).is_relative_to, roots)):
            yield path, status.st_size


def _folder_in(log: Path) -> Path:
    """Where the session worked, which one of its first lines says."""
    with log.open("rb") as file:
        for line in islice(file, 50):
            with suppress(ValueError):
                record = table(json.loads(line))
                if folder := string(record.get("cwd") or table(record.get("payload")).get("cwd")):
                    return Path(os.path.realpath(folder))
    return Path(os.devnull)


def _memory(project: Project) -> Path:
    return home.folder("sessions") / f"{home.key_of(project.root)}.json"


def _known(path: Path) -> dict[str, int]:
    with suppress(FileNotFoundError, ValueError):  # Then the sessions are only read once more.
        return dict(table(table(json.loads(path.read_bytes())).get("sizes")))
    return {}
