from pathlib import Path
from typing import Literal

import click

from harness.cli.options import Place, located
from harness.cli.output import note, print_json, say, warn


@click.command()
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--ci", type=click.Choice(["github", "gitlab"]), help="Add a job that gates changes, and CODEOWNERS."
)
@located
def command(place: Place, as_json: bool, folder: Path | None, ci: Literal["github", "gitlab"] | None) -> None:
    """Make a harness in DIR and commit the starter.

    With no DIR, an empty folder becomes the harness, and a project gets a `.harness` folder. No file is
    overwritten, and nothing else that you have staged is committed. --ci also works on an existing harness.

    \b
    Example:
      harness init ~/team-harness
    """
    from harness.repo.repository import CONFIG
    from harness.repo.starter import init, place_for

    target = place.workspace / folder.expanduser() if folder else place.harness or place_for(place.workspace)
    created = not (target / CONFIG).exists()
    repository = init(target)
    added = None
    if ci:
        from harness.sharing.ci import install

        added = install(repository, ci)
        for warning in added.warnings:
            warn(warning)
    if as_json:
        made = {"harness": repository.folder, "created": created, "commit": repository.head()}
        print_json({**made, "ci": added} if added else made)
        return
    for path in added.written if added else ():
        say(f"Committed {path}")
    if created:
        say(f"Made a harness in {repository.folder}")
        if not place.workspace.resolve().is_relative_to(
            repository.folder.parent if repository.prefix else repository.folder
        ):
            note(f"Make it your default with `harness use {repository.folder}`.", dim=True)
        note('Next: harness run "TASK"', dim=True)
    elif not (added and added.written):
        say(f"{repository.folder} is a harness already.")
