import sys
from pathlib import PurePosixPath

import click

from harness.cli import edits as view
from harness.cli.options import Place, located
from harness.cli.output import note, print_json, say


@click.command()
@click.argument("references", metavar="ID...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Every pending edit, oldest first.")
@click.option("--edit", "reword", is_flag=True, help="Reword it in your editor first.")
@located
def command(place: Place, as_json: bool, references: tuple[str, ...], everything: bool, reword: bool) -> None:
    """Adopt edits: each becomes a commit on your branch. Your other work stays as it is.

    Exits 1 if one stays pending, and says why.

    \b
    Example:
      harness accept e-7f3a --edit
    """
    from harness.improve.edits.adoption import Candidate, Outcome, when_accepted
    from harness.improve.edits.edit import Refused
    from harness.improve.edits.states import all_edits, find_edit

    if bool(references) == everything:
        raise click.UsageError("Name the edits, or give --all. `harness review` shows the pending ones.")
    repository = place.repository()
    known, config = all_edits(repository), view.config_of(repository)
    named = {find_edit(known, reference).id for reference in references}
    outcomes = []
    for edit in (e for e in known if e.id in named or (everything and e.state == "pending")):
        try:
            candidate = Candidate(repository, config, edit, reword=_in_editor if reword else None)
            outcome = Outcome(edit) if edit.state == "adopted" and not reword else when_accepted(candidate)
        except Refused as error:
            outcome = Outcome(edit, str(error))
        outcomes.append(outcome)
        if outcome.note:
            note(outcome.note, "yellow")
        elif not as_json:
            say(f"{edit.id} is {view.state_of(outcome.edit)}: {edit.header.entry}")
    if as_json:
        print_json([{**view.as_row(outcome.edit), "note": outcome.note} for outcome in outcomes])
    elif not outcomes:
        note("No edit is pending.")
    sys.exit(1 if any(outcome.note for outcome in outcomes) else 0)


def _in_editor(path: str, text: str) -> str:
    edited = click.edit(text, extension=PurePosixPath(path).suffix, require_save=False)
    return text if edited is None else edited
