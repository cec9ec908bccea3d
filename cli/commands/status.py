import click

from harness.cli.options import Place, located
from harness.cli.output import print_json, say


@click.command()
@located
def command(place: Place, as_json: bool) -> None:
    """Show the daemon: the process that hosts your runs.

    \b
    Example:
      harness status --json
    """
    from harness.service.daemon.reach import revive
    from harness.text import count

    daemon = revive()
    if as_json:
        print_json({"daemon": daemon})
    elif daemon:
        hosting = count(len(daemon["runs"]), "run")
        say(f"The daemon is process {daemon['pid']}, version {daemon['version']}, and hosts {hosting}.")
        say(f"Its log is {daemon['log']}.", dim=True)
    else:
        say("No daemon is running. One starts when a command needs it.")
