from typing import Any

import click

from harness.cli.options import Place, located
from harness.cli.output import note, print_json, say
from harness.cli.working import Session, request_for, with_display, with_terms


@click.command()
@click.argument("run")
@click.argument("message", required=False)
@click.option("--at", type=int, metavar="SEQ", help="The last event to keep. Only the history is copied.")
@click.option("--name", help="A name to find the new run by.")
@with_terms
@with_display
@located
def command(
    place: Place, run: str, message: str | None, at: int | None, name: str | None, **flags: Any
) -> None:
    """Copy a run's conversation and variables into a new run.

    With a message the new run starts at once. Without one its id is printed, for `harness resume`.

    \b
    Example:
      harness fork last --at 12 "Try it without the cache"
    """
    from harness.runtime.request import result_in

    repository, run = place.run(run)
    with Session(repository, flags, run) as session:
        new = session.call("fork", harness=str(repository.folder), run=run, at=at, name=name)
        if message:
            request = request_for(repository, place.workspace, task=message, **flags)
            session.see_through(new, after=session.call("resume", run=new, request=request))
        if session.as_json:
            print_json(result_in(session.store, new))
        else:
            say(new)
            note(f'Go on with `harness resume {new} "MESSAGE"`.', dim=True)
