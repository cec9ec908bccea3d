"""Events as the rows that static/feed.js draws."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import msgspec

from harness.base.conversation import Image, Json
from harness.base.text import printable, spelled_out
from harness.cli.web.markdown import tree_of
from harness.trajectory.descriptions import Description, describe, pictures
from harness.trajectory.event import Event
from harness.trajectory.outputs import CUT


class Row(Description, frozen=True):
    seq: int = 0
    time: str = ""  # none until it is in the log
    markdown: Json = None  # the text again, as a tree
    file: str = ""  # that has the whole of an output too long for a row


def rows_of(events: Iterable[Event], redact: Callable[[str], str] = str) -> Iterator[Row]:
    """An ending does not repeat the reply just above it."""
    above = None
    for row in filter(None, (_row(event, redact) for event in events)):
        repeats = row.kind == "ending" and above and (above.kind, above.text) == ("model", row.text)
        yield msgspec.structs.replace(row, text="", markdown=None) if repeats else row
        above = row


def unlogged(reply: str, output: str) -> list[Row]:
    """The reply that is being written, and what the running cell has printed."""
    reply, output = printable(reply).strip("\n"), printable(output).strip("\n")
    rows = (
        Row("model", "Model", state="writing", text=reply, markdown=tree_of(reply), seq=-1),
        Row("output", "Cell output", state="running", text=output, seq=-2),
    )
    return [row for row in rows if row.text]


def _row(event: Event, redact: Callable[[str], str]) -> Row | None:
    if not (found := describe(event)):
        return None
    text = redact(found.text)
    text = (spelled_out(text) if found.kind == "approval" else printable(text)).strip("\n")
    # An answer that is a JSON value is not prose.
    is_prose = found.kind == "model" or (
        isinstance(getattr(event, "answer", None), str) and found.kind == "ending"
    )
    cut = CUT.search(text) if found.kind in ("output", "check", "command") else None
    return Row(
        found.kind,
        label=printable(redact(found.label)),
        subject=printable(redact(found.subject)),
        state=printable(found.state),
        text=text,
        detail=printable(redact(found.detail)).strip("\n"),
        tone=found.tone,
        images=(*pictures(found.images), *_drawings(found.images, redact)),
        link=found.link,
        seq=event.seq,
        time=event.time,
        markdown=tree_of(text) if is_prose else None,
        file=cut["name"] if cut else "",
    )


def _drawings(images: Iterable[Image], redact: Callable[[str], str]) -> Iterator[Image]:
    """As an image, SVG runs no script and loads nothing."""
    for image in images:
        with suppress(ValueError):
            if image.is_drawing:
                yield image.cleaned(redact)
