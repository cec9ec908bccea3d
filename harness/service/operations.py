"""What a client can ask of a host. `Operation[X]` is answered with an X, by its function in `handlers.py`.

A tag and its fields cross the socket as they are named here, and the host may be of an earlier release.
Every command imports this file, so it must import little.
"""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Generic, Literal, Self, TypeAlias, TypedDict, TypeVar, get_args

import msgspec

from harness.base.conversation import Image, Json
from harness.base.errors import UsageError
from harness.base.run_settings import McpServer
from harness.runtime.request import Goal, Heartbeat, RunRequest, RunResult

PROTOCOL = 1
Result = TypeVar("Result")
Answer = TypeVar("Answer", covariant=True)
Server = TypeVar("Server")
RunId = Annotated[str, msgspec.Meta(pattern=r"^r-[0-9a-f]{16}\Z")]
Served: TypeAlias = "tuple[type[Operation[Any]], Callable[[Any, Any], Awaitable[Any]]]"


class Operation(
    msgspec.Struct, Generic[Answer], tag_field="operation", omit_defaults=True, forbid_unknown_fields=True
):
    @classmethod
    def tag(cls) -> str:
        return str(cls.__struct_config__.tag)

    @classmethod
    def served_by(cls, handler: Callable[[Server, Self], Awaitable[Answer]]) -> Served:
        """A row for a host's table. It is here so that mypy checks the handler against the operation."""
        return cls, handler

    @classmethod
    def from_json(cls, args: dict[str, Json]) -> Self:
        try:
            return msgspec.convert(args, cls)
        except msgspec.ValidationError as error:
            raise UsageError(f"The request to {cls.tag()} is not valid: {error}") from error

    def to_json(self) -> dict[str, Json]:
        return {key: value for key, value in msgspec.to_builtins(self).items() if key != "operation"}

    def result_from(self, value: Json) -> Answer:
        (kind,) = get_args(vars(type(self))["__orig_bases__"][0])
        result: Answer = msgspec.convert(value, kind)
        return result


# Starting and ending. `linger` is the seconds for which the host keeps an idle run's kernel.


class Start(Operation[str], tag="start"):
    """A client that chooses the id `run` can safely ask again after a crash."""

    request: RunRequest
    linger: float = 0.0
    run: RunId | None = None


class StartChat(Operation[str], tag="start_chat"):
    """As `Start`, but the first reply is streamed too, and is written with the `asides` in view."""

    request: RunRequest
    linger: float
    asides: tuple[str, ...] = ()


class Resume(Operation[int], tag="resume"):
    """Gives the number of the run's last event before this. With no `wake`, it only changes the terms."""

    run: str
    request: RunRequest
    linger: float | None = None
    wake: bool = True
    key: str | None = None


class Fork(Operation[str], tag="fork"):
    harness: str
    run: str
    at: int | None = None
    name: str | None = None


class Wait(Operation[RunResult | None], tag="wait"):
    """Gives None if the run is still working after `seconds`."""

    harness: str
    run: str
    seconds: float | None = None


class Interrupt(Operation[None], tag="interrupt"):
    """Pause the run and its descendants. Their variables are kept."""

    run: str


class Stop(Operation[None], tag="stop"):
    """With a `request`, a run that no host has open is opened so as to be marked stopped."""

    run: str
    request: RunRequest | None = None


class Release(Operation[None], tag="release"):
    """Stop lingering: the run's family is freed as soon as it is idle."""

    run: str


# Steering.


class Send(Operation[None], tag="send"):
    """A message from the person. It is on disk when this returns; `key` makes sending it again safe.

    With a `request`, a run that is not working is resumed for it.
    """

    run: str
    text: str
    mode: Literal["steer", "follow_up"] = "steer"
    images: tuple[Image, ...] = ()
    key: str | None = None
    request: RunRequest | None = None


class SendTick(Operation[Literal["unread"] | None], tag="send_tick"):
    """A message that is sent again and again. It is left out while the same sender's last is unread."""

    run: str
    text: str
    sender: str
    key: str


class TellAsides(Operation[None], tag="tell_asides"):
    """Files and output that the person showed. They are not the person's words, and cause no turn."""

    run: str
    asides: tuple[str, ...]


class Activity(msgspec.Struct, frozen=True):
    """What is true of a live run just now, and is not in its log."""

    active: bool
    partial: str  # the reply that is being written
    window_used: int
    context_window: int
    output: str = ""  # the end of what the running cell has printed so far, masked


class Glance(Operation[Activity | None], tag="glance"):
    """Gives None if the run is not here. Asking is what turns streaming on."""

    run: str


class Compact(Operation[None], tag="compact"):
    run: str
    focus: str = ""


class RenewTerms(Operation[None], tag="renew_terms"):
    """Checks and limits become those of a new run with this request, and count from now.

    A resume cannot do that, since what it leaves unset stays.
    """

    run: str
    request: RunRequest


class Decide(Operation[bool], tag="decide"):
    """With a `request`, a run that no host has open is opened. False if the answer waits for a resume."""

    run: str
    approval: str
    granted: bool
    always: bool = False
    note: str = ""
    request: RunRequest | None = None
    prefix: str = ""  # of a command that is granted for always


class SetGoal(Operation[None], tag="set_goal"):
    """It replaces any other, and an idle run starts on it."""

    run: str
    text: str


class ShowGoal(Operation[Goal | None], tag="show_goal"):
    run: str


class ClearGoal(Operation[None], tag="clear_goal"):
    run: str


class CreateHeartbeat(Operation[Heartbeat], tag="create_heartbeat"):
    """With a `request`, a run that no host has open is opened for it."""

    run: str
    prompt: str
    interval: float | str
    request: RunRequest | None = None


class ListHeartbeats(Operation[list[Heartbeat]], tag="list_heartbeats"):
    """Those of the person and those of the agent."""

    run: str


class DeleteHeartbeat(Operation[None], tag="delete_heartbeat"):
    run: str
    id: str


class LendServers(Operation[None], tag="lend_servers"):
    """They last while the run is in memory, so lend them before each resume."""

    run: str
    request: RunRequest
    servers: dict[str, McpServer]
    linger: float


class Rate(Operation[bool], tag="rate"):
    """False if the run is no longer here. The model is not told, and an idle run stays idle."""

    run: str
    rating: Literal["good", "bad"]
    note: str = ""


class Kept(msgspec.Struct, frozen=True):
    """A file that an undo left as it was."""

    path: str
    reason: str


class Undone(msgspec.Struct, frozen=True):
    """Paths are from `root`."""

    run: str
    root: str
    dry_run: bool
    to: int  # the event after which changes were taken back
    redo: bool = False  # they were an undo's
    restored: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    clashes: tuple[Kept, ...] = ()
    earlier: int | None = None  # the `to` that would also take back what an earlier message led to
    git: tuple[str, ...] = ()  # what was put back in the repository, such as "the branch main"


class Undo(Operation[Undone | None], tag="undo"):
    """Gives None if the run is no longer here. An idle run stays idle."""

    run: str
    to: int | None = None
    dry_run: bool = False
    force: bool = False


# Refining. A refiner is a run, to follow like any other.


class StartRefine(Operation[str], tag="start_refine"):
    """If `run` is open in this host, it uses the edits at once."""

    request: RunRequest
    run: str
    instructions: str = ""


class Refine(Operation[RunResult], tag="refine"):
    """As `StartRefine`, but waits for the end."""

    request: RunRequest
    run: str
    instructions: str = ""


class StartRefineSince(Operation[str], tag="start_refine_since"):
    request: RunRequest
    seconds: float
    instructions: str = ""


class ForeignSource(msgspec.Struct, frozen=True):
    """Another agent's log, as it was read."""

    agent: str
    id: str
    sha256: str
    events: int
    skipped: dict[str, int]


class Started(msgspec.Struct, frozen=True):
    refiner: str
    source: ForeignSource


class StartRefineFrom(Operation[Started], tag="start_refine_from"):
    request: RunRequest
    log: str  # an absolute path, a pull request's address, `claude` or `codex`
    instructions: str = ""
    seconds: float = 7 * 86_400  # how far back that agent's sessions are read


# Only the daemon answers these.


class Greeting(TypedDict):
    """What the daemon says of itself. `harness status --json` prints it."""

    pid: int
    version: str
    protocol: int
    same_settings: bool
    python: str
    runs: list[str]
    spare: bool
    warm_starts: int
    socket: str
    log: str


class Hello(Operation[Greeting], tag="hello"):
    """With `keys`, runs that lost their keys with an earlier daemon get them back from `environ`."""

    environ: dict[str, str] = msgspec.field(default_factory=dict)
    keys: bool = False


class Shutdown(Operation[list[str] | None], tag="shutdown"):
    """Gives the runs that it interrupts, or None if it stays because it is not idle."""

    if_idle: bool = False


class AwaitRecovery(Operation[None], tag="recovered"):
    """Returns once the daemon has taken up the runs that its predecessor left."""


class LendKeys(Operation[None], tag="lend_keys"):
    """Offer a client's secrets to the daemon's standing work for this harness, to keep in memory."""

    harness: str
    environ: dict[str, str]
