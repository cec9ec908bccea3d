"""What an agent asked a person for, and the answer."""

from typing import Literal

from harness.trajectory.event import Event

ApprovalKind = Literal["command", "sandbox", "tool"]


class ApprovalAsked(Event, frozen=True, kw_only=True, tag="approval_asked"):
    """`subject` is the exact command, the profile, or the tool with its arguments."""

    id: str
    kind: ApprovalKind
    subject: str
    reason: str


class ApprovalDecided(Event, frozen=True, kw_only=True, tag="approval_decided"):
    id: str
    granted: bool
    always: bool = False
    note: str = ""
