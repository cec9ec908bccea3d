"""What a run records of its workspace, for replay and undo."""

from harness.trajectory.event import Event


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
