"""What a client asks of the host, and what it gets back. Both cross a socket as JSON."""

from dataclasses import dataclass, field
from typing import Literal

import msgspec

from harness.base.conversation import Image, Json, Usage
from harness.base.layer import Layer
from harness.base.run_settings import Profile, Thinking
from harness.trajectory.events import EditMade, Owner, Status
from harness.trajectory.kinds import Purpose
from harness.trajectory.store import Store

EXIT_CODES: dict[Status, int] = {"done": 0, "running": 0, "waiting": 0, "limit": 3, "stopped": 130}
EXIT_CODES |= {"failed": 1, "blocked": 1, "interrupted": 130}


@dataclass(frozen=True)
class RunRequest:
    """To start a run, or to resume one: then `task` is a further message, and what is unset stays."""

    harness: str
    workspace: str
    environ: dict[str, str] = field(repr=False)
    task: str | None = None
    images: tuple[Image, ...] = ()
    name: str | None = None
    agent: str | None = None
    purpose: Purpose = "task"
    project: str | None = None  # that the workspace stands in for, as an attempt at a case does
    trust: bool = False
    own_environ: bool = False  # a resumed run keeps the variables that it had, and `environ` only lends keys

    model: str | None = None
    base_url: str | None = None
    thinking: Thinking | None = None

    context: tuple[str, ...] = ()  # files and folders, read where they are
    context_copy: str | None = None  # a temporary text file, which the run moves into its own folder

    until: tuple[str, ...] = ()
    protect: tuple[str, ...] = ()
    hide: tuple[str, ...] = ()
    sandbox: Profile | None = None
    approvals: Literal["ask", "wait", "deny"] | None = None
    schema: Json = None
    goal: str | None = None
    plan: bool | None = None  # read-only until a person approves a plan; False ends that

    max_cost: float | None = None
    max_tokens: int | None = None
    max_turns: int | None = None
    max_seconds: float | None = None
    min_tokens: int | None = None
    min_seconds: float | None = None

    layers: dict[Layer, str] = field(default_factory=dict)  # `Repository.layers`; none uses `harness` alone
    tree: str | None = None  # use this harness tree and no other, whatever is on disk
    system_prompt: str | None = None  # in place of the compiled one


@dataclass(frozen=True)
class EditRef:
    id: str
    commit: str
    branch: str


@dataclass(frozen=True)
class RunResult:
    """How a run stands. `usage` and `edits` cover its whole family."""

    run: str
    status: Status
    answer: Json
    trajectory: str
    usage: Usage
    edits: tuple[EditRef, ...] = ()
    reason: str | None = None


class Goal(msgspec.Struct, frozen=True):
    text: str
    status: Literal["open", "complete", "blocked"]
    tokens: int  # spent by the run and its descendants


class Heartbeat(msgspec.Struct, frozen=True):
    id: str
    prompt: str
    interval: float  # seconds
    owner: Owner
    due: float  # seconds since the epoch


def result_in(store: Store, run: str) -> RunResult:
    """The result of a run that is not in memory."""
    summary = store.summary(store.start(run))
    events = (event for member in store.family(run) for event in store.events(member))
    edits = tuple(EditRef(e.id, e.commit, e.branch) for e in events if isinstance(e, EditMade))
    return RunResult(
        run, summary.status, summary.answer, str(store.path(run)), summary.usage, edits, summary.reason
    )
