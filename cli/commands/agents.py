import contextlib
import sys

import click

from harness.cli import asking
from harness.cli.options import Place, located, with_trust
from harness.cli.output import note, print_json, table


@click.command()
@with_trust
@located
def command(place: Place, as_json: bool, trust: bool) -> None:
    """Watch every run and child, live. Open, message, stop or approve any of them.

    With --json, or in a pipe, it prints the tree once.

    \b
    Example:
      harness agents
    """
    from harness.cli.agents_view import rows
    from harness.cli.agents_view.board import Board
    from harness.trajectory.store import Store

    repository = place.repository()
    board = Board(Store(repository.runs))
    if as_json:
        print_json([rows.as_json(row) for row in rows.every_row(board.refresh())])
    elif asking.attended() and sys.stdout.isatty():
        from harness.cli.agents_view.app import AgentsView
        from harness.cli.steering import Steering

        with contextlib.closing(Steering(repository, place.workspace, trust)) as steering:
            AgentsView(board, steering).run()
    elif roots := board.refresh():
        table(rows.HEADER, [rows.as_cells(row) for row in rows.every_row(roots)])
    else:
        note('There are no runs yet. Start one with `harness run "TASK"`.')
