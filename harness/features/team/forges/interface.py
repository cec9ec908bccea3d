"""What the team's commands need of a forge, whichever it is."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Protocol, TypeVar

import msgspec

from harness.base.errors import HarnessError

Shape = TypeVar("Shape")
MOST = 1000  # of any one list: requests, comments or members
PATIENCE = 60  # seconds


class NoForge(HarnessError):
    """The forge is of no known kind, cannot be reached, or refused."""


@dataclass(frozen=True)
class PullRequest:
    number: int
    url: str
    state: Literal["open", "closed", "merged"]
    branch: str
    source: str  # the path of the repository that has the branch, in lower case; "" if that is not known
    title: str = ""
    author: str = ""


@dataclass(frozen=True)
class Comment:
    author: str
    member: bool  # of the repository's team
    text: str
    time: str
    path: str = ""  # the file that it is about
    code: str = ""  # the lines of the diff that it is about


class Forge(Protocol):
    def requests(self, branch: str | None = None) -> list[PullRequest]:
        """Those of one branch, or of all edits, from the team's repository or the person's own fork."""

    def request(self, number: int) -> PullRequest: ...

    def comments(self, number: int) -> list[Comment]:
        """What people have said on it, in reviews too, in any order."""

    def open(self, branch: str, base: str, title: str, body: str) -> str:
        """Its address."""

    def update(self, number: int, body: str) -> None:
        """The title stays, since a reviewer may have chosen it."""

    def close(self, number: int, comment: str) -> None: ...


class Api(Protocol):
    """A forge's REST API, with the person's login."""

    def call(
        self, method: str, path: str, shape: type[Shape], body: Mapping[str, object] | None = None
    ) -> Shape: ...

    def pages(self, path: str, shape: type[Shape]) -> list[Shape]: ...


def read(answer: bytes, shape: type[Shape], source: str) -> Shape:
    try:
        return msgspec.json.decode(answer, type=shape)
    except msgspec.DecodeError as error:
        raise NoForge(f"The answer of {source} cannot be read: {error}.") from error


def is_wanted(request: PullRequest, branch: str | None, *repositories: str | None) -> bool:
    """A stranger's request, from a fork, is never the team's."""
    named = request.branch == branch if branch else request.branch.startswith("refine/")
    return named and request.source in (path.lower() for path in repositories if path)
