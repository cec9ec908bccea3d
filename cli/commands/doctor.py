import sys

import click

from harness.cli.options import Place, located, with_model, with_trust
from harness.cli.output import print_json, say

_COLORS = {"ok": "green", "warning": "yellow", "failed": "red"}


@click.command()
@click.option("--service", is_flag=True, help="Print a systemd or launchd unit that keeps the daemon up.")
@with_model
@with_trust
@located
def command(
    place: Place, as_json: bool, service: bool, model: str | None, base_url: str | None, trust: bool
) -> None:
    """Check Git, the harness, the model, the sandbox, the kernel and the daemon. It pays for no model call.

    \b
    Example:
      harness doctor
    """
    if service:
        from harness.service.daemon.units import unit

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
