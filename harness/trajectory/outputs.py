"""The whole of outputs that were too long for the model. They are in `output/`, in the root run's folder."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from harness.base import home
from harness.trajectory.event import Event

FOLDER = "output"
CUT = re.compile(
    r"\n\[… cut: [\d,]+ bytes in all; the whole is in (?P<folder>.+)/(?P<name>\w{12}\.txt) …\]\n"
)
_MOST_SHOWN = 2 * 2**20  # bytes


def shown_folder(hash_seed: int) -> Path:
    """Where cells find them. In the run's own folder, every search of the project would.

    The seed names it, since a sandbox may start before its run has an id, and a fork keeps the seed.
    """
    return home.folder("cache", "output", f"{hash_seed:08x}")


def made_whole(events: Iterable[Event], root_folder: Path, most: int = _MOST_SHOWN) -> Iterator[Event]:
    """For a person to read. An output too large for that keeps the line that names its file."""
    for event in events:
        output = getattr(event, "output", "")
        cut = CUT.search(output) if isinstance(output, str) else None
        if cut and (path := root_folder / FOLDER / cut["name"]).is_file() and path.stat().st_size <= most:
            whole, head = path.read_text(encoding="utf-8"), output[: cut.start()]
            if whole.startswith(head) and output.startswith(whole[-len(head) :], cut.end()):
                yield msgspec.structs.replace(event, output=whole + output[cut.end() + len(head) :])
                continue
        yield event
