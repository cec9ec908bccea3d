"""The command that moves a lesson to a wider layer."""

import click

from harness.base.layer import Layer
from harness.cli import edits as view
from harness.cli.options import Place, located
from harness.cli.output import print_json


@click.command()
@click.argument("entry")
@click.option("--to", type=click.Choice(["project", "team"]), required=True, help="The layer to move it to.")
@located
def promote_command(place: Place, as_json: bool, entry: str, to: Layer) -> None:
    """Move an entry to a wider layer, with its evidence, as an edit for that layer's review.

    ENTRY is a name or kind/name. It leaves its own layer once that edit is adopted.

    \b
    Example:
      harness promote memory/orders-export --to team
    """
    from harness.base.marker import require_person
    from harness.edits.moving import promote
    from harness.entries.project import Project
    from harness.entries.repository import layer_named

    require_person("promote an entry")
    repository = place.repository()
    edit = promote(repository, entry, to, Project.at(place.workspace))
    if as_json:
        return print_json(view.as_row(edit))
    view.show(layer_named(repository, to), edit, "brief")
    view.advise([edit])
