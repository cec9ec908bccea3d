import click

from harness.cli import edits as view
from harness.cli.options import Place, located
from harness.cli.output import note, print_json


@click.command()
@click.argument("reference", metavar="[ID]", required=False)
@located
def command(place: Place, as_json: bool, reference: str | None) -> None:
    """Show the pending edits, or any one edit: its diff, its reasons and its evidence.

    It runs none of the harness's code.

    \b
    Example:
      harness review e-7f3a
    """
    from harness.improve.edits.states import all_edits, find_edit, pending_edits

    repository = place.repository()
    edits = pending_edits(repository) if reference is None else [find_edit(all_edits(repository), reference)]
    if as_json:
        rows = [view.in_full(repository, edit) for edit in edits]
        return print_json(rows if reference is None else rows[0])
    for edit in edits:
        view.show(repository, edit, "whole" if len(edits) == 1 else "brief")
    view.advise(edits)
    if not edits:
        note("No edit is pending. `harness log` lists the past ones.")
