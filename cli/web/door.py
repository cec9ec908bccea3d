"""Who may use the page: whoever has its token, at a name that is ours, from no other site.

The token is never a cookie, because a browser sends a cookie to every port of a host.
"""

import hmac
import re
import secrets
from collections.abc import Iterable, Mapping

from harness.errors import UsageError

_LOOPBACK = ("127.0.0.1", "localhost")
_HOST = re.compile(r"(?:https?://)?([a-z0-9_.-]+|\[[0-9a-f:]+\])(?::\d{1,5})?/?")


class Door:
    def __init__(self, allowed: Iterable[str] = ()) -> None:
        self.token = secrets.token_urlsafe(24)
        # Other users can read a browser's command line, so what goes there works only once.
        self.ticket: str | None = secrets.token_urlsafe(24)
        self.allowed = [_allowed(name) for name in allowed]

    def foreign(self, headers: Mapping[str, str]) -> str | None:
        """Why the request cannot be the page's own, if it cannot. Any port will do: `ssh -L` changes it."""
        host, origin = headers.get("Host", "").lower(), headers.get("Origin")
        if _name(host) not in (*_LOOPBACK, *self.allowed):
            return f"This page is not served as {host!r}. For a tunnel, use `harness serve --allow-host`."
        # A tunnel may rewrite Host and leave Origin.
        tunnelled = (
            origin and _name(origin) in set(self.allowed) - set(_LOOPBACK) and _name(host) in _LOOPBACK
        )
        if origin not in (None, f"http://{host}", f"https://{host}") and not tunnelled:
            return "The request came from another site."
        return None

    def admits(self, token: str) -> bool:
        return _same(token, self.token)

    def redeems(self, ticket: str) -> bool:
        if self.ticket is None or not _same(ticket, self.ticket):
            return False
        self.ticket = None
        return True


def _name(host: str) -> str | None:
    found = _HOST.fullmatch(host.strip().lower())
    return found[1] if found else None


def _allowed(host: str) -> str:
    if (name := _name(host)) is None:
        raise UsageError(f"--allow-host takes one host name, such as review.example.com, not {host!r}.")
    return name


def _same(given: str, secret: str) -> bool:
    return given.isascii() and hmac.compare_digest(given, secret)
