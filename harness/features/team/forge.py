"""Pull requests: through `gh` where it can be used, and otherwise as a link for the person."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

import msgspec

from harness.base import programs
from harness.base.errors import HarnessError
from harness.base.text import encodable, one_line
from harness.entries.project import normalise
from harness.entries.repository import Repository
from harness.features.team.branches import Remote
from harness.git.command import without_git_variables

Shape = TypeVar("Shape")
_NEW_REQUEST = {  # by a word of the host's name
    "gitlab": "-/merge_requests/new?merge_request%5Bsource_branch%5D={branch}"
    "&merge_request%5Btarget_branch%5D={base}",
    "bitbucket": "pull-requests/new?source={branch}&dest={base}",
    "codeberg": "compare/{base}...{branch}",
    "forgejo": "compare/{base}...{branch}",
    "gitea": "compare/{base}...{branch}",
    "azure": "",
}
_GITHUB = "compare/{base}...{branch}?expand=1"
_FIELDS = "number,url,state,headRefName,isCrossRepository"
_TEAM = ("OWNER", "MEMBER", "COLLABORATOR")
_QUIET = {"GH_PROMPT_DISABLED": "1", "GH_NO_UPDATE_NOTIFIER": "1", "NO_COLOR": "1", "CLICOLOR_FORCE": "0"}
_PATIENCE = 120  # seconds


class NoForge(HarnessError):
    """`gh` is absent, is not for this remote, or failed."""


class Request(msgspec.Struct, frozen=True, rename="camel"):
    number: int
    url: str = ""
    state: str = "OPEN"  # or CLOSED, or MERGED
    head_ref_name: str = ""
    is_cross_repository: bool = False


class _Author(msgspec.Struct):
    login: str = ""


class _Comment(msgspec.Struct, rename="camel"):
    body: str = ""
    author: _Author | None = None
    author_association: str = "MEMBER"
    created_at: str | None = None
    submitted_at: str | None = None


class _Talk(msgspec.Struct):
    comments: list[_Comment] = []
    reviews: list[_Comment] = []


@dataclass(frozen=True)
class Forge:
    folder: Path
    host: str  # "" for a remote that is a path
    path: str
    base: str

    @classmethod
    def of(cls, repository: Repository, remote: Remote) -> "Forge":
        host, _, path = normalise(remote.url).partition("/") if ":" in remote.url else ("", "", "")
        return cls(repository.top, host if path else "", path, remote.default)

    def link(self, branch: str) -> str | None:
        """The page on which a person opens the request. An unknown forge gets the repository's."""
        if "." not in self.host:
            return None
        page = _NEW_REQUEST.get(self._other or "", _GITHUB if "github" in self.host else "")
        return f"https://{self.host}/{self.path}/" + page.format(branch=quote(branch), base=quote(self.base))

    def requests(self, branch: str | None = None) -> list[Request]:
        """Those of one branch, or of all edits. A stranger's, from a fork, is never the team's."""
        which = ("--head", branch) if branch else ("--search", "head:refine/")
        said = self._gh("list", *which, "--state", "all", "--limit", "1000", "--json", _FIELDS)
        return [found for found in _read(said or b"[]", list[Request]) if not found.is_cross_repository]

    def open(self, branch: str, title: str, body: str) -> str:
        """Its address."""
        text = ("--title", title, "--body-file", "-")
        said = self._gh("create", "--base", self.base, "--head", branch, *text, stdin=body)
        return said.decode(errors="replace").rpartition("\n")[2]

    def update(self, request: Request, body: str) -> None:
        """The title stays, since a reviewer may have chosen it."""
        self._gh("edit", str(request.number), "--body-file", "-", stdin=body)

    def reason(self, request: Request) -> str:
        """The team's last words on it. The refiner reads them, so a passer-by's do not count."""
        talk = _read(self._gh("view", str(request.number), "--json", "comments,reviews"), _Talk)
        said = [
            c for c in (*talk.reviews, *talk.comments) if c.body.strip() and c.author_association in _TEAM
        ]
        said.sort(key=lambda comment: comment.created_at or comment.submitted_at or "")
        return " ".join(
            f"{comment.author.login if comment.author else 'Someone'}: {one_line(comment.body, 300)}"
            for comment in said[:-3:-1]
        )

    @property
    def _other(self) -> str | None:
        return next((word for word in _NEW_REQUEST if word in re.split(r"[.-]", self.host)), None)

    def _gh(self, *args: str, stdin: str = "") -> bytes:
        if self._other:
            raise NoForge(f"{self.host} is not GitHub.")
        if (program := programs.find("gh")) is None:
            raise NoForge("gh is not installed.")
        # For any other host gh reads the remotes itself, and so sends its token only where it is logged in.
        where = ("--repo", f"{self.host}/{self.path}") if self.host == "github.com" else ()
        environ = without_git_variables(os.environ) | _QUIET
        try:
            done = subprocess.run(
                [program, "pr", *args, *where],
                input=encodable(stdin).encode(),
                capture_output=True,
                cwd=self.folder,
                env={key: value for key, value in environ.items() if key not in ("GH_REPO", "GH_FORCE_TTY")},
                timeout=_PATIENCE,
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise NoForge(f"gh pr {args[0]} failed: {error}") from error
        if done.returncode:
            raise NoForge(f"gh pr {args[0]} failed: {one_line(done.stderr.decode(errors='replace'), 400)}")
        return done.stdout.strip()


def _read(said: bytes, shape: type[Shape]) -> Shape:
    try:
        return msgspec.json.decode(said, type=shape)
    except msgspec.DecodeError as error:
        raise NoForge(f"gh's answer cannot be read: {error}.") from error
