"""Edits as a reviewer reads them."""

from typing import TYPE_CHECKING

from harness.cli.output import note, say, table, warn

if TYPE_CHECKING:
    from harness.base.conversation import Json
    from harness.base.settings import Config
    from harness.edits.edit import Edit
    from harness.entries.repository import Repository

_FOLDED = 12  # lines of one event
_BRIEF = 40  # lines of evidence, when several edits are shown


def config_of(repository: "Repository") -> "Config":
    """The settings under which an edit to that layer is adopted."""
    from harness.entries.layers import on_disk

    return on_disk(repository).config


def state_of(edit: "Edit", applies: bool = True) -> str:
    if not applies:
        return f"{edit.state}, no longer applies"
    return f"{edit.state}, amended" if edit.amended and edit.state != "reverted" else edit.state


def as_row(edit: "Edit") -> "dict[str, Json]":
    keys = (
        "time",
        "action",
        "kind",
        "name",
        "summary",
        "reason",
        "expect",
        "run",
        "span",
        "model",
        "trigger",
    )
    return {
        **{
            key: getattr(edit, key)
            for key in ("id", "layer", "state", "amended", "commit", "branch", "verdict", "rejected_by")
        },
        **{key: getattr(edit.header, key) for key in (*keys, "origin", "follows", "needs_person")},
        "moved": (moved := edit.header.moved) and {"layer": moved.layer, "edits": list(moved.edits)},
    }


def in_full(repository: "Repository", edit: "Edit") -> "dict[str, Json]":
    import msgspec

    from harness.edits.reviewing import review_of
    from harness.proof.gate import recorded
    from harness.trajectory.event import to_json

    review = review_of(repository, edit)
    events = [to_json(event) for event in review.events]
    gate = msgspec.to_builtins(recorded(repository, edit.id))
    return {
        **as_row(edit),
        "diff": review.diff,
        "evidence": events,
        "problems": review.problems,
        "applies": review.applies,
        "gate": gate,
    }


def show_list(repository: "Repository", edits: "list[Edit]") -> None:
    from harness.base.text import one_line
    from harness.edits.reviewing import conflicts
    from harness.entries.repository import layers_of

    layers = layers_of(repository)
    stuck = {
        each for layer in layers for each in conflicts(layer, [e for e in edits if e.layer == layer.layer])
    }
    rows = [
        (
            edit.id,
            state_of(edit, edit.id not in stuck),
            edit.header.time[:10],
            edit.layer,
            edit.header.entry,
            one_line(edit.verdict or edit.header.summary, 64),
        )
        for edit in edits
    ]
    table(("EDIT", "STATE", "DATE", "LAYER", "ENTRY", "SUMMARY"), rows)


def show(repository: "Repository", edit: "Edit", evidence: str = "whole") -> None:
    """`evidence` is `whole`, `brief` or `none`."""
    from harness.base.text import count
    from harness.cli.lines import DIFF_COLORS, lines_of
    from harness.edits.reviewing import review_of

    header, review = edit.header, review_of(repository, edit)
    say(
        f"{edit.id}  {header.action} {header.entry}  ({state_of(edit, review.applies)})", "magenta", bold=True
    )
    show_facts(repository, edit)
    for problem in review.problems:
        warn(problem)
    say()
    for row in review.diff.splitlines():
        if not row.startswith(("diff --git ", "index ")):
            say(row, DIFF_COLORS.get(row[:1]))
    if evidence != "none" and header.run:
        left_out = f", {header.left_out:,} left out" if header.left_out else ""
        say(f"\nEvidence ({count(header.events, 'event')}{left_out}):", bold=True)
        lines = [line for event in review.events for line in lines_of(event, _FOLDED)]
        for line in lines[:_BRIEF] if evidence == "brief" else lines:
            say(f"  {line.text}", line.color, dim=line.dim)
        if evidence == "brief" and len(lines) > _BRIEF:
            say(f"  … the rest: `harness review {edit.id}`", dim=True)
    say()


def facts_of(edit: "Edit") -> list[tuple[str, str]]:
    """Each with its label, for `review`, `why` and the chat."""
    from harness.edits.adoption import FOR_A_PERSON

    header, moved = edit.header, edit.header.moved
    came = moved and f", moved from {moved.layer}" + "".join(f" {each}" for each in moved.edits)
    facts = {
        "Layer": edit.layer + (came or ""),
        "Why": header.reason,
        "Expect": header.expect,
        "From": ", by ".join(filter(None, [header.cited, header.model])),
        "Follows": header.follows,
        "Note": FOR_A_PERSON.get(header.needs_person or ""),
        edit.state.capitalize(): edit.verdict,
        "Trigger": header.traces_to,
    }
    return [(label, text) for label, text in facts.items() if text]


def show_facts(repository: "Repository", edit: "Edit") -> None:
    from harness.edits.requests import offered
    from harness.proof.gate import outdated, recorded

    for label, text in facts_of(edit):
        planted = label == "Trigger" and edit.header.trigger == "output"
        say(f"{label + ':':<9} {text}", "yellow" if planted else None)
    if request := offered(repository, edit.id):
        say(f"Request:  {request.url or f'pushed as {request.branch}'}")
    if report := recorded(repository, edit.id):
        stale = outdated(repository, edit, report)
        advice = f". The edit or the harness has changed since: `harness gate {edit.id}`" if stale else ""
        say(
            f"Gate:     {report}, at {report.head[:8]} on {report.time[:10]}{advice}",
            "red" if not report.passed else "yellow" if stale else None,
        )
        for error in report.errors[:5]:
            say(f"          {error}", "red")
    else:
        advice = f"; `harness gate {edit.id}` runs it" if edit.state == "pending" else ""
        say(f"Gate:     no result in this clone{advice}", dim=True)


def advise(edits: "list[Edit]") -> None:
    if pending := [edit for edit in edits if edit.state == "pending"]:
        one = pending[0].id if len(pending) == 1 else "ID"
        note(f"Next: `harness accept {one}`, or `harness reject {one} --reason TEXT`.", dim=True)
    elif len(edits) == 1 and edits[0].state == "adopted":
        note(f"`harness revert {edits[0].id}` undoes it.", dim=True)
