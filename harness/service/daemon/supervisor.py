"""The daemon's parent, which starts it again when it dies. It imports little, so it is rarely the victim.

Given the number of a descriptor that holds the lock, it reads its private variables from stdin and goes
into the background. Given nothing, as under systemd or launchd, it stays in the foreground and the daemon
never ends for being idle.
"""

import contextlib
import json
import os
import signal
import sys
import time

from harness.service.daemon import launch

_LEAST_PAUSE, _MOST_PAUSE = 0.05, 30.0
_CANNOT_START = 78


def next_pause(pause: float, lived: float) -> float:
    """It doubles at each death, and halves for every two seconds of life."""
    return min(_MOST_PAUSE, max(_LEAST_PAUSE, 2 * pause * float(0.5 ** (lived / 2))))


def supervise(lock: int, idle: float) -> int:
    child, ending, pause = 0, False, 0.0

    def end(*_: object) -> None:
        nonlocal ending
        ending = True
        if not child:
            sys.exit(0)
        with contextlib.suppress(ProcessLookupError):
            os.kill(child, signal.SIGTERM)

    signal.signal(signal.SIGTERM, end)
    while True:
        began = time.monotonic()
        if not (child := os.fork()):
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            _become_daemon(lock, idle)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        child = 0
        if ending or code in (0, _CANNOT_START):
            return 0 if ending else code
        pause = next_pause(pause, time.monotonic() - began)
        print(f"{time.ctime()}: the daemon died ({code}). It starts again in {pause:.2f} s.", flush=True)
        time.sleep(pause)


def _become_daemon(lock: int, idle: float) -> None:
    import traceback

    code = _CANNOT_START
    try:
        from harness.service.daemon.process import Daemon

        daemon = Daemon(lock, idle)
        try:
            daemon.live()
        finally:
            code = 1 if daemon.listened else _CANNOT_START
        code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stderr.flush()
        os._exit(code)  # A thread that is stuck must not keep the lock.


def main(arguments: list[str]) -> int:
    if arguments:
        os.environ.update(json.loads(sys.stdin.read() or "{}"))
        if os.fork():
            os._exit(0)
        return supervise(int(arguments[0]), launch.idle_seconds())
    while (lock := launch.take_lock()) is None:
        time.sleep(1)  # One that a command started ends when it is idle.
    return supervise(lock, float("inf"))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
