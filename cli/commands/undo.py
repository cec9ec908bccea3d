from pathlib import Path

import click

from harness.cli.options import Place, located
from harness.cli.output import print_json, say


@click.command()
@click.argument("run", default="last")
@click.option("--to", type=int, metavar="SEQ", help="Go back to this event, as `harness show` numbers them.")
@click.option("--dry-run", is_flag=True, help="List what would change, and change nothing.")
@click.option("--force", is_flag=True, help="Put back the files that clash too.")
@located
def command(place: Place, as_json: bool, run: str, to: int | None, dry_run: bool, force: bool) -> None:
    """Put back what the agent changed in the workspace since your last message.

    A file that you have changed since is kept, with exit code 1. A second undo takes back the first.

    \b
    Example:
      harness undo --dry-run
      harness undo last --to 12
    """
    from harness.cli.undoing import lines_of
    from harness.errors import UsageError
    from harness.runtime.marker import require_person
    from harness.service.undo import Asked, undo
    from harness.trajectory.store import Store

    require_person("undo a run")
    repository, found = place.run(run)
    there = Path(Store(repository.runs).start(found).workspace)
    if run == "last" and not (there.is_relative_to(place.workspace) or place.workspace.is_relative_to(there)):
        raise UsageError(f"No run has worked here. The last one worked in {there}: `harness undo {found}`.")
    undone = undo(repository, found, Asked(to, dry_run, force))
    if as_json:
        print_json(undone)
    else:
        for text, color in lines_of(undone, "harness undo" if run == "last" else f"harness undo {found}"):
            say(text, color)
    if undone.clashes:
        raise SystemExit(1)
