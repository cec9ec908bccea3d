"""GitHub, through `gh`, which holds the person's login."""

import json
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from harness.base import programs
from harness.base.text import one_line
from harness.features.team.forges.interface import (
    MOST,
    PATIENCE,
    Comment,
    NoForge,
    PullRequest,
    Shape,
    is_wanted,
    read,
)
from harness.features.team.forges.pulls import Pulls, Remark, User
from harness.git.command import without_git_variables

_FIELDS = "number,url,state,headRefName,isCrossRepository,headRepositoryOwner"
_TEAM = ("OWNER", "MEMBER", "COLLABORATOR")
_STATES: dict[str, Literal["open", "merged"]] = {"OPEN": "open", "MERGED": "merged"}
_QUIET = {"GH_PROMPT_DISABLED": "1", "GH_NO_UPDATE_NOTIFIER": "1", "NO_COLOR": "1", "CLICOLOR_FORCE": "0"}
_TOKENS = ("GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")


@dataclass(frozen=True)
class Gh:
    host: str
    environ: Mapping[str, str] = field(repr=False)

    def call(
        self, method: str, path: str, shape: type[Shape], body: Mapping[str, object] | None = None
    ) -> Shape:
        sent = () if body is None else ("--input", "-")
        said = self.run(
            "api", "--hostname", self.host, "--method", method, path, *sent, stdin=json.dumps(body)
        )
        return read(said, shape, "gh")

    def pages(self, path: str, shape: type[Shape]) -> list[Shape]:
        said = self.run("api", "--hostname", self.host, "--paginate", "--jq", ".[]", f"{path}?per_page=100")
        return [read(line, shape, "gh") for line in said.splitlines()]

    def run(self, *args: str, stdin: str = "") -> bytes:
        if (program := programs.find("gh")) is None:
            raise NoForge("gh is not installed.")
        # gh would send a token in the environment to whatever host it is asked about.
        meant = self.host in ("github.com", self.environ.get("GH_HOST"))
        unset = ("GH_REPO", "GH_FORCE_TTY", *(() if meant else _TOKENS))
        environ = without_git_variables(self.environ) | _QUIET
        try:
            done = subprocess.run(
                [program, *args],
                input=stdin.encode(),
                capture_output=True,
                cwd="/",
                env={key: value for key, value in environ.items() if key not in unset},
                timeout=2 * PATIENCE,
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise NoForge(f"gh failed: {error}.") from error
        if done.returncode:
            raise NoForge(f"gh failed: {one_line(done.stderr.decode(errors='replace'), 400).rstrip('.')}.")
        return done.stdout.strip()


class _Listed(msgspec.Struct, rename="camel"):
    number: int
    url: str
    state: str
    head_ref_name: str
    is_cross_repository: bool
    head_repository_owner: User | None = None


@dataclass(frozen=True)
class GitHub(Pulls):
    api: Gh

    def requests(self, branch: str | None = None) -> list[PullRequest]:
        """The REST API cannot search by the start of a branch's name."""
        which = ("--head", branch) if branch else ("--search", "head:refine/")
        where = ("--repo", f"{self.api.host}/{self.path}", "--state", "all", "--limit", str(MOST))
        said = self.api.run("pr", "list", *which, *where, "--json", _FIELDS)
        found = map(self._request, read(said or b"[]", list[_Listed], "gh"))
        return [each for each in found if is_wanted(each, branch, self.path, self.fork)]

    def comments(self, number: int) -> list[Comment]:
        lists = (f"issues/{number}/comments", f"pulls/{number}/reviews", f"pulls/{number}/comments")
        remarks = [each for path in lists for each in self.api.pages(f"repos/{self.path}/{path}", Remark)]
        unsent = {each.id for each in remarks if each.state == "PENDING"}
        return [
            each.as_comment(each.author_association in _TEAM and bool(each.user and each.user.type != "Bot"))
            for each in remarks
            if each.state != "PENDING" and each.pull_request_review_id not in unsent
        ]

    def _request(self, listed: _Listed) -> PullRequest:
        fork, owner = (self.fork or "").lower(), (listed.head_repository_owner or User()).login.lower()
        source = (
            (fork if fork.startswith(f"{owner}/") else "")
            if listed.is_cross_repository
            else self.path.lower()
        )
        return PullRequest(
            listed.number, listed.url, _STATES.get(listed.state, "closed"), listed.head_ref_name, source
        )
