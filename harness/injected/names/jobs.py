"""`background`: commands that outlive the cell."""

from pathlib import Path
from typing import Any

from ..channel import call, call_sync
from ..outcomes import Outcome, Text


class Job:
    """A background command. `id` names it; `background.get(id)` gives this handle again."""

    def __init__(self, id: str) -> None:
        self.id = id

    async def wait(self, timeout: float | None = None) -> Outcome:
        """Its `.exit_code` and the end of its `.output`. Waiting does not use the cell's time.

        After `timeout` seconds it raises TimeoutError, and the job goes on.
        """
        return Outcome(await call("job.wait", id=self.id, timeout=timeout))

    def tail(self, lines: int = 40) -> Text:
        """The last lines of its output so far."""
        return Text(call_sync("job.tail", id=self.id, lines=lines))

    def kill(self) -> Text:
        """End it, with all that it started."""
        return Text(call_sync("job.kill", id=self.id))

    def __repr__(self) -> str:
        return f"<job {self.id}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _handle, (self.id,)


def _handle(id: str) -> Job:
    return Job(id)


class Background:
    """Start a long shell command in the current folder. A message tells you when it ends.

        job = await background("make test")
        job.tail(); job.kill(); (await job.wait()).exit_code

    It has a sandbox like yours, but its own /tmp and, without the network, its own localhost.
    So start a server that your cells must reach with subprocess.Popen instead.
    """

    async def __call__(self, cmd: str) -> Job:
        return Job(await call("job.start", command=cmd, folder=str(Path.cwd())))

    def get(self, id: str) -> Job:
        """The handle of the job with this id."""
        return Job(id)

    def __repr__(self) -> str:
        return "<background: see help(background)>"


NAMES: dict[str, object] = {"background": Background()}
