"""What an adapter is asked, and what it says of its agent."""

import asyncio
import json
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol
from urllib.parse import urlsplit

from harness.base.conversation import Usage
from harness.base.hosts import Host
from harness.base.run_settings import Limits
from harness.features.other_agents.translation import Record, Translation


@dataclass(frozen=True)
class Errand:
    agent: str  # claude, codex or acp:COMMAND
    task: str
    folder: Path
    environ: Mapping[str, str] = field(repr=False)
    model: str | None = None
    base_url: str | None = None
    limits: Limits = field(default_factory=Limits)
    instructions: str | None = None  # With these it serves as a model, and is to use no tool of its own.


@dataclass(frozen=True)
class Launch:
    command: tuple[str, ...]
    variables: Mapping[str, str]  # to set
    keys: tuple[str, ...]  # patterns of the person's variables that it gets although they are secret
    hosts: tuple[str, ...]  # its provider's
    logins: tuple[Path, ...] = ()  # files that it reads and renews, and that we never open
    unknown: bool = False  # We know neither its hosts nor its files, so `sandbox` in harness.yaml names them.


@dataclass(frozen=True)
class Progress:
    log: Translation
    answer: str | None = None  # once it has finished
    fault: str | None = None  # why nothing was learned about the agent
    limit: str | None = None  # the limit at which it stopped itself
    total: Usage | None = None  # where its own count is better than the sum of its replies


class Adapter(Protocol):
    title: str
    format: str  # what `harness export --to` calls its files

    def __init__(self, errand: Errand, home: Path) -> None:
        """`home` is an empty folder for its state, so that none of the person's own enters the attempt."""

    def launch(self) -> Launch: ...

    async def talk(self, process: asyncio.subprocess.Process) -> None:
        """Give it the task, and listen until it ends."""

    def progress(self) -> Progress: ...


def host_of(url: str) -> str:
    parts = urlsplit(url)
    return str(Host(parts.hostname or "", parts.port or (80 if parts.scheme == "http" else 443)))


def linked(login: Path, home: Path) -> tuple[Path, ...]:
    """A link and no copy, so that a token which the program renews is renewed for the person too."""
    if not login.is_file():
        return ()
    (home / login.name).symlink_to(login.resolve())
    return (login.resolve(),)


async def answers(process: asyncio.subprocess.Process, task: str) -> AsyncIterator[Record]:
    """Each JSON line that the program prints, once it has read `task`."""
    assert process.stdin and process.stdout
    process.stdin.write(task.encode(errors="replace"))
    process.stdin.close()
    async for line in process.stdout:
        with suppress(ValueError):
            if isinstance(record := json.loads(line), dict):
                yield record
