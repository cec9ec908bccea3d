import click

from harness.cli.options import Place, located
from harness.cli.output import note, print_json


@click.command()
@located
def command(place: Place, as_json: bool) -> None:
    """End the daemon. Its runs are interrupted, and stay so until you resume them.

    \b
    Example:
      harness shutdown
    """
    from harness.service.daemon.reach import shut_down

    ended = shut_down()
    if as_json:
        print_json(ended or {"pid": None, "interrupted": []})
        return
    note("The daemon has ended." if ended else "No daemon is running.")
    for run in ended["interrupted"] if ended else ():
        note(f"Interrupted {run}. Go on with `harness resume {run}`.")
