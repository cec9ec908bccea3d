"""The one path by which an edit becomes a commit: on a branch of its own, with its evidence."""

import dataclasses
import hashlib
from collections.abc import Sequence

from harness.base.ids import new_id
from harness.base.redaction import Redactor
from harness.base.text import one_line, printable
from harness.edits.edit import (
    BRANCHES,
    REJECTED,
    Citation,
    Draft,
    Edit,
    Header,
    Objection,
    evidence_path,
    trigger_of,
)
from harness.edits.evidence import read_header, write_evidence
from harness.edits.preparing import Author, Prepared, prepare_edit
from harness.edits.states import remember
from harness.entries.repository import layers_of
from harness.git.commits import Content, write_commit
from harness.git.objects import blob_id
from harness.trajectory import events as ev
from harness.trajectory.event import Event, now


def make_edit(author: Author, draft: Draft, citation: Citation) -> Edit:
    """A pending edit. The person's index, files and HEAD are not touched.

    It asks no judge and adopts nothing: an edit that a run will use goes through `edits.live`.
    """
    return commit_edit(author, prepare_edit(author, draft), citation)


def commit_edit(
    author: Author, prepared: Prepared, citation: Citation, objection: Objection | None = None
) -> Edit:
    """With an objection the edit is kept as rejected, and never has a branch that could be adopted."""
    repository, config, edit_id = author.repository, author.config, new_id("e")
    header = _header(edit_id, prepared, _redacted(citation, author.redactor))
    layered = not repository.personal and len(layers_of(repository)) > 1
    events = _without_entries(citation.events) if layered else citation.events
    evidence = write_evidence(header, events, author.redactor, config.evidence == "excerpt")
    files: dict[str, Content] = {repository.prefix + evidence_path(edit_id): ("100644", evidence)}
    for path, change in prepared.changes.items():
        files[repository.outer(path)] = change.after and (change.after[0], prepared.files[path] or b"")
    message, branch = message_of(header, evidence), None if objection else BRANCHES + edit_id
    commit = write_commit(repository.git, prepared.parent, files, message, ref=branch, sign=config.sign)
    header = dataclasses.replace(read_header(evidence), patch="")
    edit = Edit(edit_id, "pending", commit, header, blob_id(evidence, commit), layer=repository.layer)
    if objection is None:
        remember(repository, edit)
        return edit
    write_commit(repository.git, commit, {}, author.redactor.text(objection.message), ref=REJECTED + edit_id)
    return dataclasses.replace(edit, state="rejected", verdict=objection.reason, rejected_by=objection.by)


def _without_entries(events: Sequence[Event]) -> list[Event]:
    """What the harness showed the run may be from another layer, which this one's readers cannot see."""
    asked = {e.seq for e in events if isinstance(e, ev.HostCalled) and e.name.startswith("harness.")}
    return [
        event
        for event in events
        if not (
            isinstance(event, ev.HarnessChanged | ev.SkillsUsed)
            or (isinstance(event, ev.Message) and (event.shown or event.sender == "harness"))
            or (isinstance(event, ev.HostAnswered) and event.call in asked)
        )
    ]


def _redacted(citation: Citation, redactor: Redactor) -> Citation:
    """The name of a recorded or embedded model, or of another agent's log, may be a path."""
    run, origin, model = (
        name and redactor.text(name) for name in (citation.run, citation.origin, citation.model)
    )
    return dataclasses.replace(citation, run=run, origin=origin, model=model)


def _header(edit_id: str, prepared: Prepared, citation: Citation) -> Header:
    draft = prepared.draft
    old = {line[1:] for line in prepared.patch.split("\n") if line.startswith(" ")}
    fresh = [line for line in (draft.body or draft.reason).split("\n") if line not in old]
    return Header(
        edit=edit_id,
        time=now(),
        action=draft.action,
        kind=draft.kind,
        name=draft.name,
        summary=_plain(prepared.summary, 64),
        reason=_plain(draft.reason, 1500),
        expect=_plain(draft.expect, 500),
        run=citation.run and _plain(citation.run, 200),
        span=citation.span,
        log_sha256=citation.log_sha256,
        origin=citation.origin and _plain(citation.origin, 200),
        refiner=citation.refiner,
        model=citation.model and _plain(citation.model, 200),
        trigger=trigger_of(citation, "\n".join(fresh)),
        follows=prepared.follows,
        moved=draft.moved,
        needs_person=prepared.needs_person,
        digest=prepared.digest,
        files=prepared.changes,
        patch=prepared.patch,
    )


def _plain(text: str, width: int) -> str:
    """On one line, so that a model's words cannot pass for a trailer."""
    return printable(one_line(text, width))


def message_of(header: Header, evidence: bytes) -> str:
    reasons = {"Why": header.reason or "no reason was given.", "Expect": header.expect}
    trailers = {
        "Edit-Id": header.edit,
        "Run": header.run and header.cited,
        "Origin": header.origin,
        "Evidence": evidence_path(header.edit),
        "Evidence-SHA256": hashlib.sha256(evidence).hexdigest(),
        "Model": header.model,
    }
    blocks = (
        "".join(f"{key}: {text}\n" for key, text in block.items() if text) for block in (reasons, trailers)
    )
    return "\n".join([f"{header.kind}: {header.summary}\n", *blocks])
