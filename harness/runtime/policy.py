"""The one interface through which a feature joins a run."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, TypeVar

from harness.base.conversation import Json
from harness.models.interface import ContextOverflow
from harness.trajectory.event import Event
from harness.trajectory.events import Cause, CellFinished, HostCalled, Reply, Status
from harness.trajectory.log import AnyEvent

Method = TypeVar("Method", bound=Callable[..., Awaitable[Any]])


@dataclass
class Ending(Exception):
    """How a run ends. A policy raises one to end it."""

    status: Status
    reason: str | None = None
    answer: Json = None
    cause: Cause | None = None


class Record(Protocol):
    """`Run.record`, for the parts that a run is made of."""

    def __call__(self, event: AnyEvent, durable: bool = False) -> AnyEvent: ...


def host_call(name: str) -> Callable[[Method], Method]:
    """Let cells call this method of a policy. Their arguments are checked against its annotations."""

    def mark(method: Method) -> Method:
        method.__dict__["host_call"] = name
        return method

    return mark


class Policy:
    """It serves one run, and is handed what it needs by `service/assembly.py`.

    What must outlast a host, it logs and folds in `observe`.
    """

    observes: ClassVar[tuple[type[Event], ...]] = ()

    def observe(self, event: Event) -> None:
        """Sees each event of the types in `observes`: those of a log being opened, then the new ones."""

    async def opened(self) -> None:
        """The run is in this host's memory, new or from its log. It may be idle."""

    async def started(self) -> None:
        """The run begins to work, for the first time or again."""

    async def before_turn(self) -> None:
        """Messages posted here are read in this turn."""

    async def before_cell(self) -> None:
        """The kernel is ready, and the cell is not yet logged."""

    async def before_call(self, name: str) -> None:
        """A cell calls the host. To forbid that, raise a `Refusal`."""

    async def after_call(self, called: HostCalled) -> None:
        """A cell's call to the host is answered in the log, and the cell has yet to hear."""

    async def after_cell(self, cell: CellFinished) -> None:
        """The cell is logged."""

    async def after_turn(self, reply: Reply) -> None:
        """The reply's cells have all run."""

    async def accepts(self, answer: Json) -> bool:
        """May the run finish? To say no, post a message or end the run. It may wait first."""
        return True

    async def recovers(self, error: ContextOverflow) -> bool:
        """True if asking the model again is worth it."""
        return False

    async def recap(self) -> str:
        """What the model must still know after a compaction."""
        return ""

    async def ending(self, ending: Ending) -> None:
        """Work has stopped, and the status is about to be logged."""

    async def ended(self, ending: Ending) -> None:
        """The status is logged. A message may yet wake the run."""

    def holds_open(self) -> bool:
        """True while an idle run must stay in the host, because something is due to wake it."""
        return False

    async def close(self) -> None:
        """The run leaves this host's memory."""
