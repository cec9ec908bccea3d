from typing import Literal

import click

from harness.cli.options import Place, located
from harness.cli.output import print_json, say


@click.command()
@click.argument("run")
@click.argument("rating", type=click.Choice(["good", "bad"], case_sensitive=False))
@click.option("--note", default="", metavar="TEXT", help="Why. A refiner of this run is shown it.")
@located
def command(place: Place, as_json: bool, run: str, rating: Literal["good", "bad"], note: str) -> None:
    """Mark a run good or bad. `harness why` counts it for each entry that the run saw.

    A later rating replaces an earlier one.

    \b
    Example:
      harness rate last bad --note "It summed the wrong column."
    """
    from harness.runtime.marker import require_person
    from harness.service.rating import rate
    from harness.trajectory.store import Store

    require_person("rate a run")
    repository, run = place.run(run)
    rate(Store(repository.runs), run, rating, note)
    if as_json:
        print_json({"run": run, "rating": rating, "note": note})
    else:
        say(f"{run} is rated {rating}.")
