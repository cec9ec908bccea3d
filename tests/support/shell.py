"""Running Git and the installed command, and waiting on conditions."""

import contextlib
import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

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


def harness(*args, cwd=None, expect=0, stdin=None, env=None):
    """Run the command and check its exit code. With `--json`, the result has `.json`."""
    command, environ = [HARNESS, *map(str, args)], {**os.environ, **(env or {})}
    if forking.suits(environ):
        done = forking.run(command, cwd, environ, stdin)
    else:
        feed = {"stdin": subprocess.DEVNULL} if stdin is None else {"input": stdin}
        done = subprocess.run(command, cwd=cwd, env=environ, capture_output=True, text=True, **feed)
    assert expect is None or done.returncode == expect, (
        f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    )
    if "--json" in args and done.stdout:
        done.json = json.loads(done.stdout)
    return done


def wait_for(condition, seconds=60):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value
