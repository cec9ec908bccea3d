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
# Jest, Vitest, Mocha and Node name a failed test on one line, and give its cause on those after it.
_HEADING = re.compile(r"^\s*(● (?!Console)|FAIL .* > |\d+\) .*|not ok \d|✖ )")
_NO_CAUSE = re.compile(r"^\s*(\d*\s*\||(at|❯) .*(node_modules|node:|<anonymous>\)?$)|duration_ms|---$|⎯)")
_PASSING = re.compile(r"^\s*([✓✔√]|PASS |ok \d|# Subtest|Test Suites:)")
_COUNT = re.compile(r"\d+ (passed|passing|pass$)|^\W*(tests|pass) \d+$|^Ran \d+ tests?|^ok\s+\D")
_NODE = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun run", "bun.lockb": "bun run"}
_PYTHON = {"uv.lock": "uv run", "poetry.lock": "poetry run", "pdm.lock": "pdm run"}
_MARKERS = {"Cargo.toml": "cargo test", "go.mod": "go test ./..."}
_FAILURE_LINES, _CAUSE_LINES, _LAST_LINES, _WIDTH = 60, 14, 6, 200


class Result:
    def __init__(self, command, exit_code, output):
        self.command, self.exit_code, self.output = command, exit_code, output
        self.passed = exit_code == 0

    def __bool__(self):
        return self.passed

    def __repr__(self):
        lines = [line[:_WIDTH] for line in self.output.splitlines() if line.strip()]
        counts = [line for line in lines if _COUNT.search(line)][-_LAST_LINES:]
        if self.passed:
            return "\n".join([f"passed: {self.command}", *(counts or lines[-2:])])
        verdict = "timed out" if self.exit_code is None else f"failed (exit {self.exit_code})"
        failures = list(_failures(lines[:-_LAST_LINES]))[:_FAILURE_LINES]
        earlier = [line for line in counts if line not in (*failures, *lines[-_LAST_LINES:])]
        shown = [*earlier, *failures, *lines[-_LAST_LINES:]]
        rest = [f"[{len(lines) - len(shown)} more lines in .output]"] if len(lines) > len(shown) else []
        return "\n".join([f"{verdict}: {self.command}", *shown, *rest])


def _failures(lines):
    seen, room = set(), 0
    for line in lines:
        if _HEADING.search(line) and line not in seen:
            room = _CAUSE_LINES
        elif _HEADING.search(line) or _PASSING.search(line) or _COUNT.search(line):
            room = 0
        if room and not _NO_CAUSE.search(line):
            room -= 1
            yield line
        elif _FAILURE.search(line) and line not in seen:
            yield line
        seen.add(line)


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
    if (folder / "package.json").is_file():
        return f"{_locked_by(folder, _NODE) or 'npm'} test"
    for marker, command in _MARKERS.items():
        if (folder / marker).is_file():
            return command
    if any(any(folder.glob(sign)) for sign in ("pyproject.toml", "*.py", "test*/**/*.py")):
        python = f"{tool} python" if (tool := _locked_by(folder, _PYTHON)) else "python3"
        python = ".venv/bin/python" if (folder / ".venv/bin/python").exists() else python
        return f"{python} -m pytest -q --tb=short"
    raise ValueError(f"No tests were recognised in {folder.resolve()}. Pass the command that runs them.")


def _locked_by(folder, tools):
    """A package of a workspace has its lock file above it."""
    for place in (folder.resolve(), *folder.resolve().parents):
        if found := [tool for lock, tool in tools.items() if (place / lock).is_file()]:
            return found[0]
        if (place / ".git").exists() or (place / "package-lock.json").is_file():
            break
    return None
