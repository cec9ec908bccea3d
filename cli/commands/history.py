"""The commands that show how the harness came to be."""

from typing import TYPE_CHECKING

import click

from harness.cli import edits as view
from harness.cli.options import Place, located
from harness.cli.output import note, print_json, say, warn

if TYPE_CHECKING:
    from harness.edits.why import Revision, RunRecord
    from harness.entries.repository import Repository

_LINES, _NOTES = 14, 3  # of one edit's evidence, and of the ratings of one change


@click.command()
@click.option(
    "--state",
    "states",
    type=click.Choice(["pending", "adopted", "amended", "reverted", "rejected"]),
    multiple=True,
    help="Only edits in this state.",
)
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="At most this many.")
@located
def log_command(place: Place, as_json: bool, states: tuple[str, ...], limit: int | None) -> None:
    """List the edits of every layer and what became of them, newest first.

    \b
    Example:
      harness log --state rejected
    """
    from harness.edits.states import every_edit

    repository = place.repository()
    found = every_edit(repository)[::-1]
    edits = [e for e in found if not states or set(states) & set(view.state_of(e).split(", "))][:limit]
    if as_json:
        print_json([view.as_row(edit) for edit in edits])
    elif edits:
        view.show_list(repository, edits)
    else:
        note("No edit is in that state." if found else "There are no edits yet. `harness refine` makes some.")


@click.command()
@click.argument("entry")
@located
def why_command(place: Place, as_json: bool, entry: str) -> None:
    """Show each change to an entry: its cause, its gate result, and how the runs that saw it fared.

    ENTRY is a name, kind/name or a path, and may have been deleted.

    \b
    Example:
      harness why memory/orders-export
    """
    from harness.edits.why import why

    repository = place.repository()
    story = why(repository, entry, place.workspace)
    if as_json:
        changes = [_as_row(repository, step) for step in story.steps]
        facts = {
            key: getattr(story, key) for key in ("entry", "layer", "path", "exists", "shallow", "teammates")
        }
        runs = {"runs": _counted(story.saw), "other_runs": _counted(story.others)}
        return print_json({**facts, "changes": changes, **runs})
    say(
        f"{story.entry}  {story.path}  ({story.layer if story.exists else 'not in the harness now'})\n",
        bold=True,
    )
    for step in story.steps:
        _show(repository, step)
    if not story.steps:
        say("It has never been committed.\n")
    say(f"Runs here that saw it:  {_fared(story.saw)}")
    say(f"Runs here that did not: {_fared(story.others)}")
    if shared := story.teammates:
        used = f"{shared.shown:,} shown it, {shared.read:,} read it, {shared.called:,} called it"
        say(f"Teammates' runs:        {used}; rated: {shared.good:,} good, {shared.bad:,} bad")
    if story.shallow:
        note(
            "This clone is shallow, so older changes are missing. `git fetch --unshallow` gets them.",
            "yellow",
        )


def _counted(outcomes: "list[RunRecord]") -> dict[str, object]:
    from harness.edits.why import tally

    return {**vars(tally(outcomes))}


def _as_row(repository: "Repository", step: "Revision") -> dict[str, object]:
    from harness.entries.repository import layer_named

    edit = step.edit
    return {
        **{key: getattr(step, key) for key in ("layer", "commit", "time", "author", "subject")},
        "edit": edit and view.in_full(layer_named(repository, step.layer), edit),
        "outcomes": _counted(step.runs),
        "runs": [
            {key: getattr(run, key) for key in ("run", "passed", "rating", "note")} for run in step.runs
        ],
    }


def _show(repository: "Repository", step: "Revision") -> None:
    from harness.base.text import one_line
    from harness.edits.reviewing import review_of
    from harness.entries.repository import layer_named
    from harness.trajectory.descriptions import quoted

    repository, stamp = (
        layer_named(repository, step.layer),
        f"{step.time[:10]}  {step.layer}  {step.commit[:8]}",
    )
    if edit := step.edit:
        say(f"{stamp}  {edit.id}  {edit.header.action}  ({view.state_of(edit)})", "magenta", bold=True)
        view.show_facts(repository, edit)
        review = review_of(repository, edit)
        for problem in review.problems:
            warn(problem)
        lines = quoted(review.events, 400).splitlines()
        say("Evidence:" if lines else "Evidence: it holds no events")
        for line in lines[:_LINES]:
            say(f"  {line}", dim=not line.startswith(" "))
        if lines[_LINES:]:
            say(f"  … the rest: `harness review {edit.id}`", dim=True)
    else:
        say(f"{stamp}  {step.author}: {step.subject}", "cyan", bold=True)
    if step.runs:
        say(f"Runs:     {_fared(step.runs)}")
    for run in [run for run in step.runs if run.note][:_NOTES]:
        say(f"  {run.run} was {run.rating}: {one_line(run.note, 200)}")
    say()


def _fared(outcomes: "list[RunRecord]") -> str:
    from harness.edits.why import tally

    found = tally(outcomes)
    checks = f"; checks: {found.passed} passed, {found.failed} failed" if found.passed + found.failed else ""
    ratings = f"; rated: {found.good} good, {found.bad} bad" if found.good + found.bad else ""
    return f"{found.runs:,}{checks}{ratings}" if found.runs else "none"
