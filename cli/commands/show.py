import click

from harness.cli.options import Place, located
from harness.cli.output import print_json, say


@click.command()
@click.argument("run", default="last")
@click.option("--prompt", is_flag=True, help="Print the system prompt too.")
@located
def command(place: Place, as_json: bool, run: str, prompt: bool) -> None:
    """Print a run's trajectory, with the number of each event.

    \b
    Example:
      harness show last
    """
    from harness.cli.lines import lines_of
    from harness.cli.values import spending
    from harness.trajectory.store import Store

    repository, run = place.run(run)
    store = Store(repository.runs)
    if as_json:
        print_json(store.as_written(run))
        return
    start, events = store.start(run), list(store.events(run))
    summary = store.summary(start)
    say(f"{run}  {summary.status}  {start.model.name}  {start.workspace}", bold=True)
    say(f"{start.time}  {spending(summary.usage)}\n", dim=True)
    if prompt:
        say("\n\n".join(start.system_prompt) + "\n", dim=True)
    for event in events:
        for number, line in enumerate(lines_of(event, None)):
            say(f"{'' if number else event.seq:>4}  {line.text}", line.color, dim=line.dim)
