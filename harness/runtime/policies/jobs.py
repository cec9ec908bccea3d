"""`background(cmd)`: jobs outlive cells and hosts, and the agent learns of each ending once."""

import asyncio
import io
import os
from collections.abc import Collection
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from harness.base.conversation import Json
from harness.base.ids import new_id
from harness.base.text import count, one_line
from harness.kernel.detached import job_state, kill_job, start_detached
from harness.kernel.interface import Refusal
from harness.runtime.policy import Ending, Policy, host_call
from harness.runtime.run import Run
from harness.runtime.sandboxes import Sandboxes
from harness.trajectory.event import Event
from harness.trajectory.events import CellFinished, JobEnded, JobStarted, Message, Reply, Status

_MOST_RUNNING = 32
_TAIL_BYTES = 64_000
_LOOK = 0.1  # seconds. A job's end frees a lock, and nothing can wait for that without holding a thread.


class Jobs(Policy):
    """Jobs are killed when a run finishes, unless it is a chat, and at any ending in `killed_at`."""

    observes = (JobStarted, JobEnded, Reply, CellFinished)

    def __init__(
        self,
        run: Run,
        sandboxes: Sandboxes,
        above: "Jobs | None",
        in_chat: bool,
        killed_at: Collection[Status],
    ) -> None:
        self.run, self._sandboxes, self._in_chat, self._killed_at = run, sandboxes, in_chat, killed_at
        self._below: dict[str, Jobs] = {}  # by child
        if above:
            above._below[run.id] = self
        self._open: dict[str, JobStarted] = {}  # as far as the agent knows, they are running
        self._ended: dict[str, JobEnded] = {}
        self._awaited: list[str] = []
        self._called_finish = False
        self._watcher: asyncio.Task[None] | None = None

    def observe(self, event: Event) -> None:
        if isinstance(event, JobStarted):
            self._open[event.id] = event
        elif isinstance(event, JobEnded):
            self._open.pop(event.id, None)
            self._ended[event.id] = event
        elif isinstance(event, Reply):
            self._called_finish = False
        elif isinstance(event, CellFinished):
            self._called_finish |= event.finished

    @host_call("job.start")
    async def start(self, command: str, folder: str) -> str:
        run = self.run
        if not command.strip() or "\0" in command:
            raise Refusal("Give a shell command, with no NUL in it.", "ValueError")
        if run.halting or not run.active:
            raise Refusal("This run is stopping, so it can start no job.")
        template = await run.kernel.template()
        if len(self.running()) >= _MOST_RUNNING:
            raise Refusal(f"You have {_MOST_RUNNING} jobs running, which is the limit. Wait for one.")
        # The host cannot enter a folder that only this sandbox has, such as one in its /tmp.
        inside = Path(folder).resolve().is_relative_to(run.project.root)
        job = run.record(JobStarted(id=new_id("j"), command=run.redactor.mask(command)), durable=True).id
        try:
            # Not in a thread: until it holds its lock, a job would look lost.
            where = Path(folder) if inside else run.workspace
            spec = template.beside(self._sandboxes.spec(run.state))
            self._sandboxes.outlast(spec, self._folder(job) / "lock")
            start_detached(spec, command, where, self._folder(job))
        except Exception:
            run.record(JobEnded(id=job))
            raise
        self._watch()
        return job

    @host_call("job.wait")
    async def wait(self, id: str, timeout: float | None = None) -> dict[str, Json]:
        self._awaited.append(self._known(id))
        try:
            with self.run.waiting(f"for job {id}"):
                if not await self.run.until(lambda: not self._runs(id), timeout):
                    raise Refusal(f"Job {id} is still running.", "TimeoutError")
        finally:
            self._awaited.remove(id)
        return {"exit_code": self._close(id).exit_code, "output": self._tail(id, 100)[-8000:]}

    @host_call("job.tail")
    async def tail(self, id: str, lines: Annotated[int, Meta(gt=0)] = 40) -> str:
        return self._tail(self._known(id), lines)

    @host_call("job.kill")
    async def kill(self, id: str) -> str:
        if running := self._runs(self._known(id)):
            self._awaited.append(id)
            try:
                kill_job(self._folder(id))
                await self.run.until(lambda: not self._runs(id), 10)
            finally:
                self._awaited.remove(id)
        return f"Job {id} {_how(self._close(id, killed=running))}."

    async def kill_all(self) -> None:
        await asyncio.gather(*(self.kill(job) for job in list(self._open)))

    async def opened(self) -> None:
        self._watch()

    async def before_turn(self) -> None:
        self._report()

    async def accepts(self, answer: Json) -> bool:
        """A chat leaves its jobs running. Any other run is told once; then words wait, and `finish` ends."""
        run = self.run
        self._report()
        if run.has_mail or self._in_chat or not (running := self.running()):
            return True
        if (key := f"running:{running[-1]}") not in run.state.keys:
            advice = (
                "To wait, reply without code, and a message will wake you. If you do not need the outcome "
                "(a server never ends), call finish(value): jobs are killed when you finish."
            )
            run.tell(f"{await self.recap()}\n{advice}", "jobs", "steer", key)
        elif not self._called_finish:
            with run.waiting(f"for {count(len(running), 'job')}"):
                await run.until(lambda: run.has_mail or self.running() != running)
            self._report()
        return True

    async def recap(self) -> str:
        lines = [f"- {job}: {one_line(self._open[job].command, 120)}" for job in self.running()]
        return "\n".join(["Still running (`background.get(id)` gives a handle):", *lines]) if lines else ""

    async def ending(self, ending: Ending) -> None:
        """A run that can be resumed keeps its jobs."""
        finished = ending.status == "done" and not self._in_chat and not self.run.has_mail
        if finished or ending.status in self._killed_at:
            await self._kill_with_descendants(self.run)

    async def _kill_with_descendants(self, ended: Run) -> None:
        if running := self.running():
            ended.remark(f"Killed {count(len(running), 'job')} that had not ended.")
        await self.kill_all()
        for child in self.run.children:
            await self._below[child.id]._kill_with_descendants(ended)

    def holds_open(self) -> bool:
        return bool(self._open) and self.run.state.status == "done"

    async def close(self) -> None:
        if self._watcher:
            self._watcher.cancel()

    def _watch(self) -> None:
        if self._open and (self._watcher is None or self._watcher.done()):
            self._watcher = asyncio.create_task(self._keep_watch())

    async def _keep_watch(self) -> None:
        while self._open:
            await asyncio.sleep(_LOOK)
            if len(self.running()) < len(self._open):
                if not self.run.active:  # An active one may yet await the job, and reports between turns.
                    self._report()
                self.run.changed()

    def _report(self) -> None:
        run = self.run
        for job in [job for job in self._open if job not in self._awaited and not self._runs(job)]:
            ended = JobEnded(id=job, exit_code=job_state(self._folder(job)).exit_code)
            text = f"Job {job} (`{one_line(self._open[job].command, 120)}`) {_how(ended)}."
            text = f"{text}\n{self._tail(job, 20)[-2000:]}".strip()
            run.post(Message(source="runner", sender="jobs", text=text, key=job), run.state.status == "done")
            run.record(ended)

    def _close(self, job: str, killed: bool = False) -> JobEnded:
        if job in self._open:
            code = None if killed else job_state(self._folder(job)).exit_code
            self.run.record(JobEnded(id=job, exit_code=code, killed=killed))
            self.run.changed()
        return self._ended[job]

    def _known(self, job: str) -> str:
        if job not in self._open and job not in self._ended:
            raise Refusal(f"This run has no job {job!r}.", "LookupError")
        return job

    def _folder(self, job: str) -> Path:
        return self.run.folder / "jobs" / job

    def _runs(self, job: str) -> bool:
        return job in self._open and job_state(self._folder(job)).status == "running"

    def running(self) -> list[str]:
        return [job for job in self._open if self._runs(job)]

    def _tail(self, job: str, lines: int) -> str:
        try:
            with (self._folder(job) / "output.log").open("rb") as log:
                skipped = log.seek(max(log.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
                text = ("…" if skipped else "") + log.read(_TAIL_BYTES).decode(errors="replace")
        except FileNotFoundError:
            return ""
        return "".join(io.StringIO(self.run.redactor.mask(text), "\n").readlines()[-lines:])


def _how(ended: JobEnded) -> str:
    if ended.exit_code is not None:
        return f"exited with code {ended.exit_code}"
    return "was killed" if ended.killed else "ended with no record, as at a reboot, so its outcome is unknown"
