"""The script that watches one background job, outside its sandbox.

It holds the job's lock while it lives, writes `output.log`, and writes `exit` last.
"""

import os
import select
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from harness.injected import ceiling

LOG_LIMIT = 16 * 2**20
KEPT = 2 * 2**20  # of the head and of the tail, each time the log is full
CUT = b"\n[... output left out ...]\n"


def _append(log: BinaryIO, data: bytes) -> None:
    with suppress(OSError):  # A full disk loses output, and not the job.
        if log.tell() + len(data) > LOG_LIMIT:
            log.seek(-KEPT, os.SEEK_END)
            data = CUT + log.read() + data
            log.seek(KEPT)
            log.truncate()
        log.write(data)


def _watch(command: list[str], log: BinaryIO, stop: int, limits: ceiling.Ceiling) -> int:
    ended, waker = os.pipe()
    os.set_blocking(waker, False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    pipe, writing = os.pipe()  # Our own copy of the writing end stays open, so `pipe` never reads as ended.
    job = subprocess.Popen(
        command, stdout=writing, stderr=writing, start_new_session=True, preexec_fn=limits.enter
    )
    while job.poll() is None:
        for excess in limits.enforce([job.pid]).values():
            _append(log, f"\n{excess}\n".encode())
        ready = select.select([pipe, stop, ended], [], [], ceiling.SECONDS)[0]
        if pipe in ready:
            _append(log, os.read(pipe, 2**16))
        if ended in ready:
            os.read(ended, 4096)
        if stop in ready:
            break
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(job.pid, signal.SIGKILL)
    code = job.wait()
    if select.select([pipe], [], [], 0)[0]:
        _append(log, os.read(pipe, 2**20))
    return code if code >= 0 else 128 - code


def main(folder: Path, scratch: str, limits: ceiling.Ceiling, words: list[str]) -> None:
    handle, link, *command = words
    stop = os.dup(0)  # The job's named pipe, opened by the host so that no request can come too early.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if os.fork():
        os._exit(0)  # The host waits for this one, and so is left no zombie.
    with (folder / "output.log").open("w+b", buffering=0) as log:
        try:
            if link:
                Path(link).symlink_to(f"/proc/{os.getpid()}/fd/{handle}")
            code = _watch(command, log, stop, limits)
        except OSError as error:
            _append(log, f"The job did not start: {error}\n".encode())
            code = 127
    shutil.rmtree(scratch, ignore_errors=True)
    (folder / "exit.new").write_text(f"{code}\n")
    (folder / "exit.new").replace(folder / "exit")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], ceiling.Ceiling(float(sys.argv[3]), int(sys.argv[4])), sys.argv[5:])
