"""What a person types to name a repository."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from harness.errors import UsageError

_PROTOCOLS = ("file", "git", "http", "https", "ssh")
_REMOTE = re.compile(r"[A-Za-z][\w+.-]*://[^/]*|[^/:]+:")


@dataclass(frozen=True)
class Address:
    given: str  # may hold credentials, so only Git sees it
    ref: str = ""

    def __post_init__(self) -> None:
        scheme = self.given.partition("://")[0] if "://" in self.given else "file"
        helper, dashed = re.match(r"[\w+.-]+::", self.given), re.match(r"(\w+://)?([^/@]*@)?-", self.given)
        if helper or dashed or scheme not in _PROTOCOLS or not self.given.isprintable() or not self.given:
            raise UsageError(
                f"{self.url!r} is not a Git URL. Use https://, ssh://, git@host:path or a folder."
            )
        if self.ref and (not re.fullmatch(r"\w[\w./@+-]*", self.ref) or ".." in self.ref):
            raise UsageError(f"{self.ref!r} is not a branch, a tag or a commit.")

    @property
    def url(self) -> str:
        """Without credentials. For SSH, the user's name is part of the address."""
        found = re.fullmatch(r"([\w+.-]+)://(?:([^/]*)@)?(.*)", self.given, re.DOTALL)
        if not found or found[1] == "file":
            return self.given.rstrip("/")
        user = f"{found[2].partition(':')[0]}@" if found[2] and found[1] == "ssh" else ""
        return f"{found[1]}://{user}{re.split('[?#]', found[3])[0].rstrip('/')}"

    @property
    def name(self) -> str:
        return re.split("[/:]", self.url.removesuffix(".git").rstrip("/"))[-1]

    def scrub(self, text: str) -> str:
        return re.sub(r"(https?://)[^/\s]*@", r"\1", text.replace(self.given, self.url))


def is_remote(text: str) -> bool:
    return bool(_REMOTE.match(text))


def parse(text: str, workspace: Path) -> Address:
    """`URL[@REF]`. An `@` before the path, or at the start of a folder's name, is not a ref's."""
    text = text.strip()
    host = _REMOTE.match(text)
    if not host and (whole := workspace / Path(text).expanduser()).exists():
        return Address(str(whole.resolve()))
    mark = re.compile(r"(?<![/:])@").search(text, host.end() if host else 1)
    url, ref = (text[: mark.start()], text[mark.end() :]) if mark else (text, "")
    if not host and not url.startswith("-"):
        if not (folder := workspace / Path(url).expanduser()).exists():
            raise UsageError(f"There is no folder {folder}. For a remote repository, give its whole URL.")
        url = str(folder.resolve())
    return Address(url, ref)


def transport() -> dict[str, str]:
    """Git's variables for a fetch. The person's own narrower choice of protocols stands."""
    chosen = os.environ.get("GIT_ALLOW_PROTOCOL", ":".join(_PROTOCOLS)).split(":")
    return {"GIT_ALLOW_PROTOCOL": ":".join(name for name in chosen if name in _PROTOCOLS)}
