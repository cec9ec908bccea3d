"""The rules level: the base's judge reads each changed entry. It is one model call for each."""

import asyncio
from collections.abc import Iterator
from dataclasses import replace

from harness.base.text import count, one_line
from harness.edits.edit import NO_VERDICT
from harness.edits.judge import Judge, against_rules
from harness.edits.patches import patch_of
from harness.entries.names import root_of
from harness.git.objects import listed
from harness.models.interface import ModelChoice, ModelError
from harness.models.providers import PROVIDERS
from harness.proof.gate.change import Change, trusted
from harness.proof.gate.report import Finding, Reading, status_of
from harness.runtime.host import Host
from harness.runtime.request import RunRequest

CAP = "`gate.cost`"


def budget_of(change: Change) -> float | None:
    policy = change.policy
    return policy.limits.cost if policy.gate.cost is None else policy.gate.cost


def model_of(change: Change, request: RunRequest) -> ModelChoice:
    policy = change.policy
    return ModelChoice(request.model or policy.model, request.environ, request.base_url, known=policy.models)


def no_model(change: Change, request: RunRequest, role: str | None = None) -> str | None:
    """Why the base's model may not be asked. One that would only be discovered or embedded is not used."""
    if change.founding:
        return "There is no harness in the base to go by."
    keys = (key for provider in PROVIDERS.values() if provider.default for key in provider.keys)
    named = role or request.model or request.base_url or change.policy.model
    if not named and not any(request.environ.get(key, "").strip() for key in keys):
        return "No provider's key is set, and no model is named. Set a key, or give --model."
    if not trusted(change, request, change.before):
        return "It uses the base's models, which needs `harness trust` or --trust."
    return None


async def rules_level(host: Host, change: Change, request: RunRequest, strict: bool) -> Reading:
    """An entry on which the judge gives no verdict is an error if `strict`, and else leaves it `not run`."""
    rules, role = change.policy.rules, change.policy.roles.get("judge")
    entries = await asyncio.to_thread(lambda: list(_changed_entries(change)))
    if not entries:
        return Reading("not run", "No entry changed.")
    if not rules:
        return Reading("not run", "The base's harness.yaml has no `rules`.")
    if reason := await asyncio.to_thread(no_model, change, request, role):
        return Reading("not run", reason, unread=len(entries))
    choice = model_of(change, request)
    findings: list[Finding] = []
    judge, read, outage = None, 0, ""
    try:
        model = await host.models.open(replace(choice, name=role, base_url=None) if role else choice)
        judge = Judge(model, budget_of(change), CAP)
        for path, patch, afterwards in entries:
            objection = await against_rules(judge, rules, patch, afterwards)
            if objection and objection.by == NO_VERDICT:
                findings.append(Finding("judge", path, objection.reason, "error" if strict else "warning"))
                continue
            read += 1
            findings += [Finding("rule", path, objection.reason)] if objection else []
    except ModelError as error:  # A rule that is already found broken still counts.
        outage = one_line(str(error), 400)
    said = (
        f"{judge.name} read {read} of {count(len(entries), 'changed entry', 'changed entries')}"
        if judge
        else ""
    )
    return Reading(
        status_of(findings, shown=read == len(entries)),
        f"{said} against {count(len(rules), 'rule')}. {outage}".strip() if judge else outage,
        tuple(findings),
        len(entries) - read,
        judge.usage.cost_usd if judge else 0.0,
    )


def _changed_entries(change: Change) -> Iterator[tuple[str, str, dict[str, bytes]]]:
    """Each with its path, its patch and its files, from the files themselves, whatever evidence says."""
    repository, git = change.repository, change.repository.git
    patches: dict[str, str] = {}
    for path, each in change.files.items():
        if change.kind_at(path):
            old, new = change.content(each.before), change.content(each.after)
            root, mode = root_of(change.inside(path)), (each.after or each.before or ("",))[0]
            patches[root] = patches.get(root, "") + patch_of(change.inside(path), mode, old, new)
    for root, patch in patches.items():
        existed = change.base.fork and git.resolve(f"{change.base.fork}:{repository.outer(root)}")
        files = listed(git, change.head, [repository.outer(root)]) if existed else {}
        contents = (data or b"" for data in git.blobs(oid for _, oid in files.values()))
        yield repository.outer(root), patch, dict(zip(map(change.inside, files), contents, strict=True))
