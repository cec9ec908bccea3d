import click

from harness.cli.options import Place, located, with_trust
from harness.cli.output import note, print_json


@click.command()
@click.argument("run")
@click.argument("text")
@click.option("--follow-up", is_flag=True, help="Have it read when the agent would otherwise finish.")
@click.option("--key", help="Of messages with the same key, only the first counts, so a script can retry.")
@with_trust
@located
def command(
    place: Place, as_json: bool, run: str, text: str, follow_up: bool, key: str | None, trust: bool
) -> None:
    """Send a message, which the run reads at its next turn. A run that has ended goes on.

    \b
    Example:
      harness send last "Leave the migrations alone"
    """
    from dataclasses import replace

    from harness.cli.working import Session, request_for

    repository, run = place.run(run)
    request = replace(request_for(repository, place.workspace, trust=trust), approvals=None)
    with Session(repository, {"as_json": as_json}, run) as session:
        mode = "follow_up" if follow_up else "steer"
        session.call("send", run=run, text=text, mode=mode, key=key and f"sent:{key}", request=request)
        if session.hosts:  # With no daemon, the run would end with this command.
            session.see_through(run)
        if as_json:
            print_json(session.store.summary(session.store.start(run)))
        else:
            note(f"Sent. Follow it with `harness attach {run}`.")
