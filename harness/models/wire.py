"""What a format and a client exchange: a body out, a `RawReply` or a `Failure` back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import msgspec

from harness.base.conversation import Json
from harness.models.interface import ModelInfo, Request

Body = dict[str, Json]
OnText = Callable[[str], None]


@dataclass(frozen=True)
class RawReply:
    """`message` is in the shape of Chat Completions. `native` is what another format must get back."""

    message: dict[str, Json]
    finish_reason: str | None
    usage: dict[str, Json] = field(default_factory=dict)
    native: dict[str, Json] | None = None


class Failure(Exception):
    """One attempt failed. With no `status`, the connection did, or the reply was not whole."""

    def __init__(self, text: str, status: int | None = None, retry_after: str | None = None) -> None:
        super().__init__(text)
        self.text, self.status, self.retry_after = text, status, retry_after


class Transport(Protocol):
    async def send(self, body: Body, on_text: OnText | None) -> RawReply:
        """One attempt, streamed if there is an `on_text`."""


class Stream(Protocol):
    """Puts a streamed reply together."""

    def add(self, event: Json) -> None: ...

    def reply(self) -> RawReply: ...


class Concession(msgspec.Struct, frozen=True):
    """A change to a body that answers a server's complaint.

    One that is `lasting` is about the server, and holds for all its requests. Any other is about one
    conversation, whose later replies store its `name`.
    """

    name: str
    complaint: str  # a pattern
    change: Callable[[Body], Body]
    lasting: bool = False


def without(*keys: str) -> Callable[[Body], Body]:
    return lambda body: {name: value for name, value in body.items() if name not in keys}


def bearer(key: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}


@dataclass(frozen=True)
class Format:
    path: str
    build: Callable[[Request, ModelInfo], Body]
    read: Callable[[Json], RawReply]
    stream: Callable[[OnText], Stream]
    concessions: tuple[Concession, ...]
    headers: Callable[[str | None], dict[str, str]] = bearer


def raise_error_in(part: Json) -> None:
    """An error may come inside a 200: from a gateway, or after a stream has begun."""
    if isinstance(part, dict) and (error := part.get("error")):
        details = error if isinstance(error, dict) else {}
        code = 400 if details.get("type") == "invalid_request_error" else details.get("code")
        raise Failure(str(error), code if isinstance(code, int) and code >= 400 else None)
