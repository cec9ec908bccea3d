"""A run and its children, written in formats that other tools open."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness.base.redaction import Redactor
    from harness.trajectory.store import Store

FORMATS = ("atif", "ipynb", "md")


def render(name: str, store: "Store", run: str, redactor: "Redactor") -> str:
    from harness.features.formats import transcript, writers  # not before, or `--help` would import them

    write = {"atif": writers.as_atif, "ipynb": writers.as_notebook, "md": writers.as_markdown}[name]
    return write(transcript.transcript_of(store, run, redactor))
