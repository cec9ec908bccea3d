"""Opaque ids: a letter for the kind of thing, and 64 random bits."""

import os


def new_id(kind: str) -> str:
    """`new_id("r")` names a run, `"e"` an edit, `"a"` an approval."""
    return f"{kind}-{os.urandom(8).hex()}"
