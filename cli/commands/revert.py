import click

from harness.cli import edits as view
from harness.cli.options import Place, located
from harness.cli.output import print_json, say


@click.command()
@click.argument("reference", metavar="ID")
@click.option("--reason", default="", metavar="TEXT", help="Why. The refiner is shown this.")
@located
def command(place: Place, as_json: bool, reference: str, reason: str) -> None:
    """Undo an adopted edit with a new commit, even inside a squash. A conflict changes nothing.

    \b
    Example:
      harness revert e-7f3a --reason "Exports use commas again."
    """
    from harness.improve.edits.reverting import revert
    from harness.improve.edits.states import all_edits, find_edit
    from harness.runtime.marker import require_person

    require_person("revert an edit")
    repository = place.repository()
    edit = find_edit(all_edits(repository), reference)
    edit = revert(repository, edit, reason, sign=view.config_of(repository).sign, workspace=place.workspace)
    if as_json:
        print_json(view.as_row(edit))
    else:
        say(f"{edit.id} is reverted: {edit.header.entry}")
