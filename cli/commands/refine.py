import sys
from typing import Any

import click

from harness.cli import edits as view
from harness.cli.lines import as_text
from harness.cli.options import Place, located, with_model, with_trust
from harness.cli.output import note, print_json, say
from harness.cli.values import Count, Dollars, spending
from harness.cli.working import Session, request_for


@click.command()
@click.argument("reference", metavar="[RUN]", default="last")
@click.option("--instructions", default="", metavar="TEXT", help="What to look at, or what the lesson is.")
@click.option("--max-cost", type=Dollars(), help="Limit for the refiner.")
@click.option("--max-tokens", type=Count(), help="Likewise, input and output together.")
@click.option("--max-turns", type=Count(), help="Likewise, model replies [40].")
@click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
@click.option("--no-daemon", is_flag=True, help="Host the refiner in this process.")
@with_model
@with_trust
@located
def command(place: Place, reference: str, instructions: str, **flags: Any) -> None:
    """Learn from a run (the last, if none is named): up to three edits, each a commit to review.

    The model is `roles.refine`, else --model, else the run's own.

    \b
    Example:
      harness refine last --instructions "Why did the first read fail?"
    """
    from harness.cli.progress import Progress
    from harness.improve.edits.states import all_edits
    from harness.runtime.request import EXIT_CODES

    repository, run = place.run(reference)
    with Session(repository, flags, run) as session:
        request = request_for(repository, place.workspace, **flags)
        refiner = session.call("start_refine", request=request, run=run, instructions=instructions)
        result = session.follow(refiner, Progress(refiner, quiet=session.quiet))
    if session.as_json:
        print_json(result)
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
