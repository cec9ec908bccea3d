import sys

import click

from harness.cli import edits as view
from harness.cli.options import Place, located
from harness.cli.output import note, print_json, say


@click.command()
@located
def command(place: Place, as_json: bool) -> None:
    """Bring in the team's merged edits, and keep its closed requests as rejections.

    It fast-forwards the default branch if you are on it, and moves no other. Exits 1 if it could not.

    \b
    Example:
      harness sync
    """
    from harness.improve.team.syncing import sync

    synced = sync(place.repository())
    groups = {name: getattr(synced, name) for name in ("merged", "adopted", "reverted", "rejected")}
    if as_json:
        print_json(
            {**vars(synced), **{name: list(map(view.as_row, edits)) for name, edits in groups.items()}}
        )
    else:
        ours = {edit.id for edit in synced.merged}
        for name, edits in groups.items():
            for edit in (e for e in edits if name != "adopted" or e.id not in ours):
                verdict = f" ({edit.verdict})" if edit.verdict else ", amended" if edit.amended else ""
                say(f"{edit.id} is {name}: {edit.header.entry}{verdict}")
        for reopened in synced.reopened:
            say(f"{reopened} is no longer rejected: its request is open again.")
        if synced.moved:
            say(f"Fast-forwarded to {synced.remote}.")
        elif not (synced.blocked or synced.reopened or any(groups.values())):
            say(f"Fetched {synced.remote}. No edit here has changed.")
        for line in synced.notes:
            note(line, "yellow")
    sys.exit(1 if synced.blocked else 0)
