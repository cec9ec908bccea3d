"""The daemon's service: it writes down what it hosts, and answers for itself."""

import asyncio
import os
import sys
import time
from collections.abc import Coroutine
from typing import Any

from harness import __version__
from harness.conversation import Json
from harness.errors import HarnessError
from harness.models.keys import KEY_VARIABLES
from harness.runtime.run import Run
from harness.runtime.tree import Tree
from harness.service.client import PROTOCOL
from harness.service.daemon import hosted, launch
from harness.service.daemon.hosted import Hosted
from harness.service.daemon.models import CallersModels
from harness.service.daemon.recovery import recover
from harness.service.daemon.spare import Spare
from harness.service.environ import without_secrets
from harness.service.hosting import Service, host_with


class DaemonService(Service):
    def __init__(self) -> None:
        super().__init__(host_with(CallersModels()))
        self.spare = Spare()
        self.host.start_template = self.spare.take
        self.ending = asyncio.Event()
        self.last_call = time.monotonic()
        self._for_good = False  # a person ended it, so its runs stay interrupted
        self._settings = launch.settings(os.environ)
        self._calls = 0
        self._recovery: asyncio.Task[None] | None = None
        self._starting: dict[str, asyncio.Task[Any] | None] = {}
        self._saved: dict[str, Hosted] = {}
        self._lacking: dict[str, Hosted] = {}  # records of trees that have not got all their keys back

    @property
    def working(self) -> bool:
        return bool(self._calls or self.host.trees or (self._recovery and not self._recovery.done()))

    def recover(self) -> None:
        for record in hosted.everything():
            self._lacking[record.run] = record
            self._in_turn(recover(self, record, {}))

    async def perform(self, name: str, args: dict[str, Json]) -> object:
        if self.ending.is_set():
            raise asyncio.CancelledError  # The client finds the connection closed, and tries again.
        if name == "hello":
            return self._hello(dict(args.get("environ", {})), bool(args.get("keys")))
        if name == "shutdown":
            return self._shutdown(bool(args.get("if_idle")))
        run = str(args.get("run"))
        if name == "interrupt" and (starting := self._starting.get(run)):
            starting.cancel()
        self._calls += 1
        try:
            if name == "start":
                self._starting[run] = asyncio.current_task()
            if self._recovery and (name != "start" or hosted.path_of(run).exists()):
                await asyncio.shield(self._recovery)
            return None if name == "recovered" else await super().perform(name, args)
        finally:
            self._calls, self.last_call = self._calls - 1, time.monotonic()
            if name == "start":
                self._starting.pop(run, None)

    def keep(self, run: Run, linger: float | None = None) -> None:
        super().keep(run, linger)
        tree = run.tree
        names = (KEY_VARIABLES | tree.config.key_variables) & tree.environ.keys()
        lost = self._lacking[tree.id].marks if tree.id in self._lacking else {}
        record = Hosted(
            tree.id,
            str(tree.repository.folder),
            tree.trusted,
            without_secrets(tree.environ, names),
            lost | {name: hosted.mark(tree.id, tree.environ[name]) for name in names},
            self._linger.get(tree.id, 0.0),
        )
        if lost.keys() <= names:
            self._lacking.pop(tree.id, None)
        if record != self._saved.get(tree.id):
            try:
                hosted.save(record)
                self._saved[tree.id] = record
            except OSError as error:
                run.remark(f"It will need `harness resume` if the daemon dies: {error}", warning=True)

    def freed(self, tree: Tree) -> None:
        self._saved.pop(tree.id, None)
        self._lacking.pop(tree.id, None)
        if self._for_good or not self.ending.is_set():
            hosted.forget(tree.id)

    def idle(self, tree: Tree) -> None:
        if not self.ending.is_set() and tree.root.start.purpose in ("task", "chat") and tree.root.kernel.used:
            try:
                spec = tree.sandboxes.spec_like(tree.root, self.host.next_seed)
            except (HarnessError, OSError):
                return  # Its workspace is gone, so the next run is not like it.
            self.spare.prepare(spec)

    async def close(self) -> None:
        self.ending.set()
        if self._recovery:
            await self._recovery
        await super().close()
        await self.spare.close()

    def _hello(self, environ: dict[str, str], keys: bool) -> dict[str, Json]:
        for record in self._lacking.values() if keys else ():
            if found := record.keys_in(environ):
                self._in_turn(self._give(record.run, found))
        return {
            "pid": os.getpid(),
            "version": __version__,
            "protocol": PROTOCOL,
            "same_settings": launch.settings(environ) == self._settings,
            "python": sys.executable,
            "runs": sorted(self.host.trees),
            "spare": self.spare.ready,
            "warm_starts": self.spare.used,
            "socket": str(self.host.address),
            "log": str(launch.log_path()),
        }

    def _shutdown(self, if_idle: bool) -> list[str] | None:
        if if_idle and self.working:
            return None
        self._for_good = not if_idle
        self.ending.set()
        return sorted(tree.id for tree in self.host.trees.values() if tree.busy)

    async def _give(self, run: str, keys: dict[str, str]) -> None:
        if (live := self.host.find(run)) and not live.tree.closing:
            if not keys.keys() <= live.tree.environ.keys():
                live.tree.set_environ(keys | dict(live.tree.environ))
                self.keep(live)
        elif not live and (record := hosted.load(run)):
            await recover(self, record, keys)

    def _in_turn(self, work: Coroutine[Any, Any, None]) -> None:
        async def after(earlier: asyncio.Task[None] | None) -> None:
            if earlier:
                await asyncio.wait([earlier])
            await work

        self._recovery = asyncio.create_task(after(self._recovery))
