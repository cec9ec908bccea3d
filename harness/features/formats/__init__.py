"""A run and its children, written in formats that other tools open."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness.base.redaction import Redactor
    from harness.trajectory.store import Store

# Each format's module has `render(transcript) -> str`. It is named here so that `--help` imports none.
FORMATS = {
    "atif": "harness.features.formats.atif",
    "ipynb": "harness.features.formats.notebook",
    "md": "harness.features.formats.markdown",
}


def render(name: str, store: "Store", run: str, redactor: "Redactor") -> str:
    from harness.features.formats.transcript import transcript_of

    text: str = importlib.import_module(FORMATS[name]).render(transcript_of(store, run, redactor))
    return text
