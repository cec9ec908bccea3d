"""The commands that start or continue a run."""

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
from harness.cli.output import note, print_json, say, warn
from harness.cli.working import Session, reporting_failure, request_for, with_display, with_terms

_STDIN_SECONDS = 3


@click.command()
@click.option("-c", "--continue", "again", is_flag=True, help="Continue the last run in this folder.")
@click.option("-r", "--resume", "reference", metavar="RUN", help="Continue this run.")
@click.option("--agent", metavar="NAME", help="Talk with this agent of the harness.")
@click.option("--no-daemon", is_flag=True, help="Host the run in this process.")
@with_terms
@located
def chat_command(
    place: Place, as_json: bool, again: bool, reference: str | None, no_daemon: bool, **flags: Any
) -> None:
    """Talk with an agent. /help lists the commands and keys.

    In a pipe, each line is a message or a slash command, and is answered in turn.

    \b
    Example:
      harness -c
    """
    from harness.cli.chat.opening import converse

    if again and reference:
        raise click.UsageError("Give either --continue or --resume.")
    sys.exit(converse(place, "" if again else reference or None, as_json, not no_daemon, flags))


@click.command()
@click.argument("task")
@click.option("--context", multiple=True, metavar="PATH", help="A file, a folder or `-`, given as `context`.")
@click.option("--agent", metavar="NAME", help="Run as this agent of the harness.")
@click.option("--name", help="A name to find the run by.")
@with_terms
@with_display
@located
def run_command(place: Place, task: str, context: tuple[str, ...], **flags: Any) -> None:
    """Do one task and print the answer. Piped input becomes the variable `context`.

    Exits 0 when done, 1 when failed or blocked, 3 at a limit and 130 when stopped.
    With --json, a failure before the run began has `run: null` and a `reason`.

    \b
    Example:
      harness run "Make the tests pass" --until "pytest -q" --protect tests
    """
    from harness.service import operations as ops

    repository = place.repository()
    if task.lstrip().startswith("/"):
        from harness.entries.commands import expand_task

        task = expand_task(repository, place.workspace, task)
    with tempfile.TemporaryDirectory(prefix="harness-stdin-") as scratch:
        given = _context(context, place.workspace, Path(scratch, "stdin"))
        with Session(repository, flags) as session:
            request = request_for(repository, place.workspace, task=task, **given, **flags)
            with reporting_failure(session.as_json and not session.as_events):
                run = session.call(ops.Start(request))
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


@click.command()
@click.argument("run")
@click.argument("message", required=False)
@with_terms
@with_display
@located
def resume_command(place: Place, run: str, message: str | None, **flags: Any) -> None:
    """Continue a run with its conversation, variables and subagents.

    A run that had ended gets its limits afresh; an interrupted one keeps its count.

    \b
    Example:
      harness resume last "Now add a test for it"
    """
    from harness.service import operations as ops

    repository, run = place.run(run)
    with Session(repository, flags, run) as session:
        request = request_for(repository, place.workspace, task=message or None, **flags)
        with reporting_failure(session.as_json and not session.as_events, run):
            after = session.call(ops.Resume(run, request))
        session.see_through(run, after)


@click.command()
@click.argument("run")
@click.argument("message", required=False)
@click.option("--at", type=int, metavar="SEQ", help="The last event to keep. Only the history is copied.")
@click.option("--name", help="A name to find the new run by.")
@with_terms
@with_display
@located
def fork_command(
    place: Place, run: str, message: str | None, at: int | None, name: str | None, **flags: Any
) -> None:
    """Copy a run's conversation and variables into a new run.

    With a message the new run starts at once. Without one its id is printed, for `harness resume`.

    \b
    Example:
      harness fork last --at 12 "Try it without the cache"
    """
    from harness.runtime.request import result_in
    from harness.service import operations as ops

    repository, run = place.run(run)
    with Session(repository, flags, run) as session:
        new = session.call(ops.Fork(str(repository.folder), run, at=at, name=name))
        if message:
            request = request_for(repository, place.workspace, task=message, **flags)
            session.see_through(new, after=session.call(ops.Resume(new, request)))
        if session.as_json:
            print_json(result_in(session.store, new))
        else:
            say(new)
            note(f'Go on with `harness resume {new} "MESSAGE"`.', dim=True)
