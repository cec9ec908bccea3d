"""The commands for schedules, and for the heartbeats of live runs."""

import contextlib
import os
from typing import TYPE_CHECKING, Any

import click

from harness.base.errors import HarnessError
from harness.cli import asking
from harness.cli.options import Place, located, with_model
from harness.cli.output import note, print_json, say, table, warn
from harness.cli.values import Duration

if TYPE_CHECKING:
    from harness.entries.repository import Repository
    from harness.features.schedules.editing import Row

_NO_DAEMON = (
    "nothing fires until the daemon runs. Any `harness run` starts it; see also `harness doctor --service`."
)


class _ListsByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """`-H`, `-C` and `--json` may come before the subcommand too."""
        if ctx.resilient_parsing and not args:  # The shell is completing the subcommand.
            return super().parse_args(ctx, args)
        at = 0
        while at < len(args) and args[at].startswith("-") and args[at] not in ("-h", "--help"):
            at += 2 if args[at] in ("-H", "--harness", "-C", "--workspace") else 1
        return super().parse_args(ctx, [*(args[at : at + 1] or ["list"]), *args[:at], *args[at + 1 :]])


@click.group(cls=_ListsByDefault)
def schedule_command() -> None:
    """Run prompts later or repeatedly. With no subcommand, list what is due.

    \b
    Example:
      harness schedule add --cron "0 7 * * 1-5" "Triage the new issues"
    """


@schedule_command.command()
@click.argument("prompt")
@click.option("--at", metavar="TIME", help='Once, at 09:00 or "2031-05-01 09:00".')
@click.option("--in", "delay", type=Duration(), help="Once, after 90s, 15m or 2h.")
@click.option("--every", type=Duration(), help="At this interval. With --run, it is a heartbeat.")
@click.option("--cron", metavar="LINE", help='At these times, such as "30 2 * * 1-5".')
@click.option("--timezone", metavar="ZONE", help="Such as Europe/Paris. By default, this machine's.")
@click.option("--run", metavar="RUN", help="Message this run, and start no new one.")
@click.option("--agent", metavar="NAME", help="Run as this agent of the harness.")
@with_model
@located
def add(place: Place, as_json: bool, **given: Any) -> None:
    """Add a schedule on this machine, and print its id.

    \b
    Example:
      harness schedule add --run last --every 10m "Is the deploy healthy?"
    """
    from harness.features.schedules import editing

    if sum(given[name] is not None for name in ("at", "delay", "every", "cron")) != 1:
        raise click.UsageError("Say when, with exactly one of --at, --in, --every and --cron.")
    repository = place.repository()
    if given["run"] is not None:
        if given["agent"] or given["model"] or given["base_url"]:
            raise click.UsageError("A run keeps its agent and model, so --run cannot go with those options.")
        repository, given["run"] = place.run(given["run"])
    wish = editing.Wish(**given)
    if wish.run and wish.every:
        row = _add_heartbeat(place, repository, wish.run, wish.prompt, wish.every)
    else:
        row = editing.row_of(
            *asking.trusting(repository, lambda: editing.add(repository, place.workspace, wish))
        )
        _hand_over(repository, start=True)
    if as_json:
        print_json(row)
    else:
        say(row.id)
        note(f"Next: {row.next}.", dim=True)


@schedule_command.command("list")
@located
def list_(place: Place, as_json: bool) -> None:
    """List schedules, and the heartbeats of live runs.

    \b
    Example:
      harness schedule list --json
    """
    _list(place.repository(), as_json, start=False)


@schedule_command.command()
@click.argument("id")
@located
def remove(place: Place, as_json: bool, id: str) -> None:
    """Remove a schedule or a heartbeat.

    \b
    Example:
      harness schedule remove s-7f3a
    """
    from harness.features.schedules import editing
    from harness.service import operations as ops
    from harness.service.client import host_of
    from harness.trajectory.store import Store

    repository = place.repository()
    row = editing.find(_rows(repository), id)
    if row.kind != "heartbeat":
        editing.remove(repository, row.id)
    elif row.run and (host := host_of(Store(repository.runs), row.run)):
        host.call(ops.DeleteHeartbeat(row.run, row.id))
    else:
        raise click.UsageError(f"Run {row.run} has just left its host. Try again.")
    if as_json:
        print_json(row)
    else:
        note(f"Removed {row.id}.")


@schedule_command.command()
@with_model
@located
def enable(place: Place, as_json: bool, model: str | None, base_url: str | None) -> None:
    """Let the committed schedules of harness.yaml fire on this machine.

    \b
    Example:
      harness schedule enable
    """
    from harness.features.schedules import editing

    repository = place.repository()
    asking.trusting(repository, lambda: editing.enable(repository, place.workspace, model, base_url))
    note("The schedules of harness.yaml, as committed at HEAD, now fire on this machine.")
    _list(repository, as_json, start=True)


@schedule_command.command()
@located
def disable(place: Place, as_json: bool) -> None:
    """Stop the schedules of harness.yaml on this machine.

    \b
    Example:
      harness schedule disable
    """
    from harness.features.schedules import editing

    editing.disable(place.repository())
    if as_json:
        print_json({"enabled": False})
    else:
        note("The schedules of harness.yaml no longer fire on this machine.")


def _rows(repository: "Repository") -> "list[Row]":
    from harness.features.schedules import editing
    from harness.service.client import host_of
    from harness.service.operations import ListHeartbeats
    from harness.trajectory.log import Lock
    from harness.trajectory.store import Store

    rows, store = editing.rows(repository), Store(repository.runs)
    for run in store.ids():
        with contextlib.suppress(HarnessError):  # It left its host a moment ago.
            if Lock.held(store.folder / run) and (host := host_of(store, run)):
                rows += [editing.heartbeat_row(run, beat) for beat in host.call(ListHeartbeats(run))]
    return rows


def _list(repository: "Repository", as_json: bool, start: bool) -> None:
    from harness.base.text import one_line

    rows = _rows(repository)
    if start or any(row.next and row.kind != "heartbeat" for row in rows):
        _hand_over(repository, start)
    if as_json:
        print_json(rows)
    elif not rows:
        note("Nothing is scheduled. See `harness schedule add --help`.")
    else:
        cells = [
            (row.id, row.when, row.next or "-", row.run or "new", one_line(row.prompt, 40)) for row in rows
        ]
        table(("ID", "WHEN", "NEXT", "RUN", "PROMPT"), cells)
        for row in rows:
            if row.problem:
                note(f"{row.id}: {row.problem}", "yellow")


def _hand_over(repository: "Repository", start: bool) -> None:
    """The daemon fires schedules, with keys that only a command can give it."""
    from harness.service import operations as ops
    from harness.service.client import SocketClient, greet
    from harness.service.daemon import launch

    if greet(start=start and launch.wanted()):
        SocketClient(launch.address()).call(ops.LendKeys(str(repository.folder), dict(os.environ)))
    else:
        warn(_NO_DAEMON)


def _add_heartbeat(place: Place, repository: "Repository", run: str, prompt: str, every: float) -> "Row":
    from harness.cli.working import request_for
    from harness.features.schedules import editing
    from harness.service import operations as ops
    from harness.service.client import connect, host_of
    from harness.trajectory.store import Store

    store, request = Store(repository.runs), request_for(repository, place.workspace)
    with contextlib.closing(connect(note, having=(store, run))) as client:
        beat = asking.trusting(
            repository,
            lambda: client.call(ops.CreateHeartbeat(run, prompt, every, request=request)),
        )
    if not host_of(store, run):
        warn(f"no host has the run, so nothing is sent until `harness resume {run}`.")
    return editing.heartbeat_row(run, beat)
