from pathlib import Path

import click

from harness.cli.options import Place, located
from harness.cli.output import note, print_json, say
from harness.cli.sharing import show_report


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--to", "target", required=True, type=click.Choice(["claude", "agents-md", "cursor"]), help="The tool."
)
@click.option("--check", is_flag=True, help="Write nothing, and exit 1 if the copy is stale.")
@located
def command(place: Place, as_json: bool, folder: Path, target: str, check: bool) -> None:
    """Write the harness for another tool into the project at DIR.

    Secrets are redacted. A file that no export wrote is never replaced, and AGENTS.md keeps its own text.

    \b
    Example:
      harness export --to claude . --check
    """
    from harness.sharing.exporting import export

    report = export(place.repository(), target, place.workspace / folder.expanduser(), check=check)
    stale = [item.origin for item in report.items if item.outcome != "left out"]
    if as_json:
        print_json({"stale": stale if check else [], "items": report.items, "warnings": report.warnings})
    elif check:
        say("\n".join(f"stale  {path}" for path in stale) or "The copy is up to date.")
    else:
        show_report(report, False, "The copy is up to date.")
    if check and stale:
        note(f"Run `harness export --to {target} {folder}`.")
        raise SystemExit(1)
