import os
import select
import shutil
import stat
import sys
import tempfile
from pathlib import Path
from typing import Any

import click

from harness.cli.options import Place, located
from harness.cli.output import warn
from harness.cli.unstarted import reporting_failure
from harness.cli.working import Session, request_for, with_display, with_terms

_STDIN_SECONDS = 3


@click.command()
@click.argument("task")
@click.option("--context", multiple=True, metavar="PATH", help="A file, a folder or `-`, given as `context`.")
@click.option("--agent", metavar="NAME", help="Run as this agent of the harness.")
@click.option("--name", help="A name to find the run by.")
@with_terms
@with_display
@located
def command(place: Place, task: str, context: tuple[str, ...], **flags: Any) -> None:
    """Do one task and print the answer. Piped input becomes the variable `context`.

    Exits 0 when done, 1 when failed or blocked, 3 at a limit and 130 when stopped.
    With --json, a failure before the run began has `run: null` and a `reason`.

    \b
    Example:
      harness run "Make the tests pass" --until "pytest -q" --protect tests
    """
    repository = place.repository()
    if task.lstrip().startswith("/"):
        from harness.sharing.commands import expand_task

        task = expand_task(repository, place.workspace, task)
    with tempfile.TemporaryDirectory(prefix="harness-stdin-") as scratch:
        given = _context(context, place.workspace, Path(scratch, "stdin"))
        with Session(repository, flags) as session:
            request = request_for(repository, place.workspace, task=task, **given, **flags)
            with reporting_failure(session.as_json and not session.as_events):
                run = session.call("start", request=request)
            session.see_through(run)


def _context(paths: tuple[str, ...], workspace: Path, copy: Path) -> dict[str, Any]:
    """A path is taken from the current folder, else from the workspace. A pipe can be read only once."""
    found = [Path(path) if Path(path).exists() else workspace / path for path in paths if path != "-"]
    if missing := [path for path in found if not path.exists()]:
        raise click.UsageError(f"--context names {missing[0]}, which does not exist.")
    pipes = [path for path in found if not (path.is_file() or path.is_dir())]
    if ("-" in paths or pipes) and len(paths) > 1:
        raise click.UsageError("A pipe must be the only --context. Save it to a file to give several.")
    if found and not pipes:
        return {"context": tuple(str(path.absolute()) for path in found)}
    if not paths and not _piped():
        return {}
    with copy.open("wb") as file, open(pipes[0] if pipes else os.dup(0), "rb") as source:  # noqa: PTH123
        shutil.copyfileobj(source, file)
    return {"context_copy": str(copy)} if paths or copy.stat().st_size else {}


def _piped() -> bool:
    """Some callers leave us a pipe that they never write to or close."""
    if sys.stdin is None or stat.S_ISCHR(os.fstat(0).st_mode):
        return False
    if select.select([0], [], [], _STDIN_SECONDS)[0]:
        return True
    warn(f"nothing came on stdin in {_STDIN_SECONDS} seconds, so it is ignored. To wait, use `--context -`.")
    return False
