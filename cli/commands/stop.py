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
    from harness.cli.steering import Steering
    from harness.trajectory.store import Store

    repository, run = place.run(run)
    store = Store(repository.runs)
    Steering(repository, place.workspace, notice=note).stop(run)
    summary = store.summary(store.start(run))
    if as_json:
        print_json(summary)
    else:
        note(
            f"Stopped {run}."
            if summary.status == "stopped"
            else f"{run} had already ended as {summary.status}."
        )
