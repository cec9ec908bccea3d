"""The commands that look after this machine's set-up."""

import sys

import click

from harness.cli.options import Place, located, with_model, with_trust
from harness.cli.output import note, print_json, say, table
from harness.cli.values import Duration

_COLORS = {"ok": "green", "warning": "yellow", "failed": "red"}


@click.command()
@located
def status_command(place: Place, as_json: bool) -> None:
    """Show the daemon: the process that hosts your runs.

    \b
    Example:
      harness status --json
    """
    from harness.base.text import count
    from harness.service.client import revive

    daemon = revive()
    if as_json:
        print_json({"daemon": daemon})
    elif daemon:
        hosting = count(len(daemon["runs"]), "run")
        say(f"The daemon is process {daemon['pid']}, version {daemon['version']}, and hosts {hosting}.")
        say(f"Its log is {daemon['log']}.", dim=True)
    else:
        say("No daemon is running. One starts when a command needs it.")


@click.command()
@click.option("--service", is_flag=True, help="Print a systemd or launchd unit that keeps the daemon up.")
@with_model
@with_trust
@located
def doctor_command(
    place: Place, as_json: bool, service: bool, model: str | None, base_url: str | None, trust: bool
) -> None:
    """Check Git, the harness, the model, the sandbox, the kernel and the daemon.

    With --model it holds a short conversation with that model, and says what held and what it cost: a
    call, thinking sent back, the cache and an image. Without it, no model is called.

    \b
    Example:
      harness doctor
      harness doctor --model anthropic/claude-opus-5
    """
    if service:
        from harness.service.daemon.launch import unit

        print_json({"unit": unit()}) if as_json else say(unit())
        return
    from harness.service.doctor import examine

    findings = examine(place.repository, place.workspace, model, base_url, trust)
    passed = all(finding.status != "failed" for finding in findings)
    if as_json:
        print_json({"passed": passed, "checks": findings})
    for finding in () if as_json else findings:
        say(f"{finding.status:<8} {finding.name:<8} {finding.detail}", _COLORS[finding.status])
    sys.exit(0 if passed else 1)


@click.command()
@click.option("--older-than", default="30d", show_default=True, metavar="DURATION", help="Or 0, for any age.")
@click.option("--dry-run", is_flag=True, help="List what would go, and remove nothing.")
@click.option("--models", is_flag=True, help="Remove downloaded models too.")
@located
def gc_command(place: Place, as_json: bool, older_than: str, dry_run: bool, models: bool) -> None:
    """Free old runs with their snapshots and worktrees, and old caches. Evidence and branches stay.

    \b
    Example:
      harness gc --older-than 7d --dry-run
    """
    from harness.service.gc import collect

    any_age = older_than.strip().rstrip("smhdw") == "0"
    seconds = 0.0 if any_age else Duration().convert(older_than, None, None)
    freed = collect(place.repository(), seconds, dry_run, models)
    total = sum(item.bytes for item in freed)
    if as_json:
        print_json({"dry_run": dry_run, "bytes": total, "freed": freed})
        return
    if freed:
        table(("KIND", "KB", "NAME"), [(item.kind, f"{item.bytes // 1000:,}", item.name) for item in freed])
    note(f"{'Would free' if dry_run else 'Freed'} {total / 1e6:,.1f} MB.")


@click.command()
@located
def shutdown_command(place: Place, as_json: bool) -> None:
    """End the daemon. Its runs are interrupted, and stay so until you resume them.

    \b
    Example:
      harness shutdown
    """
    from harness.service.client import shut_down

    ended = shut_down()
    if as_json:
        print_json(ended or {"pid": None, "interrupted": []})
        return
    note("The daemon has ended." if ended else "No daemon is running.")
    for run in ended["interrupted"] if ended else ():
        note(f"Interrupted {run}. Go on with `harness resume {run}`.")
