import sys
from pathlib import Path
from typing import Any

import click

from harness.cli import edits as view
from harness.cli.lines import as_text
from harness.cli.options import Place, located, with_model, with_trust
from harness.cli.output import note, print_json, say, warn
from harness.cli.values import Count, Dollars, Duration, spending
from harness.cli.working import Session, request_for


@click.command()
@click.argument("reference", metavar="[RUN]", required=False)
@click.option(
    "--from",
    "log",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path),
    metavar="LOG",
    help="Learn from a log of Claude Code, Codex or Prime Agent, or from an ATIF document.",
)
@click.option("--since", type=Duration(), help="Learn from what recurs in the runs of this time, such as 7d.")
@click.option("--instructions", default="", metavar="TEXT", help="What to look at, or what the lesson is.")
@click.option("--max-cost", type=Dollars(), help="Limit for the refiner.")
@click.option("--max-tokens", type=Count(), help="Likewise, input and output together.")
@click.option("--max-turns", type=Count(), help="Likewise, model replies [40].")
@click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
@click.option("--no-daemon", is_flag=True, help="Host the refiner in this process.")
@with_model
@with_trust
@located
def command(
    place: Place,
    reference: str | None,
    log: Path | None,
    since: float | None,
    instructions: str,
    **flags: Any,
) -> None:
    """Learn from a run (the last, if none is named): up to three edits, each a commit to review.

    The model is --model, else `roles.refine`, else the run's own (with --from, the harness's).

    \b
    Example:
      harness refine last --instructions "Why did the first read fail?"
    """
    import msgspec

    from harness.cli.progress import Progress
    from harness.improve.edits.states import all_edits
    from harness.runtime.request import EXIT_CODES

    if log and reference is not None:
        raise click.UsageError("Name a run or give --from, not both.")
    if since and (log or reference is not None):
        raise click.UsageError("--since chooses the runs itself. Give it without a run or --from.")
    repository, run = (
        (place.repository(), None) if log or since else place.run("last" if reference is None else reference)
    )
    more = {}
    with Session(repository, flags, run) as session:
        request = request_for(repository, place.workspace, **flags)
        if log:
            started = session.call(
                "start_refine_from", request=request, log=str(log), instructions=instructions
            )
            refiner, more = started["refiner"], {"source": started["source"]}
            _describe(started["source"], session.quiet)
        elif since:
            refiner = session.call(
                "start_refine_since", request=request, seconds=since, instructions=instructions
            )
        else:
            refiner = session.call("start_refine", request=request, run=run, instructions=instructions)
        result = session.follow(refiner, Progress(refiner, quiet=session.quiet))
    if session.as_json:
        print_json(msgspec.to_builtins(result) | more)
    else:
        made = {edit.id for edit in result.edits}
        edits = [edit for edit in all_edits(repository) if edit.id in made]
        if result.answer:
            say(as_text(result.answer) + "\n")
        for edit in edits:
            view.show(repository, edit, "none")
        view.advise(edits)
        if not edits:
            note("No edit was made.")
    if result.status != "done":
        note(f"{result.status}: {result.reason or ''}", "red")
    if not session.quiet:
        note(f"{result.run}: {spending(result.usage)}", dim=True)
    sys.exit(EXIT_CODES[result.status])


def _describe(source: dict[str, Any], quiet: bool) -> None:
    from harness.text import count, one_line

    if not quiet:
        note(f"Read {count(source['events'], 'event')} as {source['id']}.", dim=True)
    if skipped := source["skipped"]:
        kinds = one_line(", ".join(f"{kind} ({number})" for kind, number in skipped.items()), 400)
        warn(f"Skipped {count(sum(skipped.values()), 'line')}, damaged or of an unknown type: {kinds}.")
