import sys

import click

from harness.cli.options import Place, located
from harness.cli.output import note


@click.command()
@click.argument("run", default="last")
@click.option("--events", is_flag=True, help="Print every event as a line of JSON.")
@located
def command(place: Place, as_json: bool, run: str, events: bool) -> None:
    """Follow a run from its start to its end, and exit with its code. Ctrl-C only detaches.

    \b
    Example:
      harness attach last
    """
    from harness.cli.progress import Progress
    from harness.cli.working import report
    from harness.runtime.request import EXIT_CODES
    from harness.service.watching import watch
    from harness.trajectory.store import Store

    repository, run = place.run(run)
    progress = Progress(run, as_events=events)
    try:
        result = watch(Store(repository.runs), run, progress.show)
    except KeyboardInterrupt:
        note(f"\nDetached. The run goes on; `harness stop {run}` ends it.", dim=True)
        return
    report(result, progress, as_json=as_json, as_events=events)
    sys.exit(EXIT_CODES[result.status])
