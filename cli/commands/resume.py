from typing import Any

import click

from harness.cli.options import Place, located
from harness.cli.unstarted import reporting_failure
from harness.cli.working import Session, request_for, with_display, with_terms


@click.command()
@click.argument("run")
@click.argument("message", required=False)
@with_terms
@with_display
@located
def command(place: Place, run: str, message: str | None, **flags: Any) -> None:
    """Continue a run with its conversation, variables and subagents.

    A run that had ended gets its limits afresh; an interrupted one keeps its count.

    \b
    Example:
      harness resume last "Now add a test for it"
    """
    repository, run = place.run(run)
    with Session(repository, flags, run) as session:
        request = request_for(repository, place.workspace, task=message or None, **flags)
        with reporting_failure(session.as_json and not session.as_events, run):
            after = session.call("resume", run=run, request=request)
        session.see_through(run, after)
