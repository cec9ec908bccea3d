import click

from harness.cli.options import Place, located
from harness.cli.output import note, print_json, table


@click.command()
@click.option("--all", "everywhere", is_flag=True, help="List those of every harness.")
@located
def command(place: Place, as_json: bool, everywhere: bool) -> None:
    """List the runs that are under way, with their subagents and what each waits for.

    \b
    Example:
      harness ps --all
    """
    from harness.cli.values import ago
    from harness.service.daemon.reach import revive
    from harness.service.underway import tree_of
    from harness.text import count, one_line
    from harness.trajectory.event import moment
    from harness.trajectory.store import open_trees

    folder = None if everywhere else place.repository().runs
    trees = [(folder in (None, store.folder), tree_of(store, root)) for store, root in open_trees()]
    shown = sorted((tree for here, tree in trees if here and tree), key=lambda tree: tree[0].started)
    runs = [run for tree in shown for run in tree]
    if as_json:
        print_json(runs)
    elif runs:
        rows = [
            (
                run.run,
                run.status,
                ago(moment(run.started)),
                "└ " * bool(run.parent) + one_line(f"{run.name}: {run.title}" if run.name else run.title, 40),
                one_line(run.reason or "", 120),
            )
            for run in runs
        ]
        table(("RUN", "STATUS", "STARTED", "TASK", "NOTE"), rows)
    else:
        note("Nothing is under way. `harness runs` lists past runs.")
    if (others := sum(bool(tree) for here, tree in trees if not here)) and not as_json:
        note(f"Other harnesses have {count(others, 'run')}: `harness ps --all`.", dim=True)
    if any(tree and tree[0].reason and tree[0].status not in ("running", "waiting") for _, tree in trees):
        revive()
