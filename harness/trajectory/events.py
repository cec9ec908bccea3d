"""Every kind of event that a trajectory holds."""

from collections.abc import Iterable
from typing import Literal

import msgspec

from harness.base.conversation import Call, Image, Json, Usage
from harness.base.layer import Layer, LayerTree
from harness.base.run_settings import Kind, Limits, ModelSettings, Profile
from harness.trajectory.event import Event
from harness.trajectory.kinds import Purpose, RunKind

Status = Literal["running", "waiting", "interrupted", "done", "failed", "blocked", "limit", "stopped"]
# Of a failure; of a limit (its own --max-cost, or any limit of a run above it); of an interruption.
Cause = Literal["model", "outage", "missing-key", "crash", "cost-limit", "limit-above", "host-closed"]
Mode = Literal["steer", "follow_up", "notice"]
ACTIVE: tuple[Status, ...] = ("running", "waiting")
ApprovalKind = Literal["command", "sandbox", "host", "tool", "model", "plan"]
Trigger = Literal["failed-check", "compaction", "turns"]
Owner = Literal["agent", "user"]


class Terms(msgspec.Struct, frozen=True):
    """The conditions that a run works under. A resume may change them."""

    limits: Limits = msgspec.field(default_factory=Limits)
    sandbox: Profile = "workspace"
    until: tuple[str, ...] = ()
    protect: tuple[str, ...] = ()
    hide: tuple[str, ...] = ()  # folders that the kernel must not see
    schema: Json = None  # what the answer must fit
    approvals: Literal["ask", "wait", "deny"] = "deny"
    goal: str | None = None
    min_seconds: float | None = None
    min_tokens: int | None = None
    plan: Profile | None = None  # while it only plans: the sandbox that it gets once its plan is approved


class ContextFile(msgspec.Struct, frozen=True):
    name: str
    path: str  # absolute, or from the run's folder when the run holds its own copy
    size: int
    sha256: str


class Context(msgspec.Struct, frozen=True):
    kind: Literal["text", "files", "value"]
    files: tuple[ContextFile, ...]
    shape: str  # what the model is told about it


class Spent(msgspec.Struct, frozen=True):
    tokens: int = 0
    cost: float = 0.0
    turns: int = 0
    seconds: float = 0.0
    unpriced: int = 0  # the tokens that added nothing to `cost`


class RunStarted(Event, frozen=True, kw_only=True, tag="run_started"):
    """The first line of every log."""

    format: int
    version: str
    run: str
    root: str
    parent: str | None = None
    depth: int = 0
    name: str | None = None
    title: str = ""
    agent: str | None = None
    purpose: Purpose = "task"
    workspace: str
    project: str = ""
    branch: str | None = None  # of the worktree that the run was given
    tree: str  # the harness tree
    layers: tuple[LayerTree, ...] = ()  # every layer's, that one first; none if the harness is used alone
    fixed_tree: bool = False  # it follows neither the disk nor its own edits
    commit: str | None = None  # the harness's HEAD
    model: ModelSettings
    system_prompt: tuple[str, ...]
    shown: tuple[str, ...] = ()  # the entries in that prompt, as kind/name
    context: Context | None = None
    terms: Terms
    hash_seed: int
    forked_from: str | None = None  # RUN#SEQ

    @property
    def kind(self) -> RunKind:
        return RunKind(self.purpose, self.fixed_tree)

    @property
    def at_holdout(self) -> bool:
        """An attempt is named for its case's split."""
        return self.kind.attempt and (self.name or "").startswith("holdout:")


class RunResumed(Event, frozen=True, kw_only=True, tag="run_resumed"):
    """The run goes on, perhaps with another model or terms. Its limits count from `since`, if set."""

    model: ModelSettings
    terms: Terms
    since: Spent | None = None


def models_of(events: Iterable[Event]) -> list[ModelSettings]:
    """The models that a run has been on, in order."""
    return [event.model for event in events if isinstance(event, RunStarted | RunResumed)]


class StatusChanged(Event, frozen=True, kw_only=True, tag="status"):
    """`usage` covers the run and its descendants so far."""

    status: Status
    reason: str | None = None
    answer: Json = None
    usage: Usage = Usage()
    cause: Cause | None = None


class Message(Event, frozen=True, kw_only=True, tag="message"):
    """Words queued for the model.

    `steer` is read at the next turn, `follow_up` when the model would otherwise finish, and
    `notice` at the next turn without causing one. Of two messages with one `key`, the second is dropped.
    """

    source: Literal["user", "agent", "runner"]
    text: str
    mode: Mode = "steer"
    sender: str | None = None  # the run that sent it, or the part of the runner
    images: tuple[Image, ...] = ()
    key: str | None = None
    hops: int = 0  # how many messages between agents led to this one
    shown: tuple[str, ...] = ()  # the entries that it quotes, as kind/name


class Delivered(Event, frozen=True, kw_only=True, tag="delivered"):
    """The messages with these numbers entered the conversation."""

    messages: tuple[int, ...]


class Reply(Event, frozen=True, kw_only=True, tag="reply"):
    """One turn of the model. With a `problem` it is no answer."""

    model: str
    text: str = ""
    thinking: str = ""
    calls: tuple[Call, ...] = ()
    native: dict[str, Json] = {}  # noqa: RUF012
    problem: str | None = None
    finish_reason: str | None = None
    usage: Usage = Usage()
    raw_usage: dict[str, Json] = {}  # noqa: RUF012
    seconds: float = 0.0


class ModelCalled(Event, frozen=True, kw_only=True, tag="model_call"):
    """A model call outside the conversation: `llm`, a summary, a judge."""

    role: str
    model: str
    usage: Usage = Usage()
    raw_usage: dict[str, Json] = {}  # noqa: RUF012
    seconds: float = 0.0


class CellStarted(Event, frozen=True, kw_only=True, tag="cell_started"):
    call: str
    code: str


class CellFinished(Event, frozen=True, kw_only=True, tag="cell_finished"):
    """`unknown`: the host ended during the cell. `skipped`: the call never ran."""

    call: str
    status: Literal["ok", "error", "timeout", "interrupted", "died", "unknown", "skipped"]
    output: str = ""
    images: tuple[Image, ...] = ()
    finished: bool = False  # it called `finish(answer)`
    answer: Json = None
    seconds: float = 0.0
    skill_calls: tuple[tuple[str, str], ...] = ()  # each as SKILL.FUNCTION, and how it ended


class HostCalled(Event, frozen=True, kw_only=True, tag="host_call"):
    """A cell asked the host for something. Long strings in `args` are clipped."""

    name: str
    args: dict[str, Json] = {}  # noqa: RUF012


class HostAnswered(Event, frozen=True, kw_only=True, tag="host_result"):
    """The answer to the `host_call` numbered `call`. One that the cell gave up on has none."""

    call: int
    value: Json = None
    error: str | None = None
    error_kind: str | None = None


class KernelStarted(Event, frozen=True, kw_only=True, tag="kernel_started"):
    """With `restored`, it got the variables of the last `kernel_parked`, except those in `lost`."""

    seed: int
    sandbox: Profile
    isolation: str
    scratch: str = ""
    output_limit: int = 10_000
    literal_shell: bool = False  # `!` lines reach the shell as written, as they did not in 0.1.0
    restored: bool = False
    lost: dict[str, str] = {}  # noqa: RUF012


class KernelParked(Event, frozen=True, kw_only=True, tag="kernel_parked"):
    saved: tuple[str, ...] = ()
    lost: dict[str, str] = {}  # noqa: RUF012


class HarnessChanged(Event, frozen=True, kw_only=True, tag="harness_changed"):
    """From here the run uses another harness tree, in one of its layers."""

    tree: str
    layers: tuple[LayerTree, ...] = ()


class EditMade(Event, frozen=True, kw_only=True, tag="edit"):
    id: str
    commit: str
    branch: str
    action: Literal["create", "update", "delete"]
    kind: Kind
    name: str
    state: str = "pending"  # just after it was made
    layer: Layer | None = None  # that it changes


class Checked(Event, frozen=True, kw_only=True, tag="check"):
    """A completion check ran."""

    command: str
    passed: bool
    output: str = ""
    workspace_state: str | None = None  # a digest, to tell whether running it again could differ


class Compacted(Event, frozen=True, kw_only=True, tag="compacted"):
    """The conversation is now `text`, then its last `kept` turns."""

    text: str
    kept: int
    summary: str = ""


class ChildStarted(Event, frozen=True, kw_only=True, tag="child_started"):
    child: str
    name: str


class ChildReported(Event, frozen=True, kw_only=True, tag="child_reported"):
    """A cell received the ending that the child logged as number `ending`."""

    child: str
    ending: int


class ChildDeleted(Event, frozen=True, kw_only=True, tag="child_deleted"):
    child: str


class Remarked(Event, frozen=True, kw_only=True, tag="remark"):
    """Something for the person, which the model does not see."""

    text: str
    warning: bool = False


class Rated(Event, frozen=True, kw_only=True, tag="rated"):
    rating: Literal["good", "bad"]
    note: str = ""


class ApprovalAsked(Event, frozen=True, kw_only=True, tag="approval_asked"):
    """`subject` is the exact command, the profile, the host, the tool and its arguments, or the model."""

    id: str
    kind: ApprovalKind
    subject: str
    reason: str
    lasting: bool = False  # it can be granted for always


class ApprovalDecided(Event, frozen=True, kw_only=True, tag="approval_decided"):
    """It is `late` if the cell that asked was lost with its host, so that a message must tell the model."""

    id: str
    granted: bool
    always: bool = False
    note: str = ""
    late: bool = False


class ApprovedCommandStarted(Event, frozen=True, kw_only=True, tag="approved_command_started"):
    id: str


class ApprovedCommandEnded(Event, frozen=True, kw_only=True, tag="approved_command_ended"):
    """`unknown`: the host ended while it ran."""

    id: str
    status: Literal["exited", "timeout", "interrupted", "unknown"]
    exit_code: int | None = None
    output: str = ""


class AutoRefineStarted(Event, frozen=True, kw_only=True, tag="auto_refine"):
    """Logged first, so that a crash during the refinement does not repeat it."""

    trigger: Trigger


class GoalSet(Event, frozen=True, kw_only=True, tag="goal_set"):
    """A person changed the goal of a live run. With no `text`, it has none."""

    text: str | None = None


class GoalClaimed(Event, frozen=True, kw_only=True, tag="goal_claimed"):
    """The agent says how its goal stands. The claim lapses if the model takes another turn."""

    outcome: Literal["complete", "blocked"]
    text: str = ""


class WaitAsked(Event, frozen=True, kw_only=True, tag="wait_asked"):
    """The next turn begins at `until`, in seconds since the epoch, or at a message before that."""

    until: float


class ProtectedSeen(Event, frozen=True, kw_only=True, tag="protected"):
    """`digest` is what the path should hold. It is `altered` if it does not, and a cell may be the cause."""

    path: str
    digest: str
    altered: bool = False


class HeartbeatSet(Event, frozen=True, kw_only=True, tag="heartbeat_set"):
    """A heartbeat was made or changed. Its next tick is `seconds` from now."""

    id: str
    prompt: str
    seconds: float
    owner: Owner


class HeartbeatDeleted(Event, frozen=True, kw_only=True, tag="heartbeat_deleted"):
    id: str


class JobStarted(Event, frozen=True, kw_only=True, tag="job_started"):
    id: str
    command: str


class JobEnded(Event, frozen=True, kw_only=True, tag="job_ended"):
    """Logged when the agent learns of it. A job that was killed, or lost at a reboot, has no `exit_code`."""

    id: str
    exit_code: int | None = None
    killed: bool = False


class McpCalled(Event, frozen=True, kw_only=True, tag="mcp_call"):
    """The call was permitted and is about to be sent. It counts against `max_calls`."""

    server: str
    tool: str


class WorkspaceRecorded(Event, frozen=True, kw_only=True, tag="workspace_recorded"):
    """The workspace as it now is: the name of a snapshot in the store of checkpoints, or why there is none.

    With `call`, it shows what the host did to the workspace in answering that `host_call`.
    """

    snapshot: str | None = None
    commit: str | None = None
    problem: str | None = None
    call: int | None = None


class WorkspaceChanged(Event, frozen=True, kw_only=True, tag="workspace_changed"):
    """The agent changed `files` files under `root`, or an `undo` did. `changes` names their stored list.

    With `cell`, it is the work of the cell whose `cell_finished` has that number.
    """

    root: str
    changes: str
    files: int = 0
    cell: int | None = None
    undo: bool = False


class SkillsUsed(Event, frozen=True, kw_only=True, tag="skills_used"):
    """The skills that the last cell was the first in its kernel to read or call."""

    read: tuple[str, ...] = ()
    called: tuple[str, ...] = ()


# A line whose type is not listed here is read as `Unknown`.
class GitChanged(Event, frozen=True, kw_only=True, tag="git_changed"):
    """The agent's Git, or an `undo`, changed HEAD, refs, the stash or the index of the checkout at `root`.

    `change` names a file in the `git` folder of the root run. `what` is for people.
    """

    root: str
    change: str
    what: tuple[str, ...] = ()
    undo: bool = False


Known = (
    RunStarted
    | RunResumed
    | StatusChanged
    | Message
    | Delivered
    | Reply
    | ModelCalled
    | CellStarted
    | CellFinished
    | HostCalled
    | HostAnswered
    | KernelStarted
    | KernelParked
    | HarnessChanged
    | EditMade
    | Checked
    | Compacted
    | ChildStarted
    | ChildReported
    | ChildDeleted
    | Remarked
    | Rated
    | ApprovalAsked
    | ApprovalDecided
    | ApprovedCommandStarted
    | ApprovedCommandEnded
    | AutoRefineStarted
    | GoalSet
    | GoalClaimed
    | WaitAsked
    | ProtectedSeen
    | HeartbeatSet
    | HeartbeatDeleted
    | JobStarted
    | JobEnded
    | McpCalled
    | WorkspaceRecorded
    | WorkspaceChanged
    | GitChanged
    | SkillsUsed
)
