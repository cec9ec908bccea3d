"""A request's text. What a model or a cell wrote stays inside a fence, and sets nothing off on the forge."""

import re
from collections.abc import Sequence

from harness.base.redaction import Redactor
from harness.base.text import clip, count, fenced, one_line, printable
from harness.edits.adoption import FOR_A_PERSON
from harness.edits.edit import Edit, evidence_path
from harness.edits.evidence import Evidence, evidence_of
from harness.entries.repository import Repository
from harness.trajectory.descriptions import quoted

MAX_BODY = 65_536  # GitHub's limit, in characters
_JOINER = "\u2060"  # has no width, and ends a word for the forge
_CLOSES = re.compile(
    r"(?i)\b(clo|fi|res|imp)(?=(?:s(?:e[sd]?|ing)|x(?:e[sd]|ing)?|olv(?:e[sd]?|ing)|lement(?:s|ed|ing)?)\b"
    r"[\s:]{1,20}(?:issues?\s{1,20})?(?:[\w./-]{0,200}#\d|GH-\d|https?://|[A-Z]{2,10}-\d))"
)
_MENTION = re.compile(r"(?<![A-Za-z0-9])@(?=\w)")


def inert(text: str) -> str:
    """For a title or a commit's message, which no fence protects."""
    return _MENTION.sub(f"@{_JOINER}", _CLOSES.sub(rf"\1{_JOINER}", text))


def title_of(edits: Sequence[Edit], redactor: Redactor) -> str:
    header = edits[0].header
    more = f", and {count(len(edits) - 1, 'more edit')}" if edits[1:] else ""
    return inert(printable(one_line(redactor.text(f"{header.kind}: {header.summary}"), 120))) + more


def body_of(repository: Repository, edits: Sequence[Edit], diff: str, gate: str, redactor: Redactor) -> str:
    """`diff` is the branch's, so it has any rewording; `gate` is Markdown."""
    undo = "\n".join(f"harness revert {edit.id} --reason TEXT" for edit in reversed(edits))
    gate = redactor.text(gate)
    gate = gate.strip() if len(gate) <= 16_000 else fenced(clip(gate, 16_000))
    ending = [
        gate,
        "## To undo it",
        "Close this request with a comment, and `harness sync` tells everyone's refiner why. After a merge:",
        fenced(undo, "sh"),
    ]
    evidence = [evidence_of(repository, edit) for edit in edits]
    for room in (24_000, 6000, 1500):
        blocks = [block for edit in edits for block in _lesson(edit, room // len(edits), redactor)]
        blocks += ["## The change", fenced(clip(redactor.text(diff), room), "diff")]
        for each in evidence:
            blocks += _evidence(repository, each, room // len(edits), redactor)
        if len(body := _joined([*blocks, *ending])) <= MAX_BODY:
            return body
    return _joined([f"{count(len(edits), 'edit')}, too long to quote. Read the commits.", *ending])


def _joined(blocks: Sequence[str]) -> str:
    # A squash can make this text a commit's message, where a fence means nothing.
    return _CLOSES.sub(rf"\1{_JOINER}", "\n\n".join(blocks)) + "\n"


def _lesson(edit: Edit, room: int, redactor: Redactor) -> list[str]:
    header = edit.header
    facts = {
        "Entry": f"{header.entry} ({header.action})",
        "Lesson": header.summary,
        "Why": header.reason,
        "Expect": header.expect,
        "From": ", written by ".join(filter(None, [header.cited, header.model])),
    }
    text = "\n".join(
        f"{label + ':':<8}{one_line(redactor.text(value), 1500)}" for label, value in facts.items() if value
    )
    need = FOR_A_PERSON.get(header.needs_person or "")
    planted = " A file or a page could have planted it." if header.trigger == "output" else ""
    return [
        f"## The lesson ({edit.id})",
        fenced(clip(text, room)),
        f"The lesson traces to **{header.traces_to}**.{planted}"
        + (f" Read it with care: **{need}**." if need else ""),
    ]


def _evidence(repository: Repository, evidence: Evidence, room: int, redactor: Redactor) -> list[str]:
    header = evidence.header
    said = clip(quoted(evidence.events, 1200, redactor.text), room)
    facts = f"{repository.prefix}{evidence_path(header.edit)}: {count(header.events, 'event')}, redacted"
    if header.left_out:
        facts += f"; {header.left_out:,} left out"
    return ["## The evidence", fenced(redactor.text(f"{facts}\n\n{said}"))]
