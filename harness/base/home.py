"""Where per-user state lives. `HARNESS_HOME` moves all of it."""

import hashlib
import os
import stat
from collections.abc import Mapping
from pathlib import Path

from harness.base.errors import HarnessError


def home() -> Path:
    """The root of per-user state. It may not exist yet."""
    if chosen := os.environ.get("HARNESS_HOME"):
        return Path(chosen).expanduser().resolve()
    from platformdirs import user_data_path

    return user_data_path("git-harness").resolve()


def folder(*parts: str) -> Path:
    """A folder under the home, made if need be. What is under `cache` can always be rebuilt."""
    root = home()
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = root.joinpath(*parts)
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def models(environ: Mapping[str, str] = os.environ) -> Path:
    """Where downloaded models are kept."""
    chosen = environ.get("HARNESS_MODELS")
    return Path(chosen).expanduser().absolute() if chosen else home() / "cache" / "models"


def key_of(path: Path) -> str:
    """A short, stable folder name for the state that belongs to `path`."""
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]


def sockets() -> Path:
    """An owner-only folder for this home's sockets, whose paths may not pass 104 bytes.

    It is under /tmp, not `TMPDIR`, because every process of one user must agree on it.
    """
    parent = Path("/tmp").resolve() / f"git-harness-{os.getuid()}"
    parent.mkdir(mode=0o700, exist_ok=True)
    found = parent.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise HarnessError(
            f"{parent} is not a private folder of yours, so no socket can go there. Remove it."
        )
    path = parent / key_of(home())[:12]
    path.mkdir(mode=0o700, exist_ok=True)
    return path
