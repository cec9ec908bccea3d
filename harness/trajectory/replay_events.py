"""What a run records for replay."""

from harness.trajectory.event import Event


class WorkspaceRecorded(Event, frozen=True, kw_only=True, tag="workspace_recorded"):
    """The workspace as it now is: the name of a snapshot in the root run's folder, or why there is none.

    With `call`, it shows what the host did to the workspace in answering that `host_call`.
    """

    snapshot: str | None = None
    commit: str | None = None
    problem: str | None = None
    call: int | None = None
