"""Run tests and summarise what failed."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
from pathlib import Path

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_FAILURE = re.compile(
    r"^\s*(E {2,}|FAIL|ERROR|--- FAIL|not ok|[●✕✖×] |error(\[\w+\])?:|\w*(Error|Exception)\b)"
    r"|panicked at|^\s*\S+\.(py|go):\d+: "
)
_MARKERS = {"package.json": "npm test", "Cargo.toml": "cargo test", "go.mod": "go test ./..."}
_FAILURE_LINES, _LAST_LINES, _WIDTH = 30, 6, 200


class Result:
    def __init__(self, command, exit_code, output):
        self.command, self.exit_code, self.output = command, exit_code, output
        self.passed = exit_code == 0

    def __bool__(self):
        return self.passed

    def __repr__(self):
        lines = [line[:_WIDTH] for line in self.output.splitlines() if line.strip()]
        if self.passed:
            return "\n".join([f"passed: {self.command}", *lines[-2:]])
        verdict = "timed out" if self.exit_code is None else f"failed (exit {self.exit_code})"
        failures = list(dict.fromkeys(line for line in lines[:-_LAST_LINES] if _FAILURE.search(line)))
        shown = [*failures[:_FAILURE_LINES], *lines[-_LAST_LINES:]]
        rest = [f"[{len(lines) - len(shown)} more lines in .output]"] if len(lines) > len(shown) else []
        return "\n".join([f"{verdict}: {self.command}", *shown, *rest])


def run(command: str | None = None, path: str = ".", timeout: float = 540) -> Result:
    """Run `command`, or the project's usual one, in `path`."""
    command = command or _usual_command(Path(path))
    # A file, not a pipe: a server that the tests leave running would hold a pipe open.
    with tempfile.TemporaryFile() as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        process = subprocess.Popen(command, shell=True, cwd=path, start_new_session=True, **streams)
        try:
            exit_code = process.wait(timeout)
        except subprocess.TimeoutExpired:
            exit_code = None
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        log.seek(0)
        return Result(command, exit_code, _COLOUR.sub("", log.read().decode(errors="replace")))


def _usual_command(folder):
    makefile = folder / "Makefile"
    if makefile.is_file() and re.search(rb"^test\s*:(?!=)", makefile.read_bytes(), re.MULTILINE):
        return "make test"
    for marker, command in _MARKERS.items():
        if (folder / marker).is_file():
            return command
    if any(any(folder.glob(sign)) for sign in ("pyproject.toml", "*.py", "test*/**/*.py")):
        python = ".venv/bin/python" if (folder / ".venv/bin/python").exists() else "python3"
        return f"{python} -m pytest -q --tb=short"
    raise ValueError(f"No tests were recognised in {folder.resolve()}. Pass the command that runs them.")
