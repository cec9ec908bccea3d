"""Runs the command in a process of its own, forked from one that has already imported the runner.

Imports are most of what a short command costs. A test that is about starting uses `HARNESS` itself.
"""

import functools
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing import forkserver
from pathlib import Path
from unittest import mock

import harness

_PACKAGES = ("base", "git", "entries", "trajectory", "kernel", "workspace", "runtime", "edits", "proof")
_LIBRARIES = ("click", "rich.console", "aiohttp")
_READ_AT_START = ("PYTHON", "LC_", "LANG", "TZ")
_context = multiprocessing.get_context("forkserver")


def _start_up_settings(environ):
    return {name: value for name, value in environ.items() if name.startswith(_READ_AT_START)}


_USUAL = _start_up_settings(os.environ)


def suits(environ):
    """False if a new Python would set itself up differently with these variables."""
    return _start_up_settings(environ) == _USUAL == _start_up_settings(os.environ)


@functools.cache
def _start_server():
    top = Path(harness.__file__).parent
    files = (path.relative_to(top.parent) for name in _PACKAGES for path in (top / name).rglob("*.py"))
    modules = sorted(".".join(path.with_suffix("").parts).removesuffix(".__init__") for path in files)
    _context.set_forkserver_preload([*modules, "harness.api", "harness.cli.main", *_LIBRARIES])
    with mock.patch.dict(os.environ, PYTHONSAFEPATH="1"):  # The current folder may hold a `harness`.
        forkserver.ensure_running()


def run(command, cwd, environ, stdin):
    """As `subprocess.run` with text and captured output. With no `stdin`, that is the null device."""
    _start_server()
    (reading, feed), (out, printing), (err, warning) = (_context.Pipe(duplex=False) for _ in range(3))
    ends = (None if stdin is None else reading, printing, warning)
    child = _context.Process(target=_become, args=(command, cwd, environ, ends))
    child.start()
    for end in (reading, printing, warning):
        end.close()
    with ThreadPoolExecutor() as threads:
        try:
            threads.submit(_write, feed, stdin or "")
            printed = [threads.submit(_read, end) for end in (out, err)]
            child.join()
        finally:
            child.kill()
    return subprocess.CompletedProcess(command, child.exitcode, *(text.result() for text in printed))


def _read(end):
    with end, open(end.fileno(), closefd=False) as file:
        return file.read()


@contextmanager
def started(command):
    """Gives the standard output of a command that runs until it is terminated."""
    _start_server()
    out, printing = _context.Pipe(duplex=False)
    child = _context.Process(target=_become, args=(command, Path.cwd(), dict(os.environ), (None, printing)))
    child.start()
    printing.close()
    with out, open(out.fileno(), closefd=False) as file:
        try:
            yield file
        finally:
            child.terminate()
            child.join()


def _write(end, text):
    with suppress(BrokenPipeError), end, open(end.fileno(), "w", closefd=False) as file:
        file.write(text)


def _become(command, cwd, environ, ends):
    for number, end in enumerate(ends):
        with end or Path(os.devnull).open() as file:
            os.dup2(file.fileno(), number)
    sys.stdin = sys.__stdin__ = open(0, closefd=False)  # noqa: SIM115
    os.chdir(cwd or ".")
    os.environ.clear()
    os.environ.update(environ)
    sys.argv = command
    from harness.cli.main import main

    main()
