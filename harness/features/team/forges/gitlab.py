"""GitLab's merge requests."""

from dataclasses import dataclass
from typing import Literal
from urllib.parse import quote, urlencode

import msgspec

from harness.features.team.forges.interface import Api, Comment, PullRequest, is_wanted

_DEVELOPER = 30  # the lowest role that can push
_STATES: dict[str, Literal["closed", "merged"]] = {"closed": "closed", "merged": "merged"}


class _Project(msgspec.Struct):
    id: int


class _User(msgspec.Struct):
    id: int = 0
    username: str = ""
    access_level: int = 0


class _MergeRequest(msgspec.Struct):
    iid: int
    web_url: str
    state: str
    source_branch: str
    target_project_id: int
    source_project_id: int | None = None
    title: str = ""
    author: _User | None = None


class _Position(msgspec.Struct):
    new_path: str | None = None


class _Note(msgspec.Struct):
    body: str = ""
    author: _User = msgspec.field(default_factory=_User)
    created_at: str = ""
    system: bool = False  # GitLab wrote it, as when commits are pushed
    internal: bool = False  # It is hidden from some who can read the repository, where evidence goes.
    position: _Position | None = None


@dataclass(frozen=True)
class GitLab:
    api: Api
    path: str  # with every group above it
    fork: str | None

    def requests(self, branch: str | None = None) -> list[PullRequest]:
        query = urlencode(
            {"state": "all", "order_by": "updated_at"} | ({"source_branch": branch} if branch else {})
        )
        fork = self._id(self.fork) if self.fork else None
        listed = self.api.pages(f"{_project(self.path)}/merge_requests?{query}", _MergeRequest)
        found = (self._request(each, fork) for each in listed)
        return [each for each in found if is_wanted(each, branch, self.path, self.fork)]

    def request(self, number: int) -> PullRequest:
        return self._request(self.api.call("GET", self._one(number), _MergeRequest), None)

    def comments(self, number: int) -> list[Comment]:
        notes = [
            n for n in self.api.pages(f"{self._one(number)}/notes", _Note) if not (n.system or n.internal)
        ]
        query = urlencode([("user_ids[]", user) for user in sorted({note.author.id for note in notes})])
        users = self.api.pages(f"{_project(self.path)}/members/all?{query}", _User) if notes else []
        members = {user.id for user in users if user.access_level >= _DEVELOPER}
        return [
            Comment(
                note.author.username,
                note.author.id in members,
                note.body,
                note.created_at,
                (note.position and note.position.new_path) or "",
            )
            for note in notes
        ]

    def open(self, branch: str, base: str, title: str, body: str) -> str:
        asked: dict[str, object] = {
            "source_branch": branch,
            "target_branch": base,
            "title": title,
            "description": body,
        }
        if self.fork:
            asked["target_project_id"] = self._id(self.path)
        return self.api.call(
            "POST", f"{_project(self.fork or self.path)}/merge_requests", _MergeRequest, asked
        ).web_url

    def update(self, number: int, body: str) -> None:
        self.api.call("PUT", self._one(number), _MergeRequest, {"description": body})

    def close(self, number: int, comment: str) -> None:
        if comment:
            self.api.call("POST", f"{self._one(number)}/notes", _Note, {"body": comment})
        self.api.call("PUT", self._one(number), _MergeRequest, {"state_event": "close"})

    def _one(self, number: int) -> str:
        return f"{_project(self.path)}/merge_requests/{number}"

    def _id(self, path: str) -> int:
        return self.api.call("GET", _project(path), _Project).id

    def _request(self, found: _MergeRequest, fork: int | None) -> PullRequest:
        known = {fork: self.fork or "", found.target_project_id: self.path}
        return PullRequest(
            found.iid,
            found.web_url,
            _STATES.get(found.state, "open"),
            found.source_branch,
            known.get(found.source_project_id, "").lower(),
            found.title,
            found.author.username if found.author else "",
        )


def _project(path: str) -> str:
    return f"projects/{quote(path, safe='')}"
