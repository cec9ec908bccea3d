import sys
from pathlib import Path

import click

from harness.cli.options import Place, located
from harness.cli.output import note, print_json, say
from harness.trajectory import formats

_FORMATS = sorted([*formats.FORMATS, "diff", "html"])


@click.command()
@click.argument("run", default="last")
@click.option("--prompt", is_flag=True, help="Print the system prompt too.")
@click.option("--format", "form", type=click.Choice(_FORMATS), help="Export it, redacted.")
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write the export to this file."
)
@located
def command(
    place: Place, as_json: bool, run: str, prompt: bool, form: str | None, output: Path | None
) -> None:
    """Print a run's trajectory, with the number of each event.

    \b
    Example:
      harness show last
      harness show last --format diff
      harness show last --format ipynb -o run.ipynb
    """
    from harness.cli.lines import lines_of
    from harness.cli.values import spending
    from harness.trajectory.outputs import made_whole
    from harness.trajectory.store import Store

    if output and not form:
        raise click.UsageError(f"-o needs --format, with one of: {', '.join(_FORMATS)}.")
    if form:
        _export(place, run, form, output, as_json)
        return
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
    for event in made_whole(events, store.folder / start.root):
        for number, line in enumerate(lines_of(event, None)):
            say(f"{'' if number else event.seq:>4}  {line.text}", line.color, dim=line.dim)


def _export(place: Place, run: str, form: str, output: Path | None, as_json: bool) -> None:
    from harness.errors import UsageError
    from harness.service.exporting import redactor_of_run
    from harness.trajectory.store import Store

    repository, run = place.run(run)
    store = Store(repository.runs)
    if form == "diff":
        from harness.service.undo import diff

        text = diff(repository, run)
    elif form == "html":
        from harness.cli.web.export import render_logs

        text = render_logs(store, run, redactor_of_run(repository, run))
    else:
        text = formats.render(form, store, run, redactor_of_run(repository, run))
    if output is None:
        if as_json and not text.startswith("{"):
            print_json({"run": run, "format": form, "text": text})
        elif form == "diff" and sys.stdout.isatty():  # A file's content must not steer the terminal.
            say(text.removesuffix("\n"))
        else:
            click.echo(text.encode(), nl=False)
        return
    try:
        output.write_bytes(text.encode())
    except OSError as error:
        raise UsageError(f"Cannot write {output}: {error.strerror}. Choose another place.") from error
    if as_json:
        print_json({"run": run, "format": form, "path": str(output)})
    else:
        note(f"Wrote {output}.")
