import click

from harness.cli import edits as view
from harness.cli.options import Place, located
from harness.cli.output import note, print_json, say


@click.command()
@click.argument("references", metavar="ID...", nargs=-1, required=True)
@click.option("--reason", default="", metavar="TEXT", help="Why. The refiner is shown this.")
@located
def command(place: Place, as_json: bool, references: tuple[str, ...], reason: str) -> None:
    """Turn edits down, with any that build on them. Live runs stop using them at their next turn.

    \b
    Example:
      harness reject e-7f3a --reason "That outage is over."
    """
    from harness.improve.edits.decisions import reject
    from harness.improve.edits.edit import Edit
    from harness.improve.edits.states import all_edits, find_edit
    from harness.runtime.marker import require_person

    require_person("reject an edit")
    repository = place.repository()
    known = all_edits(repository)
    rejected: dict[str, Edit] = {}
    for edit in [find_edit(known, reference) for reference in references]:
        if edit.id in rejected:
            continue
        for each in reject(repository, edit, reason, workspace=place.workspace):
            rejected[each.id] = each
            if not as_json:
                say(f"{each.id} is rejected: {each.header.entry}")
    if as_json:
        print_json([view.as_row(edit) for edit in rejected.values()])
    elif not reason.strip():
        note("With --reason, the refiner also learns why.", dim=True)
