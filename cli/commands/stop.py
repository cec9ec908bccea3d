import contextlib

import click

from harness.cli.options import Place, located
from harness.cli.output import note, print_json


@click.command()
@click.argument("run")
@located
def command(place: Place, as_json: bool, run: str) -> None:
    """End a run and all its subagents.

    \b
    Example:
      harness stop last
    """
    from harness.cli.working import request_for
    from harness.service.connect import connect
    from harness.trajectory.store import Store

    repository, run = place.run(run)
    store = Store(repository.runs)
    with contextlib.closing(connect(note, daemon=False, having=(store, run))) as client:
        # Stopping runs none of the harness's code, so it needs no trust.
        client.call("stop", run=run, request=request_for(repository, place.workspace, trust=True))
    summary = store.summary(store.start(run))
    if as_json:
        print_json(summary)
    else:
        note(
            f"Stopped {run}."
            if summary.status == "stopped"
            else f"{run} had already ended as {summary.status}."
        )
