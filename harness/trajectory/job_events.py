"""Background jobs. Each one's output is in `jobs/<id>/output.log`, in the run's folder."""

from harness.trajectory.event import Event


class JobStarted(Event, frozen=True, kw_only=True, tag="job_started"):
    id: str
    command: str


class JobEnded(Event, frozen=True, kw_only=True, tag="job_ended"):
    """Logged when the agent learns of it. A job that was killed, or lost at a reboot, has no `exit_code`."""

    id: str
    exit_code: int | None = None
    killed: bool = False
