"""The commands that exchange edits with a team's remote."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from harness.base.errors import HarnessError
from harness.cli import asking
from harness.cli import edits as view
from harness.cli.agents import with_agent
from harness.cli.options import Place, located, with_model, with_trust
from harness.cli.output import note, print_json, say

if TYPE_CHECKING:
    from harness.entries.repository import Repository
    from harness.features.team.branches import Remote
    from harness.features.team.proposing import Proposal
    from harness.features.team.syncing import Synced
    from harness.proof.gate import LevelName

_GROUPS = ("merged", "adopted", "reverted", "rejected")


@click.command()
@click.argument("references", metavar="[ID]...", nargs=-1)
@click.option("--together", is_flag=True, help="One request for them all.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask before sending.")
@click.option("--dry-run", is_flag=True, help="Gate and show each request, and send nothing.")
@click.option("--level", type=click.Choice(["static", "replay", "live"]), help="Gate up to this level.")
@with_agent()
@with_model
@with_trust
@located
def propose_command(place: Place, references: tuple[str, ...], **flags: Any) -> None:
    """Open a pull request for each edit, or for every edit that the team does not have.

    Its branch is the remote's default branch and the edit, with none of your other commits. It is gated
    first. Running this again updates the same request. Exits 1 if one was not sent.

    \b
    Example:
      harness propose e-7f3a --dry-run
    """
    from harness.base.marker import require_person

    require_person("propose an edit")
    choices = Choices(**flags)
    results = propose(place, references, choices)
    if choices.as_json:
        print_json([result.as_row() for result in results])
    elif not results:
        note("There is no edit to propose. `harness refine` makes some.")
    sys.exit(1 if any(result.failed for result in results) else 0)


@click.command()
@located
def sync_command(place: Place, as_json: bool) -> None:
    """Bring in the team's merged edits, and keep its closed requests as rejections.

    In each layer that has a remote, it fast-forwards the default branch if you are on it, and moves no other.
    Exits 1 if it could not. Under `share_use` it also exchanges counts of how entries are used.

    \b
    Example:
      harness sync
    """
    from harness.edits.moving import finish_promotions
    from harness.features.team.syncing import sync

    repository = place.repository()
    layers, found, failed = _with_remotes(repository), [], False
    for layer in layers:
        if len(layers) > 1 and not as_json:
            say(f"The {layer.layer} layer:", bold=True)
        try:
            found.append(sync(layer))
        except HarnessError as error:
            if layer is layers[-1] and not found:
                raise
            note(str(error), "red")
            failed = True
        else:
            if not as_json:
                _show(found[-1])
    moves = finish_promotions(repository)
    if as_json:
        rows = {name: [view.as_row(e) for each in found for e in getattr(each, name)] for name in _GROUPS}
        flags = {name: any(getattr(each, name) for each in found) for name in ("moved", "blocked")}
        reopened, notes = ([x for each in found for x in getattr(each, n)] for n in ("reopened", "notes"))
        print_json({"remote": found[0].remote, **flags, **rows, "reopened": reopened, "notes": notes + moves})
    for line in () if as_json else moves:
        say(line)
    sys.exit(1 if failed or any(each.blocked for each in found) else 0)


def _with_remotes(repository: "Repository") -> "list[Repository]":
    """With none, the nearest, whose error then says what to do."""
    from harness.entries.repository import layers_of
    from harness.git.remotes import remote_names

    return [each for each in layers_of(repository) if remote_names(each.git)] or [repository]


def _show(synced: "Synced") -> None:
    ours = {edit.id for edit in synced.merged}
    for name in _GROUPS:
        for edit in (e for e in getattr(synced, name) if name != "adopted" or e.id not in ours):
            verdict = f" ({edit.verdict})" if edit.verdict else ", amended" if edit.amended else ""
            say(f"{edit.id} is {name}: {edit.header.entry}{verdict}")
    for reopened in synced.reopened:
        say(f"{reopened} is no longer rejected: its request is open again.")
    if synced.moved:
        say(f"Fast-forwarded to {synced.remote}.")
    elif not (synced.blocked or synced.reopened or any(getattr(synced, name) for name in _GROUPS)):
        say(f"Fetched {synced.remote}. No edit here has changed.")
    for line in synced.notes:
        note(line, "yellow")


@dataclass(frozen=True)
class Choices:
    together: bool = False
    yes: bool = False
    dry_run: bool = False
    level: "LevelName | None" = None
    model: str | None = None
    base_url: str | None = None
    trust: bool = False
    as_json: bool = False


@dataclass(frozen=True)
class Result:
    edits: list[str]
    branch: str
    status: str  # opened, updated, pushed, dry-run, declined or refused
    proposal: "Proposal | None" = None
    url: str | None = None
    note: str = ""

    @property
    def failed(self) -> bool:
        return self.status in ("declined", "refused")

    def as_row(self) -> dict[str, object]:
        made = self.proposal
        return {
            **{key: getattr(self, key) for key in ("edits", "branch", "status", "url", "note")},
            **{key: getattr(made, key, None) for key in ("title", "body", "files")},
            "commit": made and made.built.commit,
            "gate": made and made.report,
        }


def propose(place: Place, references: Sequence[str], choices: Choices) -> list[Result]:
    """One for each request. One that fails does not hold up the others."""
    from harness.edits.states import locate_edit

    repository = place.repository()
    named: dict[Repository, list[str]] = {}
    for reference in references:
        named.setdefault(locate_edit(repository, reference)[0], []).append(reference)
    shared = [each for each in _with_remotes(repository) if each == repository or not each.personal]
    wanted = named or {each: [] for each in shared or [repository]}
    return [result for each, ids in wanted.items() for result in _propose(each, place, ids, choices)]


def _propose(
    repository: "Repository", place: Place, references: Sequence[str], choices: Choices
) -> list[Result]:
    from harness.cli import suites
    from harness.features.team.branches import bundles, fetch
    from harness.features.team.proposing import prepare
    from harness.runtime.request import RunRequest

    remote, config = fetch(repository), view.config_of(repository)
    if not (found := bundles(repository, remote, references, choices.together)):
        return []
    request = RunRequest(
        str(repository.folder),
        str(place.workspace),
        dict(os.environ),
        trust=choices.trust,
        model=choices.model,
        base_url=choices.base_url,
    )
    results = []
    with suites.hosting(repository, choices.trust) as (client, _):
        for bundle in found:
            edits, proposal = [edit.id for edit in bundle.edits], None
            try:
                proposal = client.run(prepare(client.host, request, config, remote, bundle, choices.level))
                result = Result(edits, bundle.branch, *_offer(repository, remote, proposal, choices))
            except HarnessError as error:
                cause = f"{bundle.branch} was not proposed: {str(error).rstrip('.')}."
                result = Result(edits, bundle.branch, "refused", proposal, note=cause)
            _tell(result, remote, choices)
            results.append(result)
    return results


def _offer(
    repository: "Repository", remote: "Remote", proposal: "Proposal", choices: Choices
) -> "tuple[str, Proposal, str | None, str]":
    from harness.features.team.proposing import require_passed, send
    from harness.proof.gate.rendering import lines

    if not proposal.report.passed:
        for line, colour in lines(proposal.report):
            note(line, colour)
    require_passed(proposal)
    asks = asking.attended() and not (choices.yes or choices.dry_run)
    if asks:
        note(f"{proposal.title}\n\n{proposal.body}")
    to, base = remote.pushed_to, remote.tracking if remote.fork else remote.default
    note(f"To {to.name} ({to.url}), as {proposal.built.branch}, for {base}:", bold=True)
    for path, size in proposal.files.items():
        note(f"  {path}  ({'deleted' if size is None else f'{size:,} bytes'})")
    note(f"  and the request's text, which quotes them. The gate {proposal.report}.")
    if choices.dry_run:
        return "dry-run", proposal, None, "Nothing was sent."
    if asks and not click.confirm("Send it?", err=True):
        return "declined", proposal, None, "Nothing was sent."
    sent = send(repository, remote, proposal)
    return sent.status, proposal, sent.url, sent.note


def _tell(result: Result, remote: "Remote", choices: Choices) -> None:
    if result.note:
        note(result.note, "yellow")
    if choices.as_json or result.failed or result.proposal is None:
        return None
    if result.status in ("opened", "updated"):
        return say(f"{result.status.capitalize()} {result.url} for {', '.join(result.edits)}")
    if result.status == "pushed":
        where = f"at {result.url}" if result.url else f"into {remote.default}"
        say(
            f"Pushed {result.branch}. Open or update its request {where} with this title and text:\n",
            bold=True,
        )
    say(f"{result.proposal.title}\n\n{result.proposal.body}")
