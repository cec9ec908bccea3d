"""`commit`: a Git commit, which the host makes because .git is read-only here."""

import os
from collections.abc import Iterable
from pathlib import Path

from ..channel import call


async def commit(message: str, paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]) -> str:
    """Commit these files and folders as they are now, new and deleted ones too. Returns the commit's id.

        await commit("Parse dates in UTC", ["src/dates.py", "tests"])

    Nothing else is committed, whatever is staged, and no hook runs. Ignored files are left out.
    The harness's files and protected paths are refused; in a folder that you name, they are left out.
    """
    named = [paths] if isinstance(paths, str | os.PathLike) else paths
    return str(await call("commit", message=message, paths=[str(Path(path).absolute()) for path in named]))


NAMES: dict[str, object] = {"commit": commit}
