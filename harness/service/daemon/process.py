"""The daemon's life: listen, recover, do its duties, and end when there is nothing left to do."""

import asyncio
import contextlib
import dataclasses
import gc
import logging
import os
import signal
import sys
import time
from collections.abc import Coroutine, Mapping
from pathlib import Path
from typing import Any, Protocol

from msgspec import structs

from harness import __version__
from harness.base.errors import HarnessError
from harness.base.ids import key_mark
from harness.kernel import sandbox
from harness.kernel.interface import Template, TemplateSpec
from harness.kernel.scratch import Scratch
from harness.kernel.template import start_template
from harness.models.catalog import Models
from harness.models.interface import Model, ModelChoice
from harness.models.providers import KEY_VARIABLES
from harness.runtime.run import Family, Run
from harness.runtime.secrets import storable
from harness.service import assembly, server
from harness.service import operations as ops
from harness.service.daemon import hosted, launch
from harness.service.daemon.hosted import Hosted
from harness.service.daemon.recovery import recover
from harness.service.handlers import HANDLERS
from harness.service.hosting import Service
from harness.service.operations import Operation, Result
from harness.service.server import listen

_LOOK_SECONDS = 0.25
_DUTY_PAUSE = 5.0
_LOG_BYTES = 2**20
_logger = logging.getLogger(__name__)


class Duty(Protocol):
    """Standing work of the daemon, listed in `assembly.duties`. A host in a command's process has none."""

    async def serve(self) -> None:
        """Runs until it is cancelled. If it raises, it is started again after a pause."""

    def has_work(self) -> bool:
        """True keeps the daemon alive. It is asked several times a second, so it must be cheap."""

    def take_keys(self, harness: str, environ: Mapping[str, str]) -> None:
        """Keep in memory those of a client's secrets that the work for this harness needs."""


class CallersModels(Models):
    """Questions go to the client that asked, and a model's file is found from that client's folder."""

    def __init__(self) -> None:
        super().__init__(server.notice, server.confirm)

    async def open(self, choice: ModelChoice) -> Model:
        folder = Path(choice.environ.get("PWD", "/"))
        known = {
            alias: structs.replace(settings, name=_placed(settings.name, folder))
            for alias, settings in choice.known.items()
        }
        name = choice.name if not choice.name or choice.name in known else _placed(choice.name, folder)
        return await super().open(dataclasses.replace(choice, name=name, known=known))


def _placed(name: str, folder: Path) -> str:
    kind, _, path = name.strip().partition("/")
    is_file = kind == "recorded" or (kind == "local" and path.lower().endswith(".gguf"))
    return f"{kind}/{folder / Path(path).expanduser()}" if is_file and path else name


class Spare:
    def __init__(self) -> None:
        self.used = 0
        self._held: tuple[TemplateSpec, asyncio.Task[tuple[object, Template]]] | None = None
        self._ahead: tuple[asyncio.Future[object], float] | None = None  # its mounts now, and since when
        self._scratch: Scratch | None = None  # stands for the template's own when mounts are compared
        self._closing: set[asyncio.Task[None]] = set()

    @property
    def ready(self) -> bool:
        return self._held is not None and self._held[1].done()

    def prepare(self, spec: TemplateSpec) -> None:
        if spec.sandbox.wrapper or (self._held and self._held[0] == spec):
            return  # What a wrapper mounts cannot be known.
        self._drop()
        spec = dataclasses.replace(spec, environ=dict(spec.environ))
        self._held = spec, asyncio.create_task(self._start(spec))

    def look_ahead(self, workspace: Path) -> None:
        """A run is being prepared, which mostly waits for Git. The mounts can be looked at meanwhile."""
        if self._held and self.ready and self._held[0].workspace == workspace:
            looking = asyncio.get_running_loop().run_in_executor(None, self._mounts, self._held[0])
            looking.add_done_callback(asyncio.Future.exception)  # Nobody may ever ask for its result.
            self._ahead = looking, time.monotonic()

    async def take(self, spec: TemplateSpec) -> Template:
        """The spare if it is exactly what starting one now would give, else a new one."""
        if self._held and self._held[0] == spec:
            (_, starting), ahead = self._held, self._ahead
            self._held = self._ahead = None
            try:
                with contextlib.suppress(HarnessError, OSError):  # A new one gives the cause.
                    mounts, template = await asyncio.shield(starting)
                    fresh = ahead and time.monotonic() - ahead[1] < _LOOK_SECONDS and ahead[0]
                    if mounts == await (fresh or asyncio.to_thread(self._mounts, spec)) and template.alive:
                        self.used += 1
                        template.outputs = spec.outputs
                        return template
            except asyncio.CancelledError:
                self._discard(starting)
                raise
            self._discard(starting)
        return await start_template(spec)

    async def close(self) -> None:
        self._drop()
        await asyncio.gather(*self._closing)
        if self._scratch:
            self._scratch.remove()

    async def _start(self, spec: TemplateSpec) -> tuple[object, Template]:
        self._scratch = self._scratch or Scratch()
        return await asyncio.to_thread(self._mounts, spec), await start_template(spec)

    def _mounts(self, spec: TemplateSpec) -> object:
        """How the sandbox would be entered, and which file each path in that command is just now."""
        assert self._scratch
        confinement = sandbox.confine(spec, sandbox.choose(spec)[0], self._scratch, spec.workspace)
        paths = (*confinement.prefix, spec.workspace, *spec.readable, spec.packages, spec.python)
        return confinement, [_identity(str(path)) for path in paths if str(path).startswith("/")]

    def _drop(self) -> None:
        if self._held:
            self._discard(self._held[1])
        self._held = self._ahead = None

    def _discard(self, starting: "asyncio.Task[tuple[object, Template]]") -> None:
        async def close() -> None:
            with contextlib.suppress(HarnessError, OSError):  # It never started.
                await (await starting)[1].close()

        self._closing.add(task := asyncio.create_task(close()))
        task.add_done_callback(self._closing.discard)


def _identity(path: str) -> tuple[int, int] | None:
    """A mount keeps its inode in use, so a file that replaces it has another number."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return status.st_dev, status.st_ino


class DaemonService(Service):
    def __init__(self) -> None:
        own = (
            ops.Hello.served_by(DaemonService._hello),
            ops.Shutdown.served_by(DaemonService._shutdown),
            ops.AwaitRecovery.served_by(DaemonService._await_recovery),
            ops.LendKeys.served_by(DaemonService._lend_keys),
        )
        super().__init__(assembly.new_host(CallersModels()), (*HANDLERS, *own))
        self.duties: list[Duty] = assembly.duties(self)
        self.spare = Spare()
        self.host.start_template = self.spare.take
        self.ending = asyncio.Event()
        self.last_call = time.monotonic()
        self._for_good = False  # a person ended it, so its runs stay interrupted
        self._settings = launch.settings(os.environ)
        self._calls = 0
        self._recovery: asyncio.Task[None] | None = None
        self._starting: dict[str | None, asyncio.Task[Any] | None] = {}
        self._saved: dict[str, Hosted] = {}
        self._lacking: dict[str, Hosted] = {}  # records of families that have not got all their keys back

    @property
    def working(self) -> bool:
        return bool(self._calls or self.host.families or (self._recovery and not self._recovery.done()))

    def recover(self) -> None:
        for record in hosted.everything():
            self._lacking[record.run] = record
            self._in_turn(recover(self, record, {}))

    async def perform(self, operation: Operation[Result]) -> Result:
        op: object = operation
        if self.ending.is_set():
            raise asyncio.CancelledError  # The client finds the connection closed, and tries again.
        if isinstance(op, ops.Hello | ops.Shutdown):  # They wait for no recovery, and are not work.
            return await super().perform(operation)
        if isinstance(op, ops.Interrupt) and (starting := self._starting.get(op.run)):
            starting.cancel()
        self._calls += 1
        try:
            if isinstance(op, ops.Start):
                self._starting[op.run] = asyncio.current_task()
                self.spare.look_ahead(Path(op.request.workspace))
            is_new = isinstance(op, ops.Start) and not (op.run and hosted.path_of(op.run).exists())
            if self._recovery and not is_new:
                await asyncio.shield(self._recovery)
            return await super().perform(operation)
        finally:
            self._calls, self.last_call = self._calls - 1, time.monotonic()
            if isinstance(op, ops.Start):
                self._starting.pop(op.run, None)

    def keep(self, run: Run, linger: float | None = None) -> None:
        super().keep(run, linger)
        family = run.family
        names = (KEY_VARIABLES | family.setup.config.key_variables) & family.setup.environ.keys()
        lost = self._lacking[family.id].marks if family.id in self._lacking else {}
        record = Hosted(
            family.id,
            str(family.setup.repository.folder),
            family.setup.trusted,
            storable(family.setup.environ, names),
            lost | {name: key_mark(family.id, family.setup.environ[name]) for name in names},
            self._linger.get(family.id, 0.0),
        )
        if lost.keys() <= names:
            self._lacking.pop(family.id, None)
        if record != self._saved.get(family.id):
            try:
                hosted.save(record)
                self._saved[family.id] = record
            except OSError as error:
                run.remark(f"It will need `harness resume` if the daemon dies: {error}", warning=True)

    def freed(self, family: Family) -> None:
        self._saved.pop(family.id, None)
        self._lacking.pop(family.id, None)
        if self._for_good or not self.ending.is_set():
            hosted.forget(family.id)

    def idle(self, family: Family) -> None:
        if not self.ending.is_set() and family.root.start.kind.own_work and family.root.kernel.used:
            try:
                spec = family.sandboxes.spec_like(family.root.state, self.host.next_seed)
            except (HarnessError, OSError):
                return  # Its workspace is gone, so the next run is not like it.
            self.spare.prepare(spec)

    async def close(self) -> None:
        self.ending.set()
        if self._recovery:
            await self._recovery
        await super().close()
        await self.spare.close()

    async def _await_recovery(self, _: ops.AwaitRecovery) -> None:
        """`perform` has waited already."""

    async def _lend_keys(self, op: ops.LendKeys) -> None:
        for duty in self.duties:
            duty.take_keys(op.harness, op.environ)

    async def _hello(self, op: ops.Hello) -> ops.Greeting:
        for record in self._lacking.values() if op.keys else ():
            if found := record.keys_in(op.environ):
                self._in_turn(self._give(record.run, found))
        return {
            "pid": os.getpid(),
            "version": __version__,
            "protocol": ops.PROTOCOL,
            "same_settings": launch.settings(op.environ) == self._settings,
            "python": sys.executable,
            "runs": sorted(self.host.families),
            "spare": self.spare.ready,
            "warm_starts": self.spare.used,
            "socket": str(self.host.address),
            "log": str(launch.log_path()),
        }

    async def _shutdown(self, op: ops.Shutdown) -> list[str] | None:
        if op.if_idle and self.working:
            return None
        self._for_good = not op.if_idle
        self.ending.set()
        return sorted(family.id for family in self.host.families.values() if family.busy)

    async def _give(self, run: str, keys: dict[str, str]) -> None:
        if (live := self.host.find(run)) and not live.closing:
            if not keys.keys() <= live.family.setup.environ.keys():
                live.family.setup.set_environ(keys | dict(live.family.setup.environ))
                self.keep(live)
        elif not live and (record := hosted.load(run)):
            await recover(self, record, keys)

    def _in_turn(self, work: Coroutine[Any, Any, None]) -> None:
        async def after(earlier: asyncio.Task[None] | None) -> None:
            if earlier:
                await asyncio.wait([earlier])
            await work

        self._recovery = asyncio.create_task(after(self._recovery))


class Daemon:
    def __init__(self, lock: int, idle: float) -> None:
        self._lock, self._idle = lock, idle
        self.listened = False

    def live(self) -> None:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s %(name)s: %(message)s"))
        logging.getLogger("harness").addHandler(handler)
        # Not `asyncio.run`, which at its end waits for every thread, even one that is importing litellm.
        asyncio.new_event_loop().run_until_complete(self._live())

    async def _live(self) -> None:
        service, address = DaemonService(), launch.address()
        gc.freeze()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, service.ending.set)
        server = await listen(service, address)
        self.listened = True
        service.recover()
        tasks = [asyncio.create_task(_do(duty, service)) for duty in service.duties]
        needed = time.monotonic() + 2  # Whoever started it has yet to call.
        while not service.ending.is_set() and self._has_lock():
            if service.working or any(duty.has_work() for duty in service.duties):
                needed = time.monotonic()
            elif time.monotonic() - max(needed, service.last_call) > self._idle:
                break
            if not address.exists():  # Systems clean /tmp.
                server.close()
                server = await listen(service, launch.address())
            _trim_log()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(service.ending.wait(), _LOOK_SECONDS)
        service.ending.set()
        if self._has_lock():
            address.unlink(missing_ok=True)
        server.close()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await service.close()

    def _has_lock(self) -> bool:
        """False once its home has been removed, when another daemon could start."""
        try:
            return os.path.samestat(os.fstat(self._lock), launch.lock_path().stat())
        except FileNotFoundError:
            return False


async def _do(duty: Duty, service: DaemonService) -> None:
    await service.perform(ops.AwaitRecovery())  # or it might start work that a recovered run is doing
    while True:
        try:
            return await duty.serve()
        except Exception:
            _logger.exception("%s failed, and will be started again", type(duty).__name__)
        await asyncio.sleep(_DUTY_PAUSE)


def _trim_log() -> None:
    with contextlib.suppress(OSError):  # Under a service manager it is no file.
        if os.fstat(2).st_size > _LOG_BYTES and os.path.samestat(os.fstat(2), launch.log_path().stat()):
            launch.log_path().with_suffix(".old").write_bytes(launch.log_path().read_bytes()[-_LOG_BYTES:])
            os.ftruncate(2, 0)
