"""The commands that test a harness."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from harness.cli.agents import names_for, with_agent
from harness.cli.options import Place, located, with_model, with_trust
from harness.cli.output import note, print_json, say, warn
from harness.cli.values import Count, Dollars

if TYPE_CHECKING:
    from harness.edits.edit import Edit
    from harness.entries.cases import Case, Split
    from harness.entries.repository import Repository
    from harness.proof.gate import GateReport


@click.command()
@click.argument("run", default="last")
@click.option("--at", "revision", metavar="REV", help="Use the harness of this commit, not the recorded one.")
@click.option("--loose", is_flag=True, help="Ignore what cells print, but for counts of tests.")
@with_trust
@located
def replay_command(
    place: Place, as_json: bool, run: str, revision: str | None, loose: bool, trust: bool
) -> None:
    """Run a trajectory's cells again in a scratch workspace, and compare.

    No model is called, and nothing is committed, approved or sent. RUN may also be a pinned recording,
    as recordings/NAME. Exits 1 at the first divergence, and 2 if the run is not replayable.

    \b
    Example:
      harness replay last --at HEAD
    """
    from harness.cli.asking import trusting
    from harness.cli.lines import DIFF_COLORS
    from harness.proof.replay.replaying import replay_named

    repository = place.repository()
    report = trusting(
        repository, lambda: replay_named(repository, run, place.workspace, revision, loose=loose, trust=trust)
    )
    for warning in report.warnings:
        warn(warning)
    if as_json:
        print_json(report)
    else:
        say(str(report), "red" if report.exit_code else "green")
    if report.divergence and not as_json:
        say("\n" + "".join(f"    {line}\n" for line in report.divergence.code.splitlines()), dim=True)
        for line in report.divergence.diff.split("\n"):
            say(line, DIFF_COLORS.get(line[:1]))
        if report.divergence.aspect == "output" and not loose:
            note("\n--loose ignores output, but for counts of tests.", dim=True)
    click.get_current_context().exit(report.exit_code)


@click.command()
@click.argument("run", default="last")
@click.option("--name", help="The case's name. By default, the first words of the task.")
@click.option("--split", type=click.Choice(["train", "holdout"]), default="train", show_default=True)
@click.option("--contains", metavar="TEXT", help="Check that the answer contains this.")
@click.option("--command", "commands", metavar="CMD", multiple=True, help="Check that this passes.")
@click.option("--commit/--no-commit", default=True, help="Commit the new files, or only write them.")
@with_trust
@located
def pin_command(place: Place, as_json: bool, run: str, **choices: Any) -> None:
    """Turn a run, with its children, into a case and a redacted recording under evals/.

    By default the case's check is the run's --until commands, or else its answer.

    \b
    Example:
      harness pin last --name sum-orders --contains 12498064
    """
    from harness.base.text import count, one_line
    from harness.cli.asking import trusting
    from harness.proof.pin import pin

    repository, run = place.run(run)
    made = trusting(repository, lambda: pin(repository, run, **choices))
    for warning in made.warnings:
        warn(warning)
    if as_json:
        print_json(made)
        return
    say(
        f"Pinned {run} as {made.name}, {f'in commit {made.commit[:12]}' if made.commit else 'not committed'}:"
    )
    for path in made.paths:
        say(f"  {path}")
    for kind, text in made.check.items():
        say(f"Check: {kind} {one_line(text)}")
    if made.unstable:
        say(f"Replay will mask the unstable words in {count(len(made.unstable), 'cell')}.")
    note(
        f"Read the files before you push them. To replay: `harness replay recordings/{made.name}`.", dim=True
    )


@click.command()
@click.argument("names", metavar="[CASE]...", nargs=-1)
@click.option("--at", metavar="REV", help="Run the harness of this commit, on the cases on disk.")
@click.option("--split", type=click.Choice(["train", "holdout"]), help="Only these cases.")
@click.option("--repeats", type=Count(), default=1, show_default=True, help="Attempts at each case.")
@click.option("-j", "--jobs", type=Count(), default=4, show_default=True, help="Attempts at a time.")
@click.option("--max-cost", type=Dollars(), help="Limit for all attempts and judges together.")
@click.option("--model", "models", multiple=True, metavar="NAME", help="Give it twice to compare two models.")
@click.option(
    "--with",
    "agents",
    multiple=True,
    metavar="AGENT",
    help="claude, codex, acp:COMMAND or harness. Give it twice to compare two agents.",
)
@click.option("--base-url", metavar="URL", help="An OpenAI-compatible server.")
@click.option("--resume", is_flag=True, help="Make only the attempts that have no result yet.")
@click.option("--ray", metavar="ADDRESS", help="Make the attempts on this Ray cluster.")
@with_trust
@located
def eval_command(
    place: Place,
    as_json: bool,
    names: tuple[str, ...],
    at: str | None,
    split: "Split | None",
    models: tuple[str, ...],
    agents: tuple[str, ...],
    base_url: str | None,
    ray: str | None,
    trust: bool,
    **flags: Any,
) -> None:
    """Run the cases in evals/, or those named by name, folder or glob.

    Exits 1 if an attempt failed or met an error, and 3 if --max-cost ended the suite.

    \b
    Example:
      harness eval --split holdout --repeats 3 --model local --model openai/gpt-5
    """
    from harness.cli import asking, suites
    from harness.proof.statistics import compare
    from harness.proof.suite import Plan, SuiteResult, arms_at, run_suite

    repository = place.under_test()
    arms = arms_at(repository, at, names_for(agents, models) if agents else models, base_url)
    plan = Plan(_cases(repository, names, split), arms, workspace=place.workspace, **flags)
    with suites.hosting(repository, trust) as (client, local), suites.progress() as watch:

        async def work() -> SuiteResult:
            async with suites.executor_for(local, ray) as executor:
                return await run_suite(local, plan, executor, watch)

        with suites.interruptible(resumable=True):
            report = asking.trusting(repository, lambda: client.run(work()))
    comparisons = {arm.label: compare(report.of(arms[0].label), report.of(arm.label)) for arm in arms[1:]}
    if as_json:
        print_json({"passed": report.passed, **vars(report), "comparisons": comparisons})
    else:
        suites.show_report(report, comparisons)
    suites.advise(report)
    sys.exit(1 if any(arm.failed or arm.errors for arm in report.arms) else 3 if report.capped else 0)


def _cases(repository: "Repository", names: tuple[str, ...], split: "Split | None") -> "list[Case]":
    from harness.base.errors import UsageError
    from harness.entries.cases import load_cases

    found = load_cases(repository) if names else load_cases(repository).whole()
    cases = found.select(names, split)
    for problem in found.problems:
        warn(str(problem))
    if not cases:
        raise UsageError(
            f"{repository.folder / 'evals'} has no {f'{split} ' if split else ''}cases. Write one with a "
            "`task` and a `check`, or make one from a run with `harness pin RUN`."
        )
    return cases


@click.command()
@click.argument("edit", metavar="[EDIT-ID]", required=False)
@click.option("--base", metavar="REV", help="By default the CI's target, or the remote's default branch.")
@click.option("--head", metavar="REV", help="The commit to gate. By default HEAD.")
@click.option("--all", "whole", is_flag=True, help="Take the whole harness as new, with no base.")
@click.option("--level", type=click.Choice(["static", "replay", "live"]), help="Run up to this level.")
@click.option("--fresh", is_flag=True, help="At the live level, reuse none of the base's earlier results.")
@click.option("--format", "form", type=click.Choice(["text", "markdown", "junit", "json"]), default="text")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Write the report to this file, and print it as text.",
)
@with_agent()
@with_model
@with_trust
@located
def gate_command(
    place: Place,
    as_json: bool,
    edit: str | None,
    form: str,
    output: Path | None,
    model: str | None,
    base_url: str | None,
    trust: bool,
    **scope: Any,
) -> None:
    """Check the commits since the base, or one pending edit, by the base's policy and cases.

    Static and replay run by default, the rules where a model is configured, and live where `gate.require`
    demands it. Exits 1 if the gate fails.

    \b
    Example:
      harness gate --base origin/main --level live --format markdown -o gate.md
    """
    import os

    from harness.base.errors import UsageError
    from harness.cli import suites
    from harness.proof.gate import gate
    from harness.runtime.request import RunRequest

    repository = place.repository() if edit else place.under_test(always=True)
    if output and not output.parent.is_dir():
        raise UsageError(f"There is no folder {output.parent} for the report. Make it first.")
    if edit is not None:
        repository, scope["edit"] = _pending(repository, edit, scope)
    elif scope["head"] is None:
        _mention_uncommitted(repository)
    choices: dict[str, Any] = {"trust": trust, "model": model, "base_url": base_url}
    request = RunRequest(str(repository.folder), str(place.workspace), dict(os.environ), **choices)
    with suites.interruptible(), suites.hosting(repository, trust) as (client, _), suites.progress() as watch:
        report = client.run(gate(client.host, request, watch=watch, tell=note, **scope))
    if output:
        _show(report, "json" if as_json else "text")
        _write(output, _rendered(report, "json" if as_json and form == "text" else form))
    else:
        _show(report, "json" if as_json else form)
    sys.exit(0 if report.passed else 1)


def _pending(repository: "Repository", reference: str, scope: dict[str, Any]) -> "tuple[Repository, Edit]":
    from harness.base.errors import UsageError
    from harness.edits.states import locate_edit

    if scope["head"] is not None or scope["whole"]:
        raise UsageError("An edit is the head of its own change. Give EDIT-ID without --head or --all.")
    layer, edit = locate_edit(repository, reference)
    if edit.state != "pending":
        raise UsageError(f"{edit.id} is {edit.state}, not pending. Gate commits with --base and --head.")
    return layer, edit


def _mention_uncommitted(repository: "Repository") -> None:
    from harness.entries import trees

    if repository.head() and trees.snapshot(repository) != trees.tree_at(repository, "HEAD"):
        note("The harness has uncommitted changes, which the gate does not read.", "yellow")


def _show(report: "GateReport", form: str) -> None:
    from harness.proof.gate.rendering import lines

    if form == "text":
        for line, colour in lines(report):
            say(line, colour)
    else:
        click.echo(_rendered(report, form), nl=False)


def _rendered(report: "GateReport", form: str) -> str:
    import json

    import msgspec

    from harness.base.text import printable
    from harness.proof.gate.rendering import junit, lines, markdown

    if form == "json":
        return json.dumps(msgspec.to_builtins(report), indent=2) + "\n"
    if form == "text":
        return "".join(f"{printable(line)}\n" for line, _ in lines(report))
    return markdown(report) if form == "markdown" else junit(report)


def _write(path: Path, text: str) -> None:
    from harness.base.errors import UsageError

    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Name another file.") from error


@click.command()
@click.argument("name", metavar="CASE")
@click.option("--good", metavar="REV", help="A commit where it passes. By default, the one that added it.")
@click.option("--bad", metavar="REV", default="HEAD", show_default=True, help="A commit where it fails.")
@click.option("--repeats", type=Count(), default=3, show_default=True, help="Attempts at each commit tried.")
@click.option("-j", "--jobs", type=Count(), default=4, show_default=True, help="Attempts at a time.")
@click.option("--max-cost", type=Dollars(), help="Limit for the whole search.")
@with_agent()
@with_model
@with_trust
@located
def bisect_command(
    place: Place,
    as_json: bool,
    name: str,
    good: str | None,
    bad: str,
    model: str | None,
    base_url: str | None,
    trust: bool,
    **flags: Any,
) -> None:
    """Find the commit that broke a case. Your files, index and HEAD are not touched.

    \b
    Example:
      harness bisect sum-orders --good v1.2
    """
    from harness.base.text import count
    from harness.cli import asking, suites
    from harness.entries.cases import load_cases
    from harness.proof.bisect import Tally, bisect
    from harness.proof.suite import Plan, arms_at

    def tell(tally: Tally) -> None:
        note(f"{tally.commit[:10]}: passed {tally.passed} of {tally.attempts}", dim=True)

    repository = place.under_test()
    if len(cases := load_cases(repository).select([name])) > 1:
        raise click.UsageError(f"{name!r} fits {len(cases)} cases. Name one, such as {cases[0].name}.")
    plan = Plan(
        cases,
        arms_at(repository, bad, [model] if model else [], base_url),
        workspace=place.workspace,
        **flags,
    )
    with suites.interruptible(), suites.hosting(repository, trust) as (client, local):
        found = asking.trusting(repository, lambda: client.run(bisect(local, plan, good, bad, tell)))
    if as_json:
        return print_json(found)
    before, after = found.last_good, found.first_bad
    say(f"{found.commit} {found.subject}", bold=True)
    say(
        f"{found.case} passed {before.passed} of {before.attempts} before it and {after.passed} of "
        f"{after.attempts} at it. Found in {count(found.steps, 'step')}."
    )
    if found.skipped:
        say(
            f"These come just before it and cannot be run: {', '.join(c[:10] for c in found.skipped)}.",
            "yellow",
        )
