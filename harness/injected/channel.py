"""A kernel's link to the host: what the host has told it, and calls as lines of JSON on a socket of its own.

Threads do the reading and writing, so a call works from any thread or loop, and an interrupt
cannot tear a message in two.
"""

import asyncio
import builtins
import itertools
import json
import os
import queue
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

MESSAGE_LIMIT = 64 * 2**20


@dataclass
class Bindings:
    """The names that the run's harness compiles to, as the host last bound them."""

    skills: dict[str, tuple[str, str]] = field(default_factory=dict)  # name -> (folder, description)
    agents: dict[str, str] = field(default_factory=dict)  # name -> description
    mcp: tuple[str, ...] = ()


@dataclass
class Outbox:
    """Where a kernel leaves files for the host to take: what is too large, or too rich, for JSON."""

    folder: Path = Path()
    seed: int = 0
    saved: int = 0


bindings, outbox = Bindings(), Outbox()


def bind(skills: dict[str, list[str]], agents: dict[str, str], mcp: list[str]) -> None:
    bindings.skills = {name: (folder, description) for name, (folder, description) in skills.items()}
    bindings.agents = agents
    bindings.mcp = tuple(mcp)


class HostError(Exception):
    """The runner refused a call, or could not carry it out."""


class _Link:
    def __init__(self, path: str) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(path)
        self.owner = os.getpid()
        self.numbers = itertools.count(1)
        self.waiting: dict[int, Future[dict[str, Any]]] = {}
        self.outgoing: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        for work in (self._write, self._read):
            threading.Thread(target=work, daemon=True, name="harness-channel").start()

    def _write(self) -> None:
        with suppress(OSError):  # The reader sees the same failure, and ends the kernel.
            while True:
                self.socket.sendall(self.outgoing.get())

    def _read(self) -> None:
        with suppress(OSError):
            for line in self.socket.makefile("rb"):
                reply = json.loads(line)
                if future := self.waiting.pop(reply["id"], None):
                    with suppress(InvalidStateError):  # The cell has stopped waiting.
                        future.set_result(reply)
        os._exit(1)  # A kernel with no host has nobody to work for.


_link: _Link | None = None


def connect(path: str) -> None:
    global _link
    _link = _Link(path)


def _encode(number: int, name: str, args: dict[str, Any]) -> bytes:
    try:
        text = json.dumps({"id": number, "name": name, "args": args}, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise TypeError(f"{name} takes only values that JSON can hold: {error}") from None
    line = text.encode("utf-8", "replace") + b"\n"
    if len(line) > MESSAGE_LIMIT:
        raise ValueError(
            f"The arguments of {name} take {len(line):,} bytes, and the limit is {MESSAGE_LIMIT >> 20} MB."
        )
    return line


@contextmanager
def _sent(name: str, args: dict[str, Any]) -> Iterator[Future[dict[str, Any]]]:
    link = _link
    if link is None or link.owner != os.getpid():
        raise HostError(f"{name} works only in the kernel's own process. Use threads or asyncio.")
    number = next(link.numbers)
    line = _encode(number, name, args)
    future = link.waiting[number] = Future()
    try:
        link.outgoing.put(line)
        yield future
    finally:
        if link.waiting.pop(number, None):
            link.outgoing.put(b'{"id": %d, "cancel": true}\n' % number)


def _outcome(reply: dict[str, Any]) -> Any:
    if "error" not in reply:
        return reply["value"]
    kind = getattr(builtins, reply["kind"], None)
    raise (kind if isinstance(kind, type) and issubclass(kind, Exception) else HostError)(reply["error"])


async def call(name: str, /, **args: Any) -> Any:
    """Ask the host. Cancelling the wait cancels the host's work."""
    with _sent(name, args) as future:
        return _outcome(await asyncio.wrap_future(future))


def call_sync(name: str, /, **args: Any) -> Any:
    with _sent(name, args) as future:
        return _outcome(future.result())
