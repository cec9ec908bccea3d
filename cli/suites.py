"""Showing a suite: its progress, and its arms side by side."""

import contextlib
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from harness.base.text import count, one_line
from harness.cli import asking
from harness.cli.output import note, say, table, warn
from harness.cli.values import joules, money

if TYPE_CHECKING:
    from harness.entries.repository import Repository
    from harness.proof.attempt import Local
    from harness.proof.jobs import Attempt, Executor
    from harness.proof.statistics import CaseSummary, Comparison, Summary
    from harness.proof.suite import SuiteResult, Watcher
    from harness.service.server import InProcess


@contextlib.contextmanager
def hosting(repository: "Repository", trust: bool) -> "Iterator[tuple[InProcess, Local]]":
    """A host in this process, and the executor that uses it."""
    from harness.proof.attempt import Local
    from harness.service.server import InProcess

    asking.allow_no_sandbox(repository)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    with contextlib.closing(InProcess(note, asking.confirmer())) as client:
        yield client, Local(client.host, repository, dict(os.environ), trust)


def executor_for(local: "Local", ray: str | None) -> "contextlib.AbstractAsyncContextManager[Executor]":
    """This machine, or the Ray cluster at that address."""
    if ray is None:
        return contextlib.nullcontext(local)
    from harness.features.cluster import connected
    from harness.service.assembly import new_host

    return connected(ray, local.repository, local.environ, new_host)


@contextlib.contextmanager
def interruptible(resumable: bool = False) -> "Iterator[None]":
    """Ctrl-C exits 130, since 1 would read as a failed check."""
    try:
        yield
    except KeyboardInterrupt:
        note(f"\nInterrupted.{' Add --resume to go on from here.' if resumable else ''}")
        sys.exit(130)


@contextlib.contextmanager
def progress() -> "Iterator[Watcher]":
    """A bar on a terminal; elsewhere, a line for each attempt."""
    if not sys.stderr.isatty():
        yield _line
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn(), "{task.description}")
    bar = bars.Progress(*columns, console=Console(stderr=True), transient=True)
    task, outcomes = bar.add_task(""), {"passed": 0, "failed": 0, "error": 0}

    def watch(done: int, planned: int, attempt: "Attempt | None") -> None:
        if attempt:
            outcomes[attempt.outcome] += 1
        said = ", ".join(f"{number} {outcome}" for outcome, number in outcomes.items() if number)
        bar.update(task, completed=done, total=planned, description=said)
        bar.start()  # Not sooner, or it would draw over a question about trust or a download.

    try:
        yield watch
    finally:
        bar.stop()


def _line(done: int, planned: int, attempt: "Attempt | None") -> None:
    if attempt:
        note(f"[{done}/{planned}] {attempt.case} ({attempt.arm}): {attempt.outcome}", dim=True)


def show_report(report: "SuiteResult", comparisons: "dict[str, Comparison]") -> None:
    labels = [arm.label for arm in report.arms]
    splits = {case.name: case.split for arm in report.arms for case in arm.cases}
    cells = [{case.name: _cell(case) for case in arm.cases} for arm in report.arms]
    table(
        ("CASE", "SPLIT", *labels), [(n, splits[n], *(c.get(n, "-") for c in cells)) for n in sorted(splits)]
    )
    say()
    rows = [(title, *(shown(arm) for arm in report.arms)) for title, shown in _ROWS]
    unmeasured = ("energy", *[joules(None)] * len(labels))
    table(("", *labels), [row for row in rows if set(row[1:]) != {"-"} and row != unmeasured])
    for label, comparison in comparisons.items():
        say(f"\n{label} against {labels[0]} is {comparison}", bold=True)
    _show_faults(report.attempts)


def advise(report: "SuiteResult") -> None:
    for warning in report.warnings:
        warn(warning)
    if report.resumed:
        note(f"{count(report.resumed, 'attempt')} came from earlier results.", dim=True)
    if report.capped:
        made = f"{len(report.attempts)} of {count(report.planned, 'attempt')}"
        note(f"The cost cap ended the suite after {made}, at {money(report.spent_usd)}.", "yellow")
    if report.capped or any(arm.errors for arm in report.arms):
        note("Add --resume to make only the attempts that are missing.", dim=True)


def _show_faults(attempts: "Sequence[Attempt]") -> None:
    """One failure for each case and arm, and each error once."""
    failures = {(each.case, each.arm): each for each in attempts if each.outcome == "failed"}
    errors = [each.reason for each in attempts if each.outcome == "error"]
    if failures or errors:
        say()
    for each in failures.values():
        say(f"{each.case} ({each.arm}, {each.run}): {one_line(each.reason, 300)}", "red")
    for reason in dict.fromkeys(errors):
        say(f"error in {count(errors.count(reason), 'attempt')}: {one_line(reason, 600)}", "yellow")


def _cell(case: "CaseSummary") -> str:
    parts = [f"{case.passed}/{case.passed + case.failed}"] if case.passed + case.failed else []
    parts += [] if case.mean_score is None else [f"score {case.mean_score:.4g}"]
    return ", ".join(parts + ([count(case.errors, "error")] if case.errors else []))


def _maybe(value: float | None, form: str, unit: str = "") -> str:
    return "-" if value is None else f"{value:{form}}{unit}"


def _rate(arm: "Summary") -> str:
    return f"{arm.pass_rate:.0%} ({arm.interval[0]:.0%} to {arm.interval[1]:.0%})" if arm.interval else "-"


def _repeated(arm: "Summary", value: float | None) -> float | None:
    return value if any(case.passed + case.failed > 1 for case in arm.cases) else None


_ROWS: "tuple[tuple[str, Callable[[Summary], str]], ...]" = (
    ("pass rate (95% interval)", _rate),
    ("passed at least once", lambda arm: _maybe(_repeated(arm, arm.best_of_k), ".0%")),
    ("mean score", lambda arm: _maybe(arm.mean_score, ".4g")),
    ("best-of-k score", lambda arm: _maybe(_repeated(arm, arm.best_score), ".4g")),
    ("tokens", lambda arm: f"{arm.usage.tokens:,}"),
    ("cost", lambda arm: money(arm.usage.cost_usd)),
    ("energy", lambda arm: joules(arm.usage.joules)),
    ("median time", lambda arm: _maybe(arm.median_seconds, ".1f", " s")),
    ("denials", lambda arm: str(arm.denials)),
    ("early give-ups", lambda arm: str(arm.gave_up)),
    ("errors", lambda arm: str(arm.errors or "-")),
)
