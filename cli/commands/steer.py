"""The commands that watch and steer runs under way."""

import contextlib
import sys
from typing import TYPE_CHECKING

import click

from harness.cli import asking
from harness.cli.options import Place, located, with_trust
from harness.cli.output import note, print_json, say, table

if TYPE_CHECKING:
    from harness.trajectory.store import Pending


@click.command()
@with_trust
@located
def agents_command(place: Place, as_json: bool, trust: bool) -> None:
    """Watch every run and child, live. Open, message, stop or approve any of them.

    With --json, or in a pipe, it prints the agents once.

    \b
    Example:
      harness agents
    """
    from harness.cli.agents_view import board as rows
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


@click.command()
@click.option("--all", "everywhere", is_flag=True, help="List those of every harness.")
@located
def ps_command(place: Place, as_json: bool, everywhere: bool) -> None:
    """List the runs that are under way, with their subagents and what each waits for.

    \b
    Example:
      harness ps --all
    """
    from harness.base.text import count, one_line
    from harness.cli.values import ago
    from harness.service.client import revive
    from harness.service.watching import family_of
    from harness.trajectory.event import moment
    from harness.trajectory.store import open_families

    folder = None if everywhere else place.repository().runs
    found = [(folder in (None, store.folder), family_of(store, root)) for store, root in open_families()]
    families = [(here, family) for here, family in found if family]
    shown = sorted((family for here, family in families if here), key=lambda family: family[0].started)
    runs = [run for family in shown for run in family]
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
    if (others := len(families) - len(shown)) and not as_json:
        note(f"Other harnesses have {count(others, 'run')}: `harness ps --all`.", dim=True)
    if any(root.reason and root.status not in ("running", "waiting") for _, (root, *_) in families):
        revive()


@click.command()
@click.argument("run", default="last")
@click.option("--events", is_flag=True, help="Print every event as a line of JSON.")
@located
def attach_command(place: Place, as_json: bool, run: str, events: bool) -> None:
    """Follow a run from its start to its end, and exit with its code. Ctrl-C only detaches.

    \b
    Example:
      harness attach last
    """
    from harness.cli.working import Progress, report
    from harness.runtime.request import EXIT_CODES
    from harness.service.watching import watch
    from harness.trajectory.store import Store

    repository, run = place.run(run)
    progress = Progress(run, as_events=events)
    try:
        result = watch(Store(repository.runs), run, progress.show)
    except KeyboardInterrupt:
        note(f"\nDetached. The run goes on; `harness stop {run}` ends it.", dim=True)
        return
    report(result, progress, as_json=as_json, as_events=events)
    sys.exit(EXIT_CODES[result.status])


@click.command()
@click.argument("run")
@click.argument("text")
@click.option("--follow-up", is_flag=True, help="Have it read when the agent would otherwise finish.")
@click.option("--key", help="Of messages with the same key, only the first counts, so a script can retry.")
@with_trust
@located
def send_command(
    place: Place, as_json: bool, run: str, text: str, follow_up: bool, key: str | None, trust: bool
) -> None:
    """Send a message, which the run reads at its next turn. A run that has ended goes on.

    \b
    Example:
      harness send last "Leave the migrations alone"
    """
    from dataclasses import replace

    from harness.cli.working import Session, request_for
    from harness.service import operations as ops

    repository, run = place.run(run)
    request = replace(request_for(repository, place.workspace, trust=trust), approvals=None)
    with Session(repository, {"as_json": as_json}, run) as session:
        key = key and f"sent:{key}"
        session.call(ops.Send(run, text, "follow_up" if follow_up else "steer", key=key, request=request))
        if not session.client.remote:  # With no daemon, the run would end with this command.
            session.see_through(run)
        if as_json:
            print_json(session.store.summary(session.store.start(run)))
        else:
            note(f"Sent. Follow it with `harness attach {run}`.")


@click.command()
@click.argument("run")
@located
def stop_command(place: Place, as_json: bool, run: str) -> None:
    """End a run and all its subagents.

    \b
    Example:
      harness stop last
    """
    from harness.cli.steering import Steering
    from harness.trajectory.store import Store

    repository, run = place.run(run)
    store = Store(repository.runs)
    Steering(repository, place.workspace, notice=note).stop(run)
    summary = store.summary(store.start(run))
    if as_json:
        print_json(summary)
    else:
        note(
            f"Stopped {run}."
            if summary.status == "stopped"
            else f"{run} had already ended as {summary.status}."
        )


@click.command()
@click.argument("approval", metavar="[ID]", required=False)
@click.option("--always", is_flag=True, help="Grant it from now on, for this harness and project.")
@click.option("--prefix", default="", metavar="WORDS", help="With --always: grant commands that start so.")
@click.option("--deny", is_flag=True, help="Refuse it.")
@click.option("--reason", default="", metavar="TEXT", help="With --deny: what the agent is told.")
@click.option("--grants", is_flag=True, help="List what is always granted here.")
@click.option("--revoke", is_flag=True, help="Take back what is always granted here.")
@located
def approve_command(
    place: Place,
    as_json: bool,
    approval: str | None,
    always: bool,
    prefix: str,
    deny: bool,
    reason: str,
    grants: bool,
    revoke: bool,
) -> None:
    """List what agents are asking for, or answer one of them.

    A command that you grant runs outside the sandbox, as you.

    \b
    Example:
      harness approve
      harness approve a-3f9c --always --prefix "docker compose ps"
      harness approve a-3f9c --deny --reason "Use the staging database."
    """
    if approval is None and (always or deny):
        raise click.UsageError("Name the approval. `harness approve` lists them.")
    if sum([approval is not None, grants, revoke]) > 1 or (always and deny):
        raise click.UsageError("Give one of ID, ID --always, ID --deny, --grants and --revoke.")
    if reason and not deny:
        raise click.UsageError("--reason goes with --deny.")
    if prefix and not always:
        raise click.UsageError("--prefix goes with --always.")
    if approval is not None:
        _answer(place, as_json, approval, not deny, always, reason, prefix)
    elif grants or revoke:
        _standing(place, as_json, revoke)
    else:
        _list(place, as_json)


def _list(place: Place, as_json: bool) -> None:
    from harness.trajectory.store import Store, pending_approvals

    waiting = pending_approvals(Store(place.repository().runs))
    if as_json:
        print_json(waiting)
        return
    for pending in waiting:
        _show(pending)
    note(
        "Grant one with `harness approve ID`, or add --deny." if waiting else "Nothing is waiting.", dim=True
    )


def _show(pending: "Pending") -> None:
    from harness.base.text import one_line, spelled_out

    say(f"{pending.id}  {pending.kind}  {pending.name or pending.run}  in {pending.workspace}", bold=True)
    say(f"  why: {one_line(pending.reason, 1000)}")
    for line in spelled_out(pending.subject).split("\n"):
        say(f"  | {line}", "yellow")


def _answer(
    place: Place, as_json: bool, approval: str, granted: bool, always: bool, reason: str, prefix: str
) -> None:
    from harness.cli.steering import Steering
    from harness.trajectory.store import Store, pending_named

    repository = place.repository()
    store = Store(repository.runs)
    pending = pending_named(store, approval)
    active = Steering(repository, place.workspace, notice=note).decide(
        pending.id, granted, always, reason, prefix
    )
    if as_json:
        print_json({"id": pending.id, "run": pending.run, "granted": granted, "always": always})
        return
    _show(pending)
    note("Granted for always." if always else "Granted." if granted else "Denied.")
    if not active:
        note(f"It takes effect when the run goes on: `harness resume {store.start(pending.run).root}`.")


def _standing(place: Place, as_json: bool, revoke: bool) -> None:
    from harness.entries.project import Project
    from harness.runtime import grants

    project = Project.at(place.workspace).root
    found = (grants.revoke if revoke else grants.listed)(place.repository().folder, project)
    if as_json:
        print_json(found)
        return
    for grant in found:
        say(f"{'Revoked' if revoke else 'Always granted'}: {grant}")
    if not found:
        note(f"Nothing is always granted in {project}.")
