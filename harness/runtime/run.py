"""A run, which is one agent at work, and its family: a root run with all its descendants."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

import msgspec

from harness.base.conversation import Json
from harness.base.errors import HarnessError
from harness.base.redaction import Redactor
from harness.base.run_settings import ModelSettings
from harness.entries.project import Project
from harness.kernel.interface import Template, TemplateSpec
from harness.models.interface import MissingKey, ModelError, Outage
from harness.runtime.calls import Calls
from harness.runtime.kernels import KernelSlot
from harness.runtime.ledger import Account
from harness.runtime.model_calls import ModelCalls
from harness.runtime.policy import Ending, Policy
from harness.runtime.request import EditRef, RunResult
from harness.runtime.sandboxes import Sandboxes
from harness.runtime.setup import Setup
from harness.runtime.view import View
from harness.trajectory import events as ev
from harness.trajectory.event import Event
from harness.trajectory.log import AnyEvent, Lock, Log, LogFull
from harness.trajectory.state import State

_MASKED = ("text", "output", "answer", "args", "value", "error", "reason", "note")  # fields of any event
_logger = logging.getLogger(__name__)


class Run:
    def __init__(self, family: "Family", log: Log, start: ev.RunStarted, past: Iterable[Event] = ()) -> None:
        self.family, self.log, self.start, self.id = family, log, start, start.run
        self.parent = family.runs.get(start.parent or "")
        self.root: Run = self.parent.root if self.parent else self
        self.until, self.changed = family.until, family.changed
        self.state = State(start)
        self.account: Account = Account(self.state, self.parent.account if self.parent else None)
        self.policies = family.assembly.policies(self)
        self.models = ModelCalls(self.state, self.account, self.record, family.setup)
        calls = Calls(self.policies, self.record, family.setup)
        self.kernel = KernelSlot(
            self.state, self.folder, self.record, self.models, family.sandboxes, family.view, calls.answer
        )
        self._observers: dict[type[Event], list[Policy]] = {}
        for policy in self.policies:
            for kind in policy.observes:
                self._observers.setdefault(kind, []).append(policy)
        self._deleted: set[str] = set()  # children
        self._task: asyncio.Task[None] | None = None
        self._driving = False
        self._halt: Ending | None = None
        self._waits, self._excuses, self._excused, self._excused_since = 0, 0, 0.0, 0.0
        self.at_rest = asyncio.Event()  # set while it is not active
        self.at_rest.set()
        self._hide_key(start.model)
        for event in past:
            self._fold(event)

    @property
    def folder(self) -> Path:
        return self.log.path.parent

    @property
    def workspace(self) -> Path:
        return Path(self.start.workspace)

    @property
    def project(self) -> Project:
        return self.family.setup.project_at(self.workspace)

    @property
    def redactor(self) -> Redactor:
        return self.family.setup.redactor

    @property
    def watched(self) -> bool:
        """Someone wants its replies as they are written."""
        return self.family.watched and self.parent is None

    @property
    def closing(self) -> bool:
        """It is leaving this host's memory."""
        return self.family.closing

    @property
    def active(self) -> bool:
        return self._task is not None and self.state.status in ev.ACTIVE

    @property
    def busy(self) -> bool:
        """Active, or still tidying up after its ending."""
        return self._task is not None

    @property
    def has_mail(self) -> bool:
        return any(message.mode != "notice" for message in self.state.inbox)

    @property
    def children(self) -> list["Run"]:
        return [self.family.runs[child] for child in self.state.children if child in self.family.runs]

    @property
    def subagents(self) -> list["Run"]:
        """The children that it has not deleted."""
        return [child for child in self.children if child.id not in self._deleted]

    def subagent(self, name_or_id: str) -> "Run | None":
        names = self.state.children
        ids = [name_or_id] if name_or_id in names else [run for run in names if names[run] == name_or_id]
        return next((self.family.runs.get(run) for run in ids if run not in self._deleted), None)

    def with_descendants(self) -> Iterator["Run"]:
        """This run, then its descendants."""
        yield self
        for child in self.children:
            yield from child.with_descendants()

    def record(self, event: AnyEvent, durable: bool = False) -> AnyEvent:
        """Log the event and fold it in. Make it `durable` before a side effect or an acknowledgement."""
        event = self.log.append(self._masked(event))
        self._fold(event)
        if durable:
            self.log.sync()
        if self._task is None:
            self.log.close()
        return event

    def post(self, message: ev.Message, wake: bool = True) -> ev.Message | None:
        """Queue a message, durably, and have it read. Returns None if its key was seen before."""
        if message.key in self.state.keys:
            return None
        message = self.record(message, durable=message.mode != "notice")
        if wake and message.mode != "notice" and not self.active:
            self.wake()
        self.changed()
        return message

    def tell(self, text: str, sender: str, mode: ev.Mode = "notice", key: str | None = None) -> None:
        """A message from the runner to the model."""
        self.post(ev.Message(source="runner", sender=sender, text=text, mode=mode, key=key))

    def remark(self, text: str, warning: bool = False) -> None:
        """A line for the person."""
        self.record(ev.Remarked(text=text, warning=warning))

    def wake(self) -> None:
        """Start working, unless it is already."""
        if self.active or self.closing:
            return
        self._halt = None
        self._set_status("running")
        self.at_rest.clear()
        if self._task is None:
            self._task = asyncio.create_task(self._work(), name=self.id)

    def halt(self, ending: Ending) -> None:
        """End the work soon. A running cell is interrupted, and keeps its variables."""
        if self._task and self.active and self._halt is None:
            self._halt = ending
            if self._driving:
                self._task.cancel()

    @property
    def halting(self) -> bool:
        return self._halt is not None

    async def idle(self) -> None:
        while self._task is not None:
            await asyncio.wait([self._task])

    @contextlib.contextmanager
    def waiting(self, reason: str) -> Iterator[None]:
        """A wait for others. It shows in the status, frees the run's slot, and is `excused`."""
        self._waits += 1
        try:
            if self._waits == 1 and self._driving:
                self._set_status("waiting", reason)
            self.family.slots.release(self.id)
            with self.excused():
                yield
        finally:
            self._waits -= 1
            if self._waits == 0 and self._driving and self.state.status == "waiting":
                self._set_status("running")

    @contextlib.contextmanager
    def excused(self) -> Iterator[None]:
        """Time that does not count against a cell's limit."""
        if not self._excuses:
            self._excused_since = time.monotonic()
        self._excuses += 1
        try:
            yield
        finally:
            self._excuses -= 1
            if not self._excuses:
                self._excused += time.monotonic() - self._excused_since

    def stopwatch(self) -> Callable[[], float]:
        """A function that gives the seconds `excused` from now on."""

        def waited() -> float:
            return self._excused + (time.monotonic() - self._excused_since if self._excuses else 0.0)

        before = waited()
        return lambda: waited() - before

    def result(self) -> RunResult:
        standing = self.state.standing
        edits = tuple(
            EditRef(e.id, e.commit, e.branch) for run in self.with_descendants() for e in run.state.edits
        )
        status = "interrupted" if standing.status in ev.ACTIVE and not self.active else standing.status
        trajectory = str(self.log.path)
        return RunResult(
            self.id, status, standing.answer, trajectory, self.account.usage, edits, standing.reason
        )

    def _masked(self, event: AnyEvent) -> AnyEvent:
        """The conversation is folded from the log, so what is masked here reaches neither."""
        said = {name: value for name in _MASKED if (value := getattr(event, name, None))}
        if not said or isinstance(event, ev.Reply):  # A provider may have signed the model's own words.
            return event
        mask = self.redactor.mask_json
        return msgspec.structs.replace(event, **{name: mask(value) for name, value in said.items()})

    def _fold(self, event: Event) -> None:
        self.state.apply(event)
        if isinstance(event, ev.Reply | ev.ModelCalled):
            self.account.add(event.usage, turns=isinstance(event, ev.Reply))
        elif isinstance(event, ev.ChildDeleted):
            self._deleted.add(event.child)
        elif isinstance(event, ev.RunResumed):
            self._hide_key(event.model)
        self.kernel.observe(event)
        for policy in self._observers.get(type(event), ()):
            policy.observe(event)

    def _hide_key(self, model: ModelSettings) -> None:
        self.family.setup.key_variables |= {model.api_key_env or ""}

    def _set_status(self, status: ev.Status, reason: str | None = None) -> None:
        self.record(ev.StatusChanged(status=status, reason=reason, usage=self.account.usage))
        self.changed()

    async def _work(self) -> None:
        try:
            while self.state.status in ev.ACTIVE:
                await self._end(await self._drive())
        finally:
            self._task = None
            self.log.close()
            self.family.slots.release(self.id)
            self.changed()

    async def _drive(self) -> Ending:
        self._driving = True
        try:
            return self._halt or Ending("done", answer=await self.family.drive(self))
        except asyncio.CancelledError:
            if self._task:
                self._task.uncancel()
            return self._halt or Ending("interrupted")
        except Exception as error:
            return _ending_for(error)
        finally:
            self._driving = False

    async def _end(self, ending: Ending) -> None:
        for policy in self.policies:
            with self._surviving():
                await policy.ending(ending)
        if ending.status == "done" and (self.has_mail or self._halt):
            return  # Something came in while it was ending, so go round again.
        status = ev.StatusChanged(
            status=ending.status,
            reason=ending.reason,
            answer=ending.answer,
            cause=ending.cause,
            usage=self.account.usage,
        )
        try:
            self.record(status, durable=True)
        except LogFull as error:
            self.state.standing = ev.StatusChanged(status="failed", reason=str(error), time=self.start.time)
        self.at_rest.set()
        self.changed()
        for policy in self.policies:
            with self._surviving():
                await policy.ended(ending)

    @contextlib.contextmanager
    def _surviving(self) -> Iterator[None]:
        """One policy's failure to tidy up must not keep the run from ending."""
        try:
            yield
        except LogFull:
            pass  # The run's status gives this cause.
        except Exception as error:
            with contextlib.suppress(LogFull):
                self.remark(_ending_for(error).reason or "", warning=True)


class Assembly(Protocol):
    """Gives each run of one family its policies. The product's is in `service/assembly.py`."""

    def policies(self, run: Run) -> Sequence[Policy]: ...


class Slots:
    """Taking a slot twice, or freeing one that is not held, does nothing."""

    def __init__(self, count: int) -> None:
        self._free = asyncio.Semaphore(count)
        self._holders: set[str] = set()

    async def acquire(self, run: str) -> None:
        if run not in self._holders:
            await self._free.acquire()
            self._holders.add(run)

    def release(self, run: str) -> None:
        if run in self._holders:
            self._holders.remove(run)
            self._free.release()


class Family:
    """It holds the lock on its runs' logs from when it is made until `close`."""

    def __init__(
        self,
        start: ev.RunStarted,
        setup: Setup,
        view: View,
        start_template: Callable[[TemplateSpec], Awaitable[Template]],
        assemble: Callable[["Family"], Assembly],
        drive: Callable[[Run], Awaitable[Json]],
    ) -> None:
        self.id, self.setup, self.view, self.drive = start.run, setup, view, drive
        self.sandboxes = Sandboxes(setup, start, start_template, lambda text: self.root.remark(text, True))
        self.slots = Slots(setup.config.limits.concurrent)
        self.runs: dict[str, Run] = {}
        self.watched = self.closing = False
        self._waiters: dict[asyncio.Future[None], Callable[[], object]] = {}
        self._checking = False
        self.assembly = assemble(self)
        self._lock = Lock(setup.repository.runs / self.id)

    @property
    def root(self) -> Run:
        return self.runs[self.id]

    @property
    def busy(self) -> bool:
        return any(run.busy for run in self.runs.values())

    def create(self, start: ev.RunStarted) -> Run:
        log, mask = Log(self.setup.store.path(start.run)), self.setup.redactor.mask
        context = start.context and msgspec.structs.replace(start.context, shape=mask(start.context.shape))
        prompt = tuple(map(mask, start.system_prompt))
        start = msgspec.structs.replace(start, system_prompt=prompt, context=context)
        self.runs[start.run] = run = Run(self, log, log.append(start))
        return run

    def load(self, run_id: str) -> Run:
        """Open a run and its descendants from their logs."""
        self.setup.store.start(run_id)  # Names the cause if the log is empty.
        log = Log(self.setup.store.path(run_id))
        events = log.load()
        start = next(events)
        assert isinstance(start, ev.RunStarted)
        self.runs[run_id] = run = Run(self, log, start, events)
        log.close()
        for child in run.state.children:
            if self.setup.store.path(child).exists():
                self.load(child)
        return run

    def changed(self) -> None:
        """Something that a call to `until` may be waiting for has happened."""
        if self._waiters and not self._checking:
            self._checking = True
            asyncio.get_running_loop().call_soon(self._check)

    async def until(self, condition: Callable[[], object], seconds: float | None = None) -> bool:
        """Wait for a condition on statuses and inboxes. False if the time ran out first."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    waiter = asyncio.get_running_loop().create_future()
                    self._waiters[waiter] = condition
                    try:
                        await waiter
                    finally:
                        del self._waiters[waiter]
        return bool(condition())

    async def close(self) -> None:
        """Interrupt what is still working, save the variables, and free everything."""
        self.closing = True
        self.changed()
        try:
            for run in self.runs.values():
                run.halt(Ending("interrupted", "Its host closed.", cause="host-closed"))
            for run in list(self.runs.values()):
                await run.idle()
            for run in reversed(self.runs.values()):
                for policy in run.policies:
                    with contextlib.suppress(LogFull):  # The run's status gives this cause.
                        await policy.close()
                await run.kernel.close()
                run.log.close()
        finally:
            await self.sandboxes.close()
            self._lock.release()

    def _check(self) -> None:
        self._checking = False
        for future, condition in self._waiters.items():
            if not future.done() and condition():
                future.set_result(None)


def cause_of(standing: ev.StatusChanged) -> ev.Cause | None:
    """Logs of release 0.1 give the two causes that a resume acts on only in words."""
    if standing.cause or not standing.reason:
        return standing.cause
    if standing.status == "limit" and " of the run above it" in standing.reason:
        return "limit-above"
    return (
        "host-closed" if (standing.status, standing.reason) == ("interrupted", "Its host closed.") else None
    )


def _ending_for(error: Exception) -> Ending:
    match error:
        case Ending():
            return error
        case MissingKey():
            return Ending("failed", str(error), cause="missing-key")
        case Outage():
            return Ending("failed", str(error), cause="outage")
        case ModelError():
            return Ending("failed", str(error), cause="model")
        case HarnessError() | OSError():
            return Ending("failed", str(error))
    _logger.error("A run crashed", exc_info=error)
    return Ending("failed", f"Unexpected {type(error).__name__}: {error}", cause="crash")
