"""Showing the tools in the person's cache folder inside the sandbox's own, where more can be installed."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path


def lend(tools: Mapping[str, str]) -> None:
    """Each folder gets a link, and each file a copy. It runs in the sandbox, since cells can plant links."""
    for own, theirs in ((Path(own), Path(theirs)) for own, theirs in tools.items()):
        with suppress(OSError):  # The sandbox has one of that name already.
            own.parent.mkdir(parents=True, exist_ok=True)
            if theirs.is_dir():
                own.symlink_to(theirs)
            elif not own.exists() or own.stat().st_mtime < theirs.stat().st_mtime:
                shutil.copyfile(theirs, own)
