from pathlib import Path

import click

from harness.cli.options import Place, located
from harness.cli.output import note, print_json, say


@click.command()
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(file_okay=False, path_type=Path))
@located
def command(place: Place, as_json: bool, folder: Path | None) -> None:
    """Make a harness in DIR and commit the starter.

    With no DIR, an empty folder becomes the harness, and a project gets a `.harness` folder. No file is
    overwritten, and nothing else that you have staged is committed.

    \b
    Example:
      harness init ~/team-harness
    """
    from harness.repo.repository import CONFIG
    from harness.repo.starter import init, place_for

    target = place.workspace / folder.expanduser() if folder else place.harness or place_for(place.workspace)
    created = not (target / CONFIG).exists()
    repository = init(target)
    if as_json:
        print_json({"harness": repository.folder, "created": created, "commit": repository.head()})
    elif created:
        say(f"Made a harness in {repository.folder}")
        if not place.workspace.resolve().is_relative_to(
            repository.folder.parent if repository.prefix else repository.folder
        ):
            note(f"Make it your default with `harness use {repository.folder}`.", dim=True)
        note('Next: harness run "TASK"', dim=True)
    else:
        say(f"{repository.folder} is a harness already.")
