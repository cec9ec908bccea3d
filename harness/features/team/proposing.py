"""Proposing: a request is prepared whole on this machine, so that a person can see it, and then sent."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from harness.base.redaction import Redactor
from harness.base.settings import Config
from harness.edits.edit import EVIDENCE, Refused
from harness.edits.patches import added_text
from harness.edits.requests import Offered, note_offered
from harness.entries.repository import Repository
from harness.features.team.branches import Built, Bundle, Remote, build, note_pushed, push
from harness.features.team.forges.finding import new_request_link, team_forge
from harness.features.team.forges.interface import Forge, NoForge, PullRequest
from harness.features.team.wording import body_of, title_of
from harness.git.history import differences, patch_text
from harness.proof.gate import GateReport, LevelName, gate, markdown
from harness.runtime.request import RunRequest
from harness.runtime.secrets import redactor_for

if TYPE_CHECKING:
    from harness.runtime.host import Host


@dataclass(frozen=True)
class Proposal:
    built: Built
    files: Mapping[str, int | None]  # all that the branch changes, with its size in bytes; None if deleted
    title: str
    body: str
    report: GateReport


@dataclass(frozen=True)
class Sent:
    """`pushed`: the branch is there, and the person opens or updates the request."""

    status: Literal["opened", "updated", "pushed"]
    url: str | None
    note: str = ""


async def prepare(
    host: "Host", request: RunRequest, config: Config, remote: Remote, bundle: Bundle, level: LevelName | None
) -> Proposal:
    """Nothing of it leaves the machine, and the checkout is not touched."""
    repository = Repository.open(request.harness)
    redactor = redactor_for(config, request.workspace, request.environ)
    built = await asyncio.to_thread(build, repository, remote, bundle, config.sign)
    files, diff = await asyncio.to_thread(_changes, repository, built, redactor)
    report = await gate(host, request, base=remote.base, head=built.commit, level=level)
    # The text gives the edits already, and there a model's words are fenced.
    result = markdown(replace(report, edits=(), base_reason=remote.tracking))
    body = await asyncio.to_thread(body_of, repository, built.edits, diff, result, redactor)
    return Proposal(built, files, title_of(built.edits, redactor), body, report)


def require_passed(proposal: Proposal) -> None:
    if errors := proposal.report.errors:
        raise Refused(f"the gate failed. {errors[0]}")


def send(repository: Repository, remote: Remote, proposal: Proposal) -> Sent:
    """Push the branch, and open its request or bring that up to date."""
    sent = _sent(repository, remote, proposal)
    for edit in proposal.built.edits:
        note_offered(repository, edit.id, Offered(proposal.built.branch, sent.url))
    return sent


def _sent(repository: Repository, remote: Remote, proposal: Proposal) -> Sent:
    built = proposal.built
    require_passed(proposal)
    try:
        forge = team_forge(repository.git, remote)
        existing, trouble = _open_request(forge, built.branch), ""
    except NoForge as error:
        existing, trouble = None, str(error)
    if remote.branches.get(built.branch) != built.commit:
        push(repository, remote, built.branch, built.commit)
    note_pushed(repository, built)
    try:
        if existing:
            forge.update(existing.number, proposal.body)
            return Sent("updated", existing.url)
        if not trouble:
            return Sent("opened", forge.open(built.branch, remote.default, proposal.title, proposal.body))
    except NoForge as error:
        trouble = str(error)
    return Sent(
        "pushed",
        existing.url if existing else new_request_link(repository.git, remote, built.branch),
        trouble,
    )


def _open_request(forge: Forge, branch: str) -> PullRequest | None:
    requests = sorted(forge.requests(branch), key=lambda request: (request.state == "open", request.number))
    if requests and requests[-1].state == "closed":
        raise Refused(f"its request, {requests[-1].url}, was closed. Reopen that, or run `harness sync`")
    return requests[-1] if requests and requests[-1].state == "open" else None


def _changes(repository: Repository, built: Built, redactor: Redactor) -> tuple[dict[str, int | None], str]:
    """The files, and the diff of those that are not evidence."""
    git, span = repository.git, (built.base, built.commit)
    paths = list(differences(git, *span))
    diffs = []
    for path in paths:
        diff = patch_text(git, *span, [path])
        # The gate knows a secret by its shape. Only this machine knows the values of its own variables.
        if (secret := redactor.holds_secret(added_text(diff)) or "").startswith("the value of"):
            raise Refused(f"{path} holds {secret}. Reject the edit, and make it again without that")
        if not path.startswith(repository.prefix + EVIDENCE):
            diffs.append(diff)
    blobs = git.blobs(f"{built.commit}:{path}" for path in paths)
    sizes = {path: None if data is None else len(data) for path, data in zip(paths, blobs, strict=True)}
    return sizes, "".join(diffs)
