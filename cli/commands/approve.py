from typing import TYPE_CHECKING

import click

from harness.cli.options import Place, located
from harness.cli.output import note, print_json, say

if TYPE_CHECKING:
    from harness.trajectory.pending import Pending


@click.command()
@click.argument("approval", metavar="[ID]", required=False)
@click.option("--always", is_flag=True, help="Grant this sandbox from now on, for this harness and project.")
@click.option("--deny", is_flag=True, help="Refuse it.")
@click.option("--reason", default="", metavar="TEXT", help="With --deny: what the agent is told.")
@click.option("--grants", is_flag=True, help="List what is always granted here.")
@click.option("--revoke", is_flag=True, help="Take back what is always granted here.")
@located
def command(
    place: Place,
    as_json: bool,
    approval: str | None,
    always: bool,
    deny: bool,
    reason: str,
    grants: bool,
    revoke: bool,
) -> None:
    """List what agents are asking for, or answer one of them.

    A command that you grant runs once, outside the sandbox, as you.

    \b
    Example:
      harness approve
      harness approve a-3f9c --deny --reason "Use the staging database."
    """
    if approval is None and (always or deny):
        raise click.UsageError("Name the approval. `harness approve` lists them.")
    if sum([approval is not None, grants, revoke]) > 1 or (always and deny):
        raise click.UsageError("Give one of ID, ID --always, ID --deny, --grants and --revoke.")
    if reason and not deny:
        raise click.UsageError("--reason goes with --deny.")
    if approval is not None:
        _answer(place, as_json, approval, not deny, always, reason)
    elif grants or revoke:
        _standing(place, as_json, revoke)
    else:
        _list(place, as_json)


def _list(place: Place, as_json: bool) -> None:
    from harness.trajectory.pending import pending_approvals
    from harness.trajectory.store import Store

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
    from harness.text import one_line
    from harness.trajectory.pending import spelled_out

    say(f"{pending.id}  {pending.kind}  {pending.name or pending.run}  in {pending.workspace}", bold=True)
    say(f"  why: {one_line(pending.reason, 1000)}")
    for line in spelled_out(pending.subject).split("\n"):
        say(f"  | {line}", "yellow")


def _answer(place: Place, as_json: bool, approval: str, granted: bool, always: bool, reason: str) -> None:
    from harness.cli.steering import Steering
    from harness.trajectory.pending import pending_named
    from harness.trajectory.store import Store

    repository = place.repository()
    store = Store(repository.runs)
    pending = pending_named(store, approval)
    active = Steering(repository, place.workspace, notice=note).decide(pending.id, granted, always, reason)
    if as_json:
        print_json({"id": pending.id, "run": pending.run, "granted": granted, "always": always})
        return
    _show(pending)
    note("Granted for always." if always else "Granted." if granted else "Denied.")
    if not active:
        note(f"It takes effect when the run goes on: `harness resume {store.start(pending.run).root}`.")


def _standing(place: Place, as_json: bool, revoke: bool) -> None:
    from harness.repo.project import Project
    from harness.runtime import grants

    project = Project.at(place.workspace).root
    found = (grants.revoke if revoke else grants.listed)(place.repository().folder, project)
    if as_json:
        print_json(found)
        return
    for grant in found:
        say(f"{'Revoked' if revoke else 'Always granted'}: {grant.profile} (from {grant.asked_from})")
    if not found:
        note(f"Nothing is always granted in {project}.")
