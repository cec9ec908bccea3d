from typing import Literal

import click

from harness.cli.options import Place, located
from harness.cli.output import note
from harness.cli.sharing import show_report


@click.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--to", metavar="REF", help="Follow this branch, tag or commit from now on.")
@click.option("--prefer", type=click.Choice(["ours", "theirs"]), help="Whose lines win in a conflict.")
@click.option("--dry-run", is_flag=True, help="Show and check the changes, but commit nothing.")
@located
def command(
    place: Place,
    as_json: bool,
    names: tuple[str, ...],
    to: str | None,
    prefer: Literal["ours", "theirs"] | None,
    dry_run: bool,
) -> None:
    """Merge upstream's changes to added entries with your own, in one commit.

    NAME is an entry or a source; with none, all are updated. After a conflict or a failed check, nothing has
    changed and the exit code is 1.

    \b
    Example:
      harness update csv-tools --dry-run
    """
    from harness.sharing.updating import update

    report = update(place.repository(), names, to=to, prefer=prefer, dry=dry_run)
    show_report(report, as_json)
    if conflicts := " ".join(f"{i.kind}/{i.name}" for i in report.items if i.outcome == "conflict"):
        again = f"harness update {conflicts}{f' --to {to}' if to else ''} --prefer ours"
        note(f"Commit those lines as you want them, then run `{again}`. `--prefer theirs` takes upstream's.")
        raise SystemExit(1)
