"""Printing what a sharing command did."""

from collections import Counter
from typing import TYPE_CHECKING

from harness.cli.output import note, print_json, say, warn

if TYPE_CHECKING:
    from harness.sharing.report import Report

_COLORS = {"renamed": "yellow", "left out": "yellow", "conflict": "red"}
_DIFF_COLORS = {"+": "green", "-": "red", "@": "cyan"}


def show_report(report: "Report", as_json: bool, idle: str = "Nothing was changed.") -> None:
    if as_json:
        print_json(report)
        return
    for item in report.items:
        if item.outcome == "unchanged" and not item.notes:
            continue
        subject = f"{item.kind}/{item.name}  ({item.origin})" if item.name else item.origin
        say(f"{item.outcome:<10}{subject}", _COLORS.get(item.outcome))
        for line in item.notes:
            say(f"{'':<12}{line}", dim=True)
        for line in item.diff.splitlines():
            say(f"    {line}", _DIFF_COLORS.get(line[:1]))
        for line in item.conflict.splitlines():
            say(f"  ! {line}", "red")
    counts = ", ".join(f"{n:,} {outcome}" for outcome, n in Counter(i.outcome for i in report.items).items())
    ending = f"Committed as {report.commit[:12]}." if report.commit else idle
    say(f"{counts}. {ending}".strip() if counts else ending, bold=True)
    for warning in report.warnings:
        warn(warning)
    show_untrusted(report.untrusted, landed=bool(report.commit))


def show_untrusted(powers: list[str], landed: bool = True) -> None:
    if powers:
        runs = "Runs wait" if landed else "Runs would then wait"
        note(f"{runs} for `harness trust`, which would allow the harness to:", "yellow")
        for power in powers:
            note(f"  - {power}")
