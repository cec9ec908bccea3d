"""The commands that make self-edits and decide on them."""

import sys
from functools import partial
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

import click

from harness.base.layer import LAYERS, Layer
from harness.base.text import as_text
from harness.cli import edits as view
from harness.cli.agents import with_agent
from harness.cli.options import Place, located, with_model, with_trust
from harness.cli.output import note, print_json, say, warn
from harness.cli.values import Count, Dollars, Duration, spending
from harness.cli.working import Session, request_for

if TYPE_CHECKING:
    from collections.abc import Iterator

    from harness.edits.adoption import Decision
    from harness.edits.decisions import Reword
    from harness.edits.edit import Edit
    from harness.entries.repository import Repository
    from harness.service.operations import ForeignSource

_SHOWN = 5  # pending edits; more are listed


@click.command()
@click.argument("reference", metavar="[RUN]", required=False)
@click.option(
    "--from",
    "log",
    metavar="SOURCE",
    help="`claude` or `codex` for this project's sessions; another agent's log; or a pull request's address.",
)
@click.option("--since", type=Duration(), help="Learn from what recurs in the runs of this time, such as 7d.")
@click.option("--instructions", default="", metavar="TEXT", help="What to look at, or what the lesson is.")
@click.option("--max-cost", type=Dollars(), help="Limit for the refiner.")
@click.option("--max-tokens", type=Count(), help="Likewise, input and output together.")
@click.option("--max-turns", type=Count(), help="Likewise, model replies [40].")
@click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
@click.option("--no-daemon", is_flag=True, help="Host the refiner in this process.")
@with_agent(attempts=False)
@with_model
@with_trust
@located
def refine_command(
    place: Place,
    reference: str | None,
    log: str | None,
    since: float | None,
    instructions: str,
    **flags: Any,
) -> None:
    """Learn from a run (the last, if none is named): up to three edits, each a commit to review.

    The model is --model, else `roles.refine`, else the run's own (with --from, the harness's).

    \b
    Example:
      harness refine last --instructions "Why did the first read fail?"
      harness refine --from claude --since 7d --with claude
    """
    import msgspec

    from harness.cli.working import Progress
    from harness.edits.states import every_edit
    from harness.entries.repository import layer_named
    from harness.runtime.request import EXIT_CODES
    from harness.service import operations as ops

    if log and reference is not None:
        raise click.UsageError("Name a run or give --from, not both.")
    sessions = log in ("claude", "codex")
    if since and not sessions and (log or reference is not None):
        raise click.UsageError(
            "--since chooses the runs itself. Give it alone, or with --from claude or codex."
        )
    if log and not (sessions or log.startswith(("http://", "https://"))):
        log = str(click.Path(exists=True, dir_okay=False, resolve_path=True).convert(log, None, None))
    repository, run = (
        (place.repository(), None) if log or since else place.run("last" if reference is None else reference)
    )
    more = {}
    with Session(repository, flags, run) as session:
        request = request_for(repository, place.workspace, **flags)
        if log:
            period = {"seconds": since} if since else {}
            started = session.call(ops.StartRefineFrom(request, log, instructions=instructions, **period))
            refiner, more = started.refiner, {"source": started.source}
            _describe(started.source, session.quiet or sessions)
        elif since:
            refiner = session.call(ops.StartRefineSince(request, since, instructions=instructions))
        else:
            assert run
            refiner = session.call(ops.StartRefine(request, run, instructions=instructions))
        result = session.follow(refiner, Progress(refiner, quiet=session.quiet))
    if session.as_json:
        print_json(msgspec.to_builtins(result) | more)
    else:
        made = {edit.id for edit in result.edits}
        edits = [edit for edit in every_edit(repository) if edit.id in made]
        if result.answer:
            say(as_text(result.answer) + "\n")
        for edit in edits:
            view.show(layer_named(repository, edit.layer), edit, "none")
        view.advise(edits)
        if not edits:
            note("No edit was made.")
    if result.status != "done":
        note(f"{result.status}: {result.reason or ''}", "red")
    if not session.quiet:
        note(f"{result.run}: {spending(result.usage)}", dim=True)
    sys.exit(EXIT_CODES[result.status])


def _describe(source: "ForeignSource", quiet: bool) -> None:
    from harness.base.text import count, one_line

    if not quiet:
        note(f"Read {count(source.events, 'event')} as {source.id}.", dim=True)
    if skipped := source.skipped:
        kinds = one_line(", ".join(f"{kind} ({number})" for kind, number in skipped.items()), 400)
        warn(f"Skipped {count(sum(skipped.values()), 'line')}, damaged or of an unknown type: {kinds}.")


@click.command()
@click.argument("reference", metavar="[ID]", required=False)
@located
def review_command(place: Place, as_json: bool, reference: str | None) -> None:
    """Show the pending edits of every layer, or any one edit: its diff, its reasons and its evidence.

    More than five pending edits are listed, one to a line. It runs none of the harness's code.

    \b
    Example:
      harness review e-7f3a
    """
    from harness.edits.states import every_pending, locate_edit
    from harness.entries.repository import layer_named

    repository = place.repository()
    edits = every_pending(repository) if reference is None else [locate_edit(repository, reference)[1]]
    if as_json:
        rows = [view.in_full(layer_named(repository, edit.layer), edit) for edit in edits]
        return print_json(rows if reference is None else rows[0])
    if len(edits) > _SHOWN:
        view.show_list(repository, edits)
        return note(f"{len(edits):,} edits are pending. `harness review ID` shows one in full.", dim=True)
    for edit in edits:
        view.show(layer_named(repository, edit.layer), edit, "whole" if len(edits) == 1 else "brief")
    view.advise(edits)
    if not edits:
        note("No edit is pending. `harness log` lists the past ones.")


@click.command()
@click.argument("references", metavar="ID...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Every pending edit, oldest first.")
@click.option("--edit", "reword", is_flag=True, help="Reword it in your editor first.")
@click.option("--to", type=click.Choice(LAYERS), help="Put a new entry in this layer instead.")
@with_trust
@located
def accept_command(
    place: Place,
    as_json: bool,
    references: tuple[str, ...],
    everything: bool,
    reword: bool,
    to: Layer | None,
    trust: bool,
) -> None:
    """Adopt edits: each becomes a commit on your branch. Your other work stays as it is.

    Under `adopt: pr` it proposes them instead. Exits 1 if one is neither adopted nor proposed, and says why.

    \b
    Example:
      harness accept e-7f3a --edit
    """
    from harness.base.marker import require_person
    from harness.edits.moving import finish_promotions, redirect
    from harness.edits.states import every_edit, find_edit
    from harness.entries.project import Project
    from harness.entries.repository import layer_named, layers_of

    require_person("accept an edit")
    if bool(references) == everything:
        raise click.UsageError("Name the edits, or give --all. `harness review` shows the pending ones.")
    repository = place.repository()
    known = every_edit(repository)
    named = {find_edit(known, reference).id for reference in references}
    chosen = [e for e in known if e.id in named or (everything and e.state == "pending")]
    if to:
        project = Project.at(place.workspace)
        chosen = [redirect(layer_named(repository, edit.layer), edit, to, project) for edit in chosen]
    rows = []
    for layer in layers_of(repository):
        if own := [edit for edit in chosen if edit.layer == layer.layer]:
            rows += _accept_in(layer, own, place, as_json, reword, trust)
    for line in finish_promotions(repository):
        (note if as_json else say)(line)
    if as_json:
        print_json(rows)
    elif not chosen:
        note("No edit is pending.")
    sys.exit(1 if any(row["note"] for row in rows) else 0)


def _accept_in(
    repository: "Repository", chosen: "list[Edit]", place: Place, as_json: bool, reword: bool, trust: bool
) -> list[dict[str, Any]]:
    from harness.cli.commands import team
    from harness.edits.decisions import amend

    config = view.config_of(repository)
    by_request = [e for e in chosen if e.state == "pending" and config.adopt.get(e.header.kind) == "pr"]
    in_editor = partial(_in_editor, repository.git.setting("core.editor") if reword else None)
    outcomes = []
    direct = [edit for edit in chosen if edit not in by_request]
    for outcome in _accepted(repository, direct, config.sign, in_editor if reword else None):
        outcomes.append(outcome)
        if outcome.note:
            note(outcome.note, "yellow")
        elif not as_json:
            say(f"{outcome.edit.id} is {view.state_of(outcome.edit)}: {outcome.edit.header.entry}")
    rows = [{**view.as_row(outcome.edit), "note": outcome.note} for outcome in outcomes]
    for edit in by_request if reword else ():
        amend(repository, edit, in_editor)
    choices = team.Choices(trust=trust, as_json=as_json)
    results = team.propose(place, [edit.id for edit in by_request], choices) if by_request else []
    rows += [
        {**view.as_row(edit), "note": result.note if result.failed else "", "request": result.as_row()}
        for result in results
        for edit in by_request
        if edit.id in result.edits
    ]
    return rows


def _accepted(
    repository: "Repository", edits: "list[Edit]", sign: bool, reword: "Reword | None"
) -> "Iterator[Decision]":
    """Reworded edits land one at a time, so that leaving the editor loses no earlier wording."""
    from harness.edits.adoption import Decision
    from harness.edits.decisions import accept, accept_all
    from harness.edits.edit import Refused

    results = {} if reword else accept_all(repository, (e for e in edits if e.state != "adopted"), sign)
    for edit in edits:
        try:
            result = (
                accept(repository, edit, sign=sign, reword=reword) if reword else results.get(edit.id, edit)
            )
        except Refused as error:
            result = error
        yield Decision(edit, str(result)) if isinstance(result, Refused) else Decision(result)


def _in_editor(editor: str | None, path: str, text: str) -> str:
    from harness.edits.edit import Refused

    try:
        edited = click.edit(text, editor, extension=PurePosixPath(path).suffix, require_save=False)
    except click.ClickException as error:
        raise Refused(f"the editor did not finish ({error.message})") from error
    return text if edited is None else edited


@click.command()
@click.argument("references", metavar="ID...", nargs=-1, required=True)
@click.option("--reason", default="", metavar="TEXT", help="Why. The refiner is shown this.")
@located
def reject_command(place: Place, as_json: bool, references: tuple[str, ...], reason: str) -> None:
    """Turn edits down, with any that build on them. Live runs stop using them at their next turn.

    If you had proposed one, its request is closed, with the reason as a comment.

    \b
    Example:
      harness reject e-7f3a --reason "That outage is over."
    """
    from harness.base.marker import require_person
    from harness.cli.deciding import reject
    from harness.edits.states import every_edit, find_edit

    require_person("reject an edit")
    repository = place.repository()
    known = every_edit(repository)
    edits = [find_edit(known, reference) for reference in references]
    rejected, closed = reject(repository, edits, reason, place.workspace)
    for edit in () if as_json else rejected:
        say(f"{edit.id} is rejected: {edit.header.entry}")
    for said in closed:
        note(said)
    if as_json:
        print_json([view.as_row(edit) for edit in rejected])
    elif not reason.strip():
        note("With --reason, the refiner also learns why.", dim=True)


@click.command()
@click.argument("reference", metavar="ID")
@click.option("--reason", default="", metavar="TEXT", help="Why. The refiner is shown this.")
@located
def revert_command(place: Place, as_json: bool, reference: str, reason: str) -> None:
    """Undo an adopted edit with a new commit, even inside a squash. A conflict changes nothing.

    \b
    Example:
      harness revert e-7f3a --reason "Exports use commas again."
    """
    from harness.base.marker import require_person
    from harness.cli.deciding import revert
    from harness.edits.states import locate_edit

    require_person("revert an edit")
    repository, edit = locate_edit(place.repository(), reference)
    edit, advice = revert(repository, edit, reason, place.workspace)
    if as_json:
        print_json(view.as_row(edit))
    else:
        say(f"{edit.id} is reverted: {edit.header.entry}")
    if advice:
        note(advice, "yellow")
