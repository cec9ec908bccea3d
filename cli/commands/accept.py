import sys
from functools import partial
from pathlib import PurePosixPath

import click

from harness.cli import edits as view
from harness.cli.options import Place, located, with_trust
from harness.cli.output import note, print_json, say


@click.command()
@click.argument("references", metavar="ID...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Every pending edit, oldest first.")
@click.option("--edit", "reword", is_flag=True, help="Reword it in your editor first.")
@with_trust
@located
def command(
    place: Place, as_json: bool, references: tuple[str, ...], everything: bool, reword: bool, trust: bool
) -> None:
    """Adopt edits: each becomes a commit on your branch. Your other work stays as it is.

    Under `adopt: pr` it proposes them instead. Exits 1 if one is neither adopted nor proposed, and says why.

    \b
    Example:
      harness accept e-7f3a --edit
    """
    from harness.cli import proposing
    from harness.improve.edits.adoption import Candidate, Outcome, when_accepted
    from harness.improve.edits.decisions import amend
    from harness.improve.edits.edit import Refused
    from harness.improve.edits.states import all_edits, find_edit
    from harness.runtime.marker import require_person

    require_person("accept an edit")
    if bool(references) == everything:
        raise click.UsageError("Name the edits, or give --all. `harness review` shows the pending ones.")
    repository = place.repository()
    known, config = all_edits(repository), view.config_of(repository)
    named = {find_edit(known, reference).id for reference in references}
    chosen = [e for e in known if e.id in named or (everything and e.state == "pending")]
    by_request = [e for e in chosen if e.state == "pending" and config.adopt.get(e.header.kind) == "pr"]
    in_editor = partial(_in_editor, repository.git.maybe("config", "core.editor") if reword else None)
    outcomes = []
    for edit in (e for e in chosen if e not in by_request):
        try:
            candidate = Candidate(repository, config, edit, reword=in_editor if reword else None)
            outcome = Outcome(edit) if edit.state == "adopted" and not reword else when_accepted(candidate)
        except Refused as error:
            outcome = Outcome(edit, str(error))
        outcomes.append(outcome)
        if outcome.note:
            note(outcome.note, "yellow")
        elif not as_json:
            say(f"{edit.id} is {view.state_of(outcome.edit)}: {edit.header.entry}")
    rows = [{**view.as_row(outcome.edit), "note": outcome.note} for outcome in outcomes]
    for edit in by_request if reword else ():
        amend(repository, edit, in_editor)
    choices = proposing.Choices(trust=trust, as_json=as_json)
    results = proposing.propose(place, [edit.id for edit in by_request], choices) if by_request else []
    rows += [
        {**view.as_row(edit), "note": result.note if result.failed else "", "request": result.as_row()}
        for result in results
        for edit in by_request
        if edit.id in result.edits
    ]
    if as_json:
        print_json(rows)
    elif not chosen:
        note("No edit is pending.")
    sys.exit(1 if any(row["note"] for row in rows) else 0)


def _in_editor(editor: str | None, path: str, text: str) -> str:
    from harness.improve.edits.edit import Refused

    try:
        edited = click.edit(text, editor, extension=PurePosixPath(path).suffix, require_save=False)
    except click.ClickException as error:
        raise Refused(f"the editor did not finish ({error.message})") from error
    return text if edited is None else edited
