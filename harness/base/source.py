"""Where this copy was installed from, for advice on installing it again.

The project is on no index, so its bare name there may be a stranger's package. No advice gives that.
"""

import json
import re
import shlex
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

DISTRIBUTION = "git-harness"


def installed_from() -> Any:
    """What the installer recorded. A checkout's own metadata, which may come first, has no such record."""
    from importlib import metadata

    for found in metadata.distributions(name=DISTRIBUTION):
        if text := found.read_text("direct_url.json"):
            return json.loads(text)
    return None


def remote_requirement(record: Any, extra: str = "", *, pinned: bool = True) -> str | None:
    """A requirement that another machine can meet, with no credentials in it, or None if there is none."""
    url = record.get("url") if isinstance(record, dict) else None
    if not isinstance(url, str) or not re.fullmatch(r"(https?|ssh|git)://[\w.~:/@%+!=-]+", url, re.ASCII):
        return None
    parts = urlsplit(url)
    if parts.hostname in ("localhost", "127.0.0.1"):
        return None
    user = "git@" if parts.netloc.startswith("git@") else ""  # Any other may be a token.
    url = parts._replace(netloc=user + parts.netloc.rpartition("@")[2]).geturl()
    inner = [f"subdirectory={folder}"] if (folder := record.get("subdirectory")) else []
    if (vcs := record.get("vcs_info")) and vcs.get("commit_id"):
        url = f"{vcs['vcs']}+{url}" + (f"@{vcs['commit_id']}" if pinned else "")
    elif (archive := record.get("archive_info")) is not None:
        sha256 = archive.get("hashes", {}).get("sha256")
        digest = f"sha256={sha256}" if sha256 else archive.get("hash")
        inner = [digest, *inner] if digest and pinned else inner
    else:
        return None
    return f"{DISTRIBUTION}{_bracketed(extra)} @ {url}{'#' if inner else ''}{'&'.join(inner)}"


def install_command(extra: str = "", *, newer: bool = False) -> str:
    """The command that installs this copy again, or a `newer` one from the same place."""
    record = installed_from() or {}
    url = urlsplit(record.get("url", ""))
    path = Path(unquote(url.path), record.get("subdirectory", ""))
    if remote := remote_requirement(record, extra, pinned=not newer):
        wanted = [remote]
    elif url.scheme == "file" and path.exists():
        editable = ["-e"] if record.get("dir_info", {}).get("editable") else []
        wanted = [*editable, f"{path}{_bracketed(extra)}"]
    else:
        wanted = [f"/path/to/your/clone{_bracketed(extra)}"]
    # An environment that uv made has no pip.
    pip = [sys.executable, "-m", "pip", "install"]
    installer = pip if find_spec("pip") else ["uv", "pip", "install", "--python", sys.executable]
    return shlex.join([*installer, *(["--upgrade"] if newer else []), *wanted])


def upgrade_advice() -> str:
    """A sentence with no full stop."""
    return f"Upgrade from a newer copy of your source, with `{install_command(newer=True)}`"


def _bracketed(extra: str) -> str:
    return f"[{extra}]" if extra else ""
