"""Shell commands in cells. They write straight to the kernel's own descriptors."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress

LONGEST_ARGUMENT = 100_000  # Linux refuses one of 128 KB.


class CommandFailed(Exception):
    """Fails the cell with its message alone."""


def shell_command(script: str, *arguments: str) -> list[str]:
    return [shutil.which("bash") or "/bin/sh", "-c", script, "bash", *arguments]


def run(script: str, *arguments: str) -> int:
    if len(script.encode()) < LONGEST_ARGUMENT:
        return subprocess.call(shell_command(script, *arguments))
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        file.write(script)
        file.flush()
        return run(f". {file.name}", *arguments)


def end_children() -> None:
    """Kill the kernel's process group, having stepped out of it for the moment."""
    own = os.getpid()
    with suppress(OSError):  # The group may be empty, or a cell may have started a session.
        os.setpgid(0, os.getpgid(os.getppid()))
        try:
            if os.getpgrp() != own:
                os.killpg(own, signal.SIGKILL)
        finally:
            os.setpgid(0, 0)
