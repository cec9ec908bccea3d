import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from harness.cli.options import Place, located, with_model, with_trust
from harness.cli.output import note, say

if TYPE_CHECKING:
    from harness.improve.gate import Report
    from harness.repo.repository import Repository


@click.command()
@click.argument("edit", metavar="[EDIT-ID]", required=False)
@click.option("--base", metavar="REV", help="By default the CI's target, or the remote's default branch.")
@click.option("--head", metavar="REV", help="The commit to gate. By default HEAD.")
@click.option("--all", "whole", is_flag=True, help="Take the whole harness as new, with no base.")
@click.option("--level", type=click.Choice(["static", "replay", "live"]), help="Run up to this level.")
@click.option("--format", "form", type=click.Choice(["text", "markdown", "junit", "json"]), default="text")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Write the report to this file, and print it as text.",
)
@with_model
@with_trust
@located
def command(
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

    Static and replay run by default, and live where `gate.require` demands it. Exits 1 if the gate fails.

    \b
    Example:
      harness gate --base origin/main --level live --format markdown -o gate.md
    """
    import os

    from harness.cli import suites
    from harness.errors import UsageError
    from harness.improve.gate import gate
    from harness.runtime.request import RunRequest

    repository = place.repository()
    if output and not output.parent.is_dir():
        raise UsageError(f"There is no folder {output.parent} for the report. Make it first.")
    if edit is not None:
        scope |= _of_edit(repository, edit, scope)
    elif scope["head"] is None:
        _mention_uncommitted(repository)
    choices: dict[str, Any] = {"trust": trust, "model": model, "base_url": base_url}
    request = RunRequest(str(repository.folder), str(place.workspace), dict(os.environ), **choices)
    with suites.interruptible(), suites.hosting(repository, trust) as (client, _), suites.progress() as watch:
        report = client.run(gate(client.host, request, watch=watch, **scope))
    if output:
        _show(report, "json" if as_json else "text")
        _write(output, _rendered(report, "json" if as_json and form == "text" else form))
    else:
        _show(report, "json" if as_json else form)
    sys.exit(0 if report.passed else 1)


def _of_edit(repository: "Repository", reference: str, scope: dict[str, Any]) -> dict[str, str]:
    from harness.errors import UsageError
    from harness.improve.edits.states import all_edits, find_edit

    if scope["head"] is not None or scope["whole"]:
        raise UsageError("An edit is the head of its own change. Give EDIT-ID without --head or --all.")
    edit = find_edit(all_edits(repository), reference)
    if edit.state != "pending":
        raise UsageError(f"{edit.id} is {edit.state}, not pending. Gate commits with --base and --head.")
    return {"base": scope["base"] or "HEAD", "head": edit.commit}


def _mention_uncommitted(repository: "Repository") -> None:
    from harness.repo import trees

    if repository.head() and trees.snapshot(repository) != trees.tree_at(repository, "HEAD"):
        note("The harness has uncommitted changes, which the gate does not read.", "yellow")


def _show(report: "Report", form: str) -> None:
    from harness.improve.gate.rendering import lines

    if form == "text":
        for line, colour in lines(report):
            say(line, colour)
    else:
        click.echo(_rendered(report, form), nl=False)


def _rendered(report: "Report", form: str) -> str:
    import json

    import msgspec

    from harness.improve.gate.rendering import junit, lines, markdown
    from harness.text import printable

    if form == "json":
        return json.dumps(msgspec.to_builtins(report), indent=2) + "\n"
    if form == "text":
        return "".join(f"{printable(line)}\n" for line, _ in lines(report))
    return markdown(report) if form == "markdown" else junit(report)


def _write(path: Path, text: str) -> None:
    from harness.errors import UsageError

    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Name another file.") from error
