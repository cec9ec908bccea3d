"""One agent at work: its log, its state, and the collaborators that the loop uses."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec

from harness.base.errors import HarnessError
from harness.models.interface import MissingKey, ModelError, Outage
from harness.runtime.kernels import KernelSlot
from harness.runtime.ledger import Account
from harness.runtime.loop import drive
from harness.runtime.model_calls import ModelCalls
from harness.runtime.policy import Ending, Policy
from harness.runtime.request import EditRef, RunResult
from harness.trajectory import events as ev
from harness.trajectory.event import Event
from harness.trajectory.log import AnyEvent, Log, LogFull
from harness.trajectory.state import State

if TYPE_CHECKING:
    from harness.runtime.family import Family

AnyPolicy = TypeVar("AnyPolicy", bound=Policy)
_MASKED = ("text", "output", "answer", "args", "value", "error", "reason", "note")  # fields of any event
_logger = logging.getLogger(__name__)


class Run:
    def __init__(self, family: "Family", log: Log, start: ev.RunStarted, past: Iterable[Event] = ()) -> None:
        self.family, self.log, self.start, self.id = family, log, start, start.run
        self.parent = family.runs.get(start.parent or "")
        self.state = State(start)
        self.account: Account = Account(self.state, self.parent.account if self.parent else None)
        self.models = ModelCalls(self)
        self.kernel = KernelSlot(self)
        self.policies = [policy(self) for policy in family.host.policies]
        self._task: asyncio.Task[None] | None = None
        self._driving = False
        self._halt: Ending | None = None
        self._waits, self._excuses, self._excused, self._excused_since = 0, 0, 0.0, 0.0
        self.at_rest = asyncio.Event()  # set while it is not active
        self.at_rest.set()
        for event in past:
            self._fold(event)

    @property
    def folder(self) -> Path:
        return self.log.path.parent

    @property
    def workspace(self) -> Path:
        return Path(self.start.workspace)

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

    def with_descendants(self) -> Iterator["Run"]:
        """This run, then its descendants."""
        yield self
        for child in self.children:
            yield from child.with_descendants()

    def policy(self, kind: type[AnyPolicy]) -> AnyPolicy:
        return next(policy for policy in self.policies if isinstance(policy, kind))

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
        self.family.changed()
        return message

    def tell(self, text: str, sender: str, mode: ev.Mode = "notice", key: str | None = None) -> None:
        """A message from the runner to the model."""
        self.post(ev.Message(source="runner", sender=sender, text=text, mode=mode, key=key))

    def remark(self, text: str, warning: bool = False) -> None:
        """A line for the person."""
        self.record(ev.Remarked(text=text, warning=warning))

    def wake(self) -> None:
        """Start working, unless it is already."""
        if self.active or self.family.closing:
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
        mask = self.family.redactor.mask_json
        return msgspec.structs.replace(event, **{name: mask(value) for name, value in said.items()})

    def _fold(self, event: Event) -> None:
        self.state.apply(event)
        if isinstance(event, ev.Reply | ev.ModelCalled):
            self.account.add(event.usage, turns=isinstance(event, ev.Reply))
        self.kernel.observe(event)
        for index in self.family.host.observers.get(type(event), ()):
            self.policies[index].observe(event)

    def _set_status(self, status: ev.Status, reason: str | None = None) -> None:
        self.record(ev.StatusChanged(status=status, reason=reason, usage=self.account.usage))
        self.family.changed()

    async def _work(self) -> None:
        try:
            while self.state.status in ev.ACTIVE:
                await self._end(await self._drive())
        finally:
            self._task = None
            self.log.close()
            self.family.slots.release(self.id)
            self.family.changed()

    async def _drive(self) -> Ending:
        self._driving = True
        try:
            return self._halt or Ending("done", answer=await drive(self))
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
        self.family.changed()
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
