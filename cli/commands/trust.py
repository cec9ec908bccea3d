import sys

import click

from harness.cli.options import Place, located
from harness.cli.output import note, print_json, say


@click.command()
@click.option("--revoke", is_flag=True, help="Take back all trust in this harness.")
@located
def command(place: Place, as_json: bool, revoke: bool) -> None:
    """Allow a harness to run its code, start its servers and use its settings.

    It lists what that allows, and on a terminal it asks first. A change to those settings asks again.

    \b
    Example:
      harness trust -H ~/team-harness
    """
    from harness.repo import trust
    from harness.repo.compile import compile_tree
    from harness.repo.trees import snapshot
    from harness.runtime.marker import require_person

    require_person("trust a harness")
    repository = place.repository()
    powers: list[str] = []
    if revoke:
        trust.revoke(repository)
    else:
        compiled = compile_tree(repository, snapshot(repository))
        powers, new = trust.powers(compiled), trust.missing(repository, compiled)
        show = note if as_json else say
        show("This harness may:" if powers else "This harness asks for nothing that needs trust.")
        for power in powers:
            show(f"  - {power}" + (" (new)" if power in new and new != powers else ""))
        if new and sys.stdin.isatty():
            click.confirm("Trust it?", abort=True, err=True)
        trust.grant(repository, compiled)
    if as_json:
        print_json({"harness": repository.folder, "trusted": not revoke, "powers": powers})
    else:
        say(f"{repository.folder} is {'no longer ' if revoke else ''}trusted.")
