"""What an agent asked a person for, the answer, and what came of it."""

from typing import Literal

from harness.trajectory.event import Event

ApprovalKind = Literal["command", "sandbox", "tool", "model"]


class ApprovalAsked(Event, frozen=True, kw_only=True, tag="approval_asked"):
    """`subject` is the exact command, the profile, the tool with its arguments, or the remote model."""

    id: str
    kind: ApprovalKind
    subject: str
    reason: str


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
