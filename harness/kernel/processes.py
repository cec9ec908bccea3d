"""The host's line to a template, and the processes that it has had it start."""

import asyncio
import itertools
import json
import os
import signal
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec

from harness.injected.capture import RECENT

LINE_LIMIT = 32 * 2**20
PATIENCE = 30  # seconds for a template to do what takes it a millisecond


class TemplateEvent(msgspec.Struct, frozen=True):
    process: int
    kind: str
    code: int = 0
    text: str = ""
    tail: str | None = None  # of output whose `text` is only its head
    file: str | None = None  # in the outbox, with more of that output
    total: int = 0


Reader = Callable[[TemplateEvent], Awaitable[str]]


class Process:
    """A kernel or a command inside the sandbox, with the process group that it leads."""

    def __init__(self, line: "Line", number: int, read: Reader) -> None:
        self._line, self.number, self._read = line, number, read
        self.exited: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._collecting: deque[asyncio.Future[TemplateEvent]] = deque()
        self._last_words = ""

    def signal(self, number: int) -> None:
        self._line.order(self.number, "signal", number=number)

    async def output(self) -> str:
        """What it has printed since the last call."""
        if not self._line.knows(self):
            return self._last_words
        answer = self._ask("collect")
        if not (await asyncio.wait([answer], timeout=PATIENCE))[0]:
            self._line.kill()
            return ""
        printed = await self._read(answer.result())
        last_words, self._last_words = self._last_words, ""
        return "\n".join(filter(None, (printed.removesuffix("\n"), last_words))) if last_words else printed

    async def peek(self) -> str:
        """The end of what `output` would give, unmasked."""
        if not self._line.knows(self):
            return ""
        answered, _ = await asyncio.wait([answer := self._ask("peek")], timeout=1)
        return answer.result().text[-RECENT:] if answered else ""

    def _ask(self, reading: str) -> asyncio.Future[TemplateEvent]:
        self._collecting.append(asyncio.get_running_loop().create_future())
        self._line.order(self.number, reading)
        return self._collecting[-1]

    async def kill(self) -> None:
        self.signal(signal.SIGKILL)
        if not (await asyncio.wait([self.exited], timeout=PATIENCE))[0]:
            self._line.kill()

    def forget(self) -> None:
        self._line.forget(self)
        self.abandon()

    def hear(self, event: TemplateEvent) -> None:
        if event.kind == "exit" and not self.exited.done():
            self._last_words = event.text[:500]
            self.exited.set_result(event.code)
        elif event.kind == "output" and self._collecting:
            self._collecting.popleft().set_result(event)

    def abandon(self) -> None:
        self.hear(TemplateEvent(self.number, "exit", -signal.SIGKILL))
        while self._collecting:
            self._collecting.popleft().set_result(TemplateEvent(self.number, "output"))


class Line:
    def __init__(self, template: asyncio.subprocess.Process) -> None:
        self._template = template
        self._processes: dict[int, Process] = {}
        self._numbers = itertools.count(1)
        self.ready: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self.alive = True
        self._listening = asyncio.create_task(self._listen())

    def new_process(self, read: Reader) -> Process:
        process = Process(self, next(self._numbers), read)
        if self.alive:
            self._processes[process.number] = process
        else:
            process.abandon()
        return process

    def knows(self, process: Process) -> bool:
        return self.alive and process.number in self._processes

    def order(self, process: int, do: str, **details: object) -> None:
        stdin = self._template.stdin
        if self.alive and stdin and not stdin.is_closing():
            stdin.write(json.dumps({"process": process, "do": do, **details}).encode() + b"\n")

    def forget(self, process: Process) -> None:
        if self._processes.pop(process.number, None):
            self.order(process.number, "forget")

    async def _listen(self) -> None:
        assert self._template.stdout
        try:
            with suppress(ValueError):  # A line past the limit: this is no longer our template.
                while line := await self._template.stdout.readline():
                    self._hear(line)
        finally:
            self._end()

    def _hear(self, line: bytes) -> None:
        try:
            event = msgspec.json.decode(line, type=TemplateEvent)
        except (msgspec.DecodeError, RecursionError):
            return  # A wrapper, or a Python's start-up file, may print here too.
        if event.kind == "ready" and not self.ready.done():
            self.ready.set_result(True)
        elif process := self._processes.get(event.process):
            process.hear(event)

    def _end(self) -> None:
        self.alive = False
        if self._template.stdin:
            self._template.stdin.close()  # At this the template kills what it has started, and leaves.
        if not self.ready.done():
            self.ready.set_result(False)
        while self._processes:
            self._processes.popitem()[1].abandon()

    def kill(self) -> None:
        self._end()
        if self._template.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._template.pid, signal.SIGKILL)

    async def close(self) -> None:
        if not self.ready.done():
            self.kill()  # It has started nothing yet, and does not listen.
        self._end()
        leaving = asyncio.ensure_future(self._template.wait())
        try:
            await asyncio.wait([leaving], timeout=3)
        finally:
            self.kill()
        await asyncio.wait([leaving, self._listening], timeout=3)
        leaving.cancel()
        self._listening.cancel()
