import click

from harness.cli.options import Place, located
from harness.cli.sharing import show_report


@click.command()
@click.argument("source", metavar="URL[@REF]")
@click.argument("more", metavar="", nargs=-1)
@click.option("--path", metavar="SUB", help="Look only in this folder of the repository.")
@click.option("--only", metavar="NAME...", multiple=True, help="Take only these entries, and their cases.")
@located
def command(
    place: Place, as_json: bool, source: str, more: tuple[str, ...], path: str | None, only: tuple[str, ...]
) -> None:
    """Take entries from another harness, or any Git repository of skills or agents.

    They arrive in one commit, pinned in harness.lock, with their cases. None of their code is run. If a name
    is taken, the newcomer becomes NAME-SOURCE.

    \b
    Example:
      harness add https://github.com/acme/harness@v2 --only csv-tools reviewer
    """
    from harness.sharing.adding import add

    if more and not only:
        raise click.UsageError(f"Give one URL. To take only {more[0]}, put --only before it.")
    names = [name for word in (*only, *more) for name in word.split(",") if name]
    show_report(add(place.repository(), source, place.workspace, path, names), as_json)
