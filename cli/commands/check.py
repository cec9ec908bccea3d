import click

from harness.cli.options import Place, located
from harness.cli.output import print_json, say


@click.command()
@located
def command(place: Place, as_json: bool) -> None:
    """Validate the harness's files and cases as they are on disk, without running any of its code.

    Each problem has its file, line, cause and fix. An error exits 1; a warning does not.

    \b
    Example:
      harness check
    """
    from harness.improve.evals.cases import load_cases
    from harness.repo.check import check_tree
    from harness.repo.trees import snapshot
    from harness.text import count

    repository = place.repository()
    compiled, problems = check_tree(repository, snapshot(repository))
    problems += load_cases(repository).problems
    errors = sum(problem.severity == "error" for problem in problems)
    if as_json:
        print_json({"passed": not errors, "entries": len(compiled.entries), "problems": problems})
    else:
        for problem in problems:
            say(f"{problem.severity}: {problem}", "red" if problem.severity == "error" else "yellow")
        tally = f"{count(errors, 'error')}, {count(len(problems) - errors, 'warning')}"
        say(f"{count(len(compiled.entries), 'entry', 'entries')} in {repository.folder}: {tally}.")
    if errors:
        raise SystemExit(1)
