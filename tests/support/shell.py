"""Running Git and the installed command, and waiting on conditions."""

import contextlib
import functools
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from click.testing import CliRunner

from harness import HarnessError
from harness.cli.main import cli
from tests.support import forking

HARNESS = str(Path(sys.executable).with_name("harness"))


def git(folder, *args):
    done = subprocess.run(["git", "-C", str(folder), *map(str, args)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def holding(text, *folders):
    """The files that hold `text`. A live process may remove one while they are read."""
    found = []
    for folder in folders:
        for path in (Path(top, name) for top, _, names in os.walk(folder) for name in names):
            with contextlib.suppress(FileNotFoundError):
                if os.access(path, os.R_OK) and path.is_file() and text.encode() in path.read_bytes():
                    found.append(path)
    return found


def write(folder, files):
    """Write `{relative path: text or bytes}` under `folder`."""
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def _in_repository(folder):
    if any((above / ".git").exists() for above in folder.parents) and not (folder / ".git").exists():
        return subprocess.run(["git", "-C", folder, "rev-parse"], capture_output=True).returncode == 0
    return (folder / ".git").exists()


def commit(folder, files, message="Change files"):
    """Write and commit `files`, making the repository if there is none. Returns the commit."""
    write(folder, files)
    if not _in_repository(Path(folder).resolve()):
        git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "--", *files)
    git(folder, "-c", "maintenance.auto=false", "commit", "-q", "-m", message)
    return git(folder, "rev-parse", "HEAD")


@functools.cache
def _built(*files):
    kept = tempfile.TemporaryDirectory()  # It goes when the tests end.
    commit(Path(kept.name, "top"), dict(files))
    return kept


def prebuilt(folder, files):
    """As `commit` in a new repository, but copied from one that is built once. It is for fixtures."""
    samples = shutil.ignore_patterns("*.sample")
    shutil.copytree(Path(_built(*files.items()).name, "top"), folder, ignore=samples, dirs_exist_ok=True)


class Record(dict):
    """A JSON object whose keys can also be read as attributes."""

    def __getattr__(self, key):
        if key not in self:
            raise AttributeError(key)
        return self[key]


def parsed(text):
    return json.loads(text, object_hook=Record)


class _Done(subprocess.CompletedProcess):
    @functools.cached_property
    def json(self):
        return parsed(self.stdout) if self.stdout else None


def _checked(done, expect):
    assert expect in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return _Done(done.args, done.returncode, done.stdout, done.stderr)


def harness(*args, cwd=None, expect=0, stdin=None, env=None):
    """Run the command and check its exit code. `.json` is what it printed, parsed."""
    command, environ = [HARNESS, *map(str, args)], {**os.environ, **(env or {})}
    if forking.suits(environ):
        return _checked(forking.run(command, cwd, environ, stdin), expect)
    feed = {"stdin": subprocess.DEVNULL} if stdin is None else {"input": stdin}
    return _checked(
        subprocess.run(command, cwd=cwd, env=environ, capture_output=True, text=True, **feed), expect
    )


def call(*args, expect=0, stdin=None):
    """As `harness`, but in this process, which is quicker. `.output` has both streams."""
    words, handler = list(map(str, args)), signal.getsignal(signal.SIGTERM)
    result = CliRunner().invoke(cli, words, input=stdin, prog_name="harness")
    if signal.getsignal(signal.SIGTERM) is not handler:
        signal.signal(signal.SIGTERM, handler)
    code, error = result.exit_code, ""
    if isinstance(result.exception, HarnessError):
        code, error = result.exception.exit_code, f"harness: {result.exception}\n"
    elif result.exception and not isinstance(result.exception, SystemExit):
        raise result.exception
    done = _checked(subprocess.CompletedProcess(words, code, result.stdout, result.stderr + error), expect)
    done.output = result.output + error
    return done


def wait_for(condition, seconds=60):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value
