"""The commands that show past runs, and undo what they changed."""

import itertools
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from harness.base.errors import UsageError
from harness.base.marker import require_person
from harness.base.text import one_line
from harness.cli.lines import lines_of, undo_lines
from harness.cli.options import Place, located
from harness.cli.output import note, print_json, say, table
from harness.cli.values import Duration, ago, joules, money, spending
from harness.trajectory.event import moment
from harness.trajectory.outputs import made_whole
from harness.trajectory.store import Store, Summary

if TYPE_CHECKING:
    from harness.trajectory.usage import Grouping, Row

_FORMATS = ("atif", "diff", "html", "ipynb", "md")


@click.command()
@click.option("--all", "everything", is_flag=True, help="Include attempts at cases, and have no limit.")
@click.option("--limit", type=click.IntRange(min=1), default=20, show_default=True, help="Root runs to list.")
@located
def runs_command(place: Place, as_json: bool, everything: bool, limit: int) -> None:
    """List runs, the latest first. With --json or --all, subagents are listed too.

    \b
    Example:
      harness runs --limit 5
    """
    store = Store(place.repository().runs)
    roots = (start for start in store.starts() if not start.parent and (everything or not start.kind.attempt))
    starts = list(itertools.islice(roots, None if everything else limit))
    if as_json or everything:
        starts = [start for root in starts for start in store.family_starts(root)]
    summaries = [store.summary(start) for start in starts]
    if as_json:
        print_json(summaries)
    elif summaries:
        list_runs(summaries)
    else:
        note('No runs yet. Start one with `harness run "TASK"`.')


@click.command()
@click.argument("run", default="last")
@click.option("--prompt", is_flag=True, help="Print the system prompt too.")
@click.option("--format", "form", type=click.Choice(_FORMATS), help="Export it, redacted.")
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write the export to this file."
)
@located
def show_command(
    place: Place, as_json: bool, run: str, prompt: bool, form: str | None, output: Path | None
) -> None:
    """Print a run's trajectory, with the number of each event.

    \b
    Example:
      harness show last
      harness show last --format diff
      harness show last --format ipynb -o run.ipynb
    """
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
    from harness.service.past import redactor_of_run

    repository, run = place.run(run)
    store = Store(repository.runs)
    if form == "diff":
        from harness.service.undo import diff

        text = diff(repository, run)
    elif form == "html":
        from harness.cli.web.document import render_logs

        text = render_logs(repository, run, redactor_of_run(repository, run))
    else:
        from harness.features.formats.writers import render

        text = render(form, store, run, redactor_of_run(repository, run))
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


@click.command()
@click.argument("run", required=False)
@click.option("--by", type=click.Choice(["run", "child", "model", "day"]), help="How to group the calls.")
@click.option("--since", type=Duration(), help="Only calls in the last 24h, 7d and so on.")
@located
def usage_command(
    place: Place, as_json: bool, run: str | None, by: "Grouping | None", since: float | None
) -> None:
    """Show tokens, cost and latency: of one run by child, or of all by run.

    \b
    Example:
      harness usage --by model --since 7d
    """
    from harness.trajectory.usage import usage_by

    repository, run = place.run(run) if run else (place.repository(), None)
    store, by = Store(repository.runs), by or ("child" if run else "run")
    runs = store.family(run) if run else store.ids()
    rows, total = usage_by(store, runs, by, time.time() - since if since else 0.0)
    if as_json:
        print_json({"by": by, "rows": rows, "total": total})
        return
    energy = any(row.joules is not None for row in rows)
    header = (by.upper(), "CALLS", "INPUT", "CACHED", "OUTPUT", "COST", "MEDIAN", *["ENERGY"] * energy, "")
    table(header, [_usage_cells(row, energy) for row in (*rows, total)])


def _usage_cells(row: "Row", energy: bool) -> tuple[str, ...]:
    counts = (f"{number:,}" for number in (row.calls, row.input_tokens, row.cached_tokens, row.output_tokens))
    spent = money(row.cost_usd), f"{row.median_seconds:.2f}s", *[joules(row.joules)] * energy
    return (row.key, *counts, *spent, one_line(row.label, 40))


@click.command()
@click.argument("run", default="last")
@click.option("--to", type=int, metavar="SEQ", help="Go back to this event, as `harness show` numbers them.")
@click.option("--dry-run", is_flag=True, help="List what would change, and change nothing.")
@click.option("--force", is_flag=True, help="Put back the files that clash too.")
@located
def undo_command(place: Place, as_json: bool, run: str, to: int | None, dry_run: bool, force: bool) -> None:
    """Put back what the agent changed in the workspace since your last message.

    A file that you have changed since is kept, with exit code 1. A second undo takes back the first.

    \b
    Example:
      harness undo --dry-run
      harness undo last --to 12
    """
    from harness.service.operations import Undo
    from harness.service.undo import undo

    require_person("undo a run")
    repository, found = place.run(run)
    there = Path(Store(repository.runs).start(found).workspace)
    if run == "last" and not (there.is_relative_to(place.workspace) or place.workspace.is_relative_to(there)):
        raise UsageError(f"No run has worked here. The last one worked in {there}: `harness undo {found}`.")
    undone = undo(repository, Undo(found, to, dry_run, force))
    if as_json:
        print_json(undone)
    else:
        for line in undo_lines(undone, "harness undo" if run == "last" else f"harness undo {found}"):
            say(line.text, line.color)
    if undone.clashes:
        raise SystemExit(1)


@click.command()
@click.argument("run")
@click.argument("rating", type=click.Choice(["good", "bad"], case_sensitive=False))
@click.option("--note", default="", metavar="TEXT", help="Why. A refiner of this run is shown it.")
@located
def rate_command(place: Place, as_json: bool, run: str, rating: Literal["good", "bad"], note: str) -> None:
    """Mark a run good or bad. `harness why` counts it for each entry that the run saw.

    A later rating replaces an earlier one.

    \b
    Example:
      harness rate last bad --note "It summed the wrong column."
    """
    from harness.service.past import rate

    require_person("rate a run")
    repository, run = place.run(run)
    note = rate(repository, run, rating, note)
    if as_json:
        print_json({"run": run, "rating": rating, "note": note})
    else:
        say(f"{run} is rated {rating}.")


def list_runs(summaries: Sequence[Summary]) -> None:
    rows = [
        (
            run.run,
            run.status,
            ago(moment(run.started)),
            f"{run.usage.tokens:,}",
            money(run.usage.cost_usd),
            ("└ " if run.parent else "")
            + one_line(f"{run.name}: {run.title}" if run.name else run.title, 60),
        )
        for run in summaries
    ]
    table(("RUN", "STATUS", "STARTED", "TOKENS", "COST", "TASK"), rows)
