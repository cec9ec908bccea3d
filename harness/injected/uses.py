"""Telling the host which skills were used.

It goes by a file and not a host call: replay compares those, and a skill may change what it uses inside.
"""

import json
from contextlib import suppress

from . import outbox

_told: set[tuple[str, str]] = set()


def note(how: str, skill: str) -> None:
    if (how, skill) in _told or not outbox.current.folder.is_absolute():
        return
    _told.add((how, skill))
    path = outbox.current.folder / f"uses-{outbox.current.seed}"
    with suppress(OSError), path.open("a") as file:  # A full disk must not fail the skill.
        file.write(json.dumps([how, skill]) + "\n")
