"""Shell commands and pip in cells. They write straight to the kernel's own descriptors."""

import importlib
import importlib.util
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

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


def pip_command() -> list[str] | None:
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-I", "-m", "pip"]
    bundle = importlib.util.find_spec("ensurepip")
    wheels = sorted(Path(bundle.origin).parent.glob("_bundled/pip-*.whl")) if bundle and bundle.origin else []
    return [sys.executable, "-I", str(wheels[-1] / "pip")] if wheels else None


def install(target: str, arguments: Sequence[str]) -> int:
    """Into a folder of the harness's own, never into the runner's environment."""
    if pip := pip_command():
        command = [*pip, "install", "--disable-pip-version-check", "--no-input", "--no-warn-conflicts"]
    elif uv := shutil.which("uv"):
        command = [uv, "pip", "install", "--python", sys.executable]
    else:
        print(f"Neither pip nor uv is there for {sys.executable}. Install one of them.", file=sys.stderr)
        return 1
    environ = {**os.environ, "PIP_ROOT_USER_ACTION": "ignore", "PIP_USER": "0"}
    return subprocess.call([*command, "--quiet", "--upgrade", "--target", target, *arguments], env=environ)


def pip_magic(target: str, line: str) -> None:
    """`%pip install NAME` makes a package importable in cells. Other pip commands see that folder too."""
    words = shlex.split(line, comments=True)
    if words[:1] == ["install"]:
        code = install(target, words[1:])
        sys.path_importer_cache.pop(target, None)
        importlib.invalidate_caches()
        if not code:
            print("Installed.")
    else:
        pip = [word for word in pip_command() or ["pip"] if word != "-I"]
        code = subprocess.call([*pip, *words], env={**os.environ, "PYTHONPATH": target})
    if code:
        raise CommandFailed(f"[exit code {code}]")
