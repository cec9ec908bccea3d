import sys
from typing import TYPE_CHECKING, Any

import click

from harness.cli.options import Place, located, with_trust
from harness.cli.output import print_json, warn
from harness.cli.values import Count, Dollars

if TYPE_CHECKING:
    from harness.improve.evals.case import Case, Split
    from harness.repo.repository import Repository


@click.command()
@click.argument("names", metavar="[CASE]...", nargs=-1)
@click.option("--at", metavar="REV", help="Run the harness of this commit, on the cases on disk.")
@click.option("--split", type=click.Choice(["train", "holdout"]), help="Only these cases.")
@click.option("--repeats", type=Count(), default=1, show_default=True, help="Attempts at each case.")
@click.option("-j", "--jobs", type=Count(), default=4, show_default=True, help="Attempts at a time.")
@click.option("--max-cost", type=Dollars(), help="Limit for all attempts and judges together.")
@click.option("--model", "models", multiple=True, metavar="NAME", help="Give it twice to compare two models.")
@click.option("--base-url", metavar="URL", help="An OpenAI-compatible server.")
@click.option("--resume", is_flag=True, help="Make only the attempts that have no result yet.")
@click.option("--ray", metavar="ADDRESS", help="Make the attempts on this Ray cluster.")
@with_trust
@located
def command(
    place: Place,
    as_json: bool,
    names: tuple[str, ...],
    at: str | None,
    split: "Split | None",
    models: tuple[str, ...],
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
    from harness.improve.evals.comparison import compare
    from harness.improve.evals.suite import Plan, Report, arms_at, executor_for, run_suite

    repository = place.repository()
    arms = arms_at(repository, at, models, base_url)
    plan = Plan(_cases(repository, names, split), arms, workspace=place.workspace, **flags)
    with suites.hosting(repository, trust) as (client, local), suites.progress() as watch:

        async def work() -> Report:
            async with executor_for(local, ray) as executor:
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
    """A suite that silently lacked a case would look like a whole one, so an unreadable case stops it."""
    from harness.errors import UsageError
    from harness.improve.evals.cases import load_cases

    found = load_cases(repository)
    cases = found.select(names, split)
    if not names and (errors := [str(problem) for problem in found.problems if problem.severity == "error"]):
        raise UsageError("\n".join(errors))
    for problem in found.problems:
        warn(str(problem))
    if not cases:
        raise UsageError(
            f"{repository.folder / 'evals'} has no {f'{split} ' if split else ''}cases. Write one with a "
            "`task` and a `check`, or make one from a run with `harness pin RUN`."
        )
    return cases
