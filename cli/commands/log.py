import click

from harness.cli import edits as view
from harness.cli.options import Place, located
from harness.cli.output import note, print_json, table


@click.command()
@click.option(
    "--state",
    "states",
    type=click.Choice(["pending", "adopted", "amended", "reverted", "rejected"]),
    multiple=True,
    help="Only edits in this state.",
)
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="At most this many.")
@located
def command(place: Place, as_json: bool, states: tuple[str, ...], limit: int | None) -> None:
    """List edits and what became of them, newest first.

    \b
    Example:
      harness log --state rejected
    """
    from harness.improve.edits.states import all_edits
    from harness.text import one_line

    found = all_edits(place.repository())[::-1]
    edits = [e for e in found if not states or set(states) & set(view.state_of(e).split(", "))][:limit]
    if as_json:
        print_json([view.as_row(edit) for edit in edits])
    elif edits:
        rows = [
            (
                e.id,
                view.state_of(e),
                e.header.time[:10],
                e.header.entry,
                one_line(e.verdict or e.header.summary, 64),
            )
            for e in edits
        ]
        table(("EDIT", "STATE", "DATE", "ENTRY", "SUMMARY"), rows)
    else:
        note("No edit is in that state." if found else "There are no edits yet. `harness refine` makes some.")
