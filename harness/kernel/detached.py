"""Background jobs: each a command in a sandbox of its own, which outlives the host.

No process id is stored. A lock says whether a job lives, and a named pipe asks it to stop.
"""

import fcntl
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

import msgspec

from harness.base.errors import HarnessError
from harness.kernel import sandbox
from harness.kernel.interface import TemplateSpec
from harness.kernel.scratch import Scratch
from harness.kernel.toolchains import exists, listed

SUPERVISOR = str(Path(__file__).with_name("supervisor.py"))


class JobState(msgspec.Struct, frozen=True):
    """A job is `lost` if it ended with no record, as at a reboot. One that was killed exits with 137."""

    status: Literal["running", "exited", "lost"]
    exit_code: int | None = None


def start_detached(spec: TemplateSpec, command: str, folder: Path, job_folder: Path) -> None:
    """Run `command` in `folder`. Its `output.log`, and at its end `exit`, appear in `job_folder`."""
    isolation, _ = sandbox.choose(spec)
    scratch = Scratch()
    try:
        job_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        link = spec.loopback and _link(spec, job_folder)
        confined = replace(spec, hidden=(*spec.hidden, job_folder), loopback=link)
        confinement = sandbox.confine(confined, isolation, scratch, folder)
        _supervise(spec, confinement, command, folder, job_folder, scratch)
    except BaseException as error:
        scratch.remove()
        if isinstance(error, OSError | ValueError | subprocess.SubprocessError):
            raise HarnessError(f"The job did not start: {error}") from error
        raise
    scratch.release()  # The supervisor has the lock now.


def _link(spec: TemplateSpec, job_folder: Path) -> Path:
    """It leads to the job's loopback while the job runs. Only a sandbox of the same kind may share that."""
    return job_folder.resolve() / f"loopback-{sandbox.choose(spec)[0]}-{spec.sandbox.profile}"


def loopback_of_jobs(spec: TemplateSpec, jobs: Path) -> Path | None:
    """That of a job in this folder which outlived its template, for a new one to share."""
    links = (_link(spec, job) for job in listed(jobs) if job_state(job).status == "running")
    return next(filter(exists, links), None)


def _supervise(
    spec: TemplateSpec,
    confinement: sandbox.Confinement,
    command: str,
    folder: Path,
    job_folder: Path,
    scratch: Scratch,
) -> None:
    shell = shutil.which("bash", path=os.defpath) or "/bin/sh"
    with ExitStack() as opened:
        lock = opened.enter_context((job_folder / "lock").open("xb"))
        fcntl.flock(lock, fcntl.LOCK_EX)
        (job_folder / "output.log").touch(mode=0o600)
        os.mkfifo(job_folder / "stop", 0o600)
        stop = os.open(job_folder / "stop", os.O_RDWR)
        opened.callback(os.close, stop)
        supervisor = (sys.executable, "-I", SUPERVISOR, str(job_folder.resolve()), str(scratch.root))
        limits = (str(spec.sandbox.memory or 0), str(spec.sandbox.processes))
        held, loopback = [lock.fileno(), scratch.lock], ("", "")
        if spec.loopback:
            held.append(handle := os.open(spec.loopback, os.O_RDONLY))
            opened.callback(os.close, handle)
            loopback = (str(handle), str(_link(spec, job_folder)))
        subprocess.run(
            [*supervisor, *limits, *loopback, *confinement.prefix, shell, "-c", command],
            env=confinement.environ,
            cwd=folder,
            stdin=stop,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=held,
            start_new_session=True,
            check=True,
        )


def job_state(job_folder: Path) -> JobState:
    # The lock comes first: once it is free, `exit` is there or never will be.
    with suppress(FileNotFoundError), (job_folder / "lock").open("rb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return JobState("running")
    try:
        return JobState("exited", int((job_folder / "exit").read_text()))
    except (FileNotFoundError, ValueError):
        return JobState("lost")


def kill_job(job_folder: Path) -> None:
    """Have the job killed, with all that it started. `job_state` tells when that is done."""
    with suppress(OSError):  # Nobody reads the pipe of a job that has ended.
        stop = os.open(job_folder / "stop", os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.write(stop, b"x")
        finally:
            os.close(stop)
