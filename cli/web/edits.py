"""Edits and their history for the page, and decisions, each of which returns what to tell the person."""

import contextlib
import functools
from pathlib import Path

from harness.base.conversation import Json
from harness.base.text import printable
from harness.cli import edits as view
from harness.cli.output import note
from harness.cli.web.runs import rows_of
from harness.edits import decisions
from harness.edits.adoption import FOR_A_PERSON, when_accepted
from harness.edits.edit import Edit, Refused
from harness.edits.reviewing import review_of
from harness.edits.states import all_edits, find_edit
from harness.entries.repository import Repository
from harness.entries.trees import tree_at
from harness.git.history import log
from harness.proof.gate import recorded
from harness.proof.statistics import Summary
from harness.proof.suite import latest_summaries
from harness.runtime.request import RunRequest

_DECIDED = 200  # the latest that are listed
_REQUEST = {"opened": "Opened", "updated": "Updated", "pushed": "Open its request"}
_COMMITS = 100
_tree_of = functools.lru_cache(maxsize=4096)(tree_at)  # A commit's id names one tree for ever.


def listed(repository: Repository) -> list[Json]:
    """Oldest first."""
    edits = all_edits(repository)
    old = {edit.id for edit in [edit for edit in edits if edit.state != "pending"][:-_DECIDED]}
    return [_brief(edit) for edit in edits if edit.id not in old]


def under_review(repository: Repository, reference: str) -> Json:
    edit = find_edit(all_edits(repository), reference)
    header, review = edit.header, review_of(repository, edit)
    need = header.needs_person
    return {
        **_brief(edit),
        "diff": printable(review.diff),
        "rows": list(rows_of(review.events)),
        # A log's first event is never kept, and says nothing of what happened.
        "left_out": max(header.left_out - (header.span is not None and header.span[0] == 1), 0),
        "problems": [printable(problem) for problem in review.problems],
        "caution": need and f"{FOR_A_PERSON.get(need, need)}.".replace("it ", "It ", 1),
        "run_is_here": (header.run or "").startswith("r-") and (repository.runs / str(header.run)).is_dir(),
        "by_request": view.config_of(repository).adopt.get(header.kind) == "pr",
        "gate": _gate(repository, edit),
    }


def accept(repository: Repository, reference: str, seen: str) -> str:
    """It never proposes: that sends text off the machine, so the person must have asked for just that."""
    edit = _as_seen(repository, reference, seen)
    outcome = when_accepted(repository, view.config_of(repository), edit)
    return printable(outcome.note or f"Adopted {edit.header.entry}, as commit {outcome.edit.commit[:7]}.")


def propose(repository: Repository, reference: str, seen: str, request: RunRequest) -> str:
    from harness.features.team import branches, proposing
    from harness.features.team.branches import fetch
    from harness.service.server import InProcess

    edit = _as_seen(repository, reference, seen)
    remote, config, said = fetch(repository), view.config_of(repository), []
    with contextlib.closing(InProcess(note)) as client:
        for bundle in branches.bundles(repository, remote, [edit.id], False):
            proposal = client.run(proposing.prepare(client.host, request, config, remote, bundle, None))
            try:
                sent = proposing.send(repository, remote, proposal)
            except Refused as error:
                raise Refused(f"{edit.id} was not proposed: {str(error).rstrip('.')}.") from error
            said += [
                f"Pushed {bundle.branch}.",
                sent.note,
                sent.url and f"{_REQUEST[sent.status]}: {sent.url}",
            ]
    return printable(" ".join(filter(None, said)) or "There is nothing to propose.")


def reject(repository: Repository, reference: str, seen: str, reason: str, workspace: Path) -> str:
    edit = _as_seen(repository, reference, seen)
    first, *stacked = decisions.reject(repository, edit, reason, workspace=workspace)
    others = f", with what builds on it: {', '.join(edit.id for edit in stacked)}" if stacked else ""
    return printable(f"Rejected {first.header.entry}{others}.")


def revert(repository: Repository, reference: str, seen: str, reason: str, workspace: Path) -> str:
    edit = _as_seen(repository, reference, seen)
    decisions.revert(repository, edit, reason, sign=view.config_of(repository).sign, workspace=workspace)
    return printable(f"Reverted {edit.header.entry}.")


def _gate(repository: Repository, edit: Edit) -> Json:
    if (report := recorded(repository, edit.id)) is None:
        return None
    levels = [
        {
            "name": name,
            "status": level.status,
            "summary": printable(level.summary),
            "findings": [
                {"severity": each.severity, "text": printable(str(each))} for each in level.findings
            ],
        }
        for name, level in report.levels.named()
    ]
    outdated = edit.state == "pending" and report.head != edit.commit
    return {"passed": report.passed, "head": report.head, "outdated": outdated, "levels": levels}


def _as_seen(repository: Repository, reference: str, seen: str) -> Edit:
    edit = find_edit(all_edits(repository), reference)
    if edit.commit != seen:
        raise Refused(f"{edit.id} has changed since the page showed it. Look at it again.")
    return edit


def _brief(edit: Edit) -> dict[str, Json]:
    return {key: printable(v) if isinstance(v, str) else v for key, v in view.as_row(edit).items()}


def commits(repository: Repository) -> list[Json]:
    """Newest first."""
    if (head := repository.head()) is None:
        return []
    recent = log(repository.git, [head], map(str, repository.paths), first_parent=True, limit=_COMMITS)
    summaries, edits = latest_summaries(repository), all_edits(repository, head)
    found = []
    for each in recent:
        summary = summaries.get(_tree_of(repository, each.id)) if summaries else None
        about = {"time": each.committed, "author": printable(each.author), "subject": printable(each.subject)}
        brought = [edit.id for edit in edits if edit.commit == each.id]
        found.append({"commit": each.id, **about, "edits": brought, "eval": summary and _measured(summary)})
    return found


def _measured(summary: Summary) -> Json:
    attempts, cost = summary.passed + summary.failed, summary.usage.cost_usd
    return {
        "rate": summary.pass_rate,
        "interval": summary.interval,
        "cost": cost / attempts if attempts and cost is not None else None,
        "model": summary.model,
        "cases": len(summary.cases),
        # Only figures with the same `basis` can be compared.
        "basis": str(hash((summary.model, *sorted(case.name for case in summary.cases)))),
    }
