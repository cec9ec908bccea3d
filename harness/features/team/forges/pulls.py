"""Pull requests as GitHub's REST API has them. Gitea's and Forgejo's follow it."""

from dataclasses import dataclass

import msgspec

from harness.features.team.forges.interface import Api, Comment, PullRequest


class User(msgspec.Struct):
    login: str = ""
    type: str = "User"


class _Repository(msgspec.Struct):
    full_name: str = ""


class _Head(msgspec.Struct):
    label: str = (
        ""  # the branch, on GitHub after its owner. `ref` changes on Gitea when the branch is deleted.
    )
    repo: _Repository | None = None


class Pull(msgspec.Struct):
    number: int
    html_url: str
    state: str
    head: _Head
    title: str = ""
    user: User | None = None
    merged_at: str | None = None

    def as_request(self) -> PullRequest:
        return PullRequest(
            self.number,
            self.html_url,
            "merged" if self.merged_at else "open" if self.state == "open" else "closed",
            self.head.label.rpartition(":")[2],
            self.head.repo.full_name.lower() if self.head.repo else "",
            self.title,
            self.user.login if self.user else "",
        )


class Remark(msgspec.Struct):
    """A comment on the request, a review, or a review's comment on some lines."""

    id: int = 0
    body: str | None = None
    user: User | None = None
    state: str = ""
    created_at: str | None = None
    submitted_at: str | None = None
    path: str = ""
    diff_hunk: str = ""
    author_association: str = ""  # GitHub's
    pull_request_review_id: int | None = None
    comments_count: int = 0  # Gitea's

    @property
    def author(self) -> str:
        return self.user.login if self.user else ""

    def as_comment(self, member: bool) -> Comment:
        time = self.created_at or self.submitted_at or ""
        return Comment(self.author, member, self.body or "", time, self.path, self.diff_hunk)


@dataclass(frozen=True)
class Pulls:
    api: Api
    path: str  # OWNER/NAME
    fork: str | None

    def request(self, number: int) -> PullRequest:
        return self.api.call("GET", f"repos/{self.path}/pulls/{number}", Pull).as_request()

    def open(self, branch: str, base: str, title: str, body: str) -> str:
        head = f"{self.fork.partition('/')[0]}:{branch}" if self.fork else branch
        asked = {"head": head, "base": base, "title": title, "body": body}
        return self.api.call("POST", f"repos/{self.path}/pulls", Pull, asked).html_url

    def update(self, number: int, body: str) -> None:
        self.api.call("PATCH", f"repos/{self.path}/pulls/{number}", Pull, {"body": body})

    def close(self, number: int, comment: str) -> None:
        if comment:
            self.api.call("POST", f"repos/{self.path}/issues/{number}/comments", Remark, {"body": comment})
        self.api.call("PATCH", f"repos/{self.path}/pulls/{number}", Pull, {"state": "closed"})
