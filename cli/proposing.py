"""Proposing at the terminal: show what will leave the machine, ask, and send."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import click

from harness.cli import asking
from harness.cli.options import Place
from harness.cli.output import note, say
from harness.errors import HarnessError

if TYPE_CHECKING:
    from harness.improve.gate import LevelName
    from harness.improve.team.proposing import Proposal
    from harness.improve.team.remote import Remote
    from harness.repo.repository import Repository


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
    from harness.cli import edits as view
    from harness.cli import suites
    from harness.improve.team.branches import bundles
    from harness.improve.team.proposing import prepare
    from harness.improve.team.remote import fetch
    from harness.runtime.request import RunRequest

    repository = place.repository()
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
    from harness.improve.gate.rendering import lines
    from harness.improve.team.proposing import require_passed, send

    if not proposal.report.passed:
        for line, colour in lines(proposal.report):
            note(line, colour)
    require_passed(proposal)
    asks = asking.attended() and not (choices.yes or choices.dry_run)
    if asks:
        note(f"{proposal.title}\n\n{proposal.body}")
    note(f"To {remote.name} ({remote.url}), as {proposal.built.branch}, for {remote.default}:", bold=True)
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
