import click

from harness.cli.options import Place, located
from harness.cli.sharing import show_report


@click.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@located
def command(place: Place, as_json: bool, names: tuple[str, ...]) -> None:
    """Take out what `harness add` brought in, with its cases, in one commit.

    NAME is an entry, KIND/NAME, or a whole source.

    \b
    Example:
      harness remove csv-tools agent/reviewer
    """
    from harness.sharing.removing import remove

    show_report(remove(place.repository(), names), as_json)
