"""The state of a run's `--protect` paths."""

from harness.trajectory.event import Event


class ProtectedSeen(Event, frozen=True, kw_only=True, tag="protected"):
    """`digest` is what the path should hold. It is `altered` if it does not, and a cell may be the cause."""

    path: str
    digest: str
    altered: bool = False
