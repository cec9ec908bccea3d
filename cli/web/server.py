"""The routes. Each is a plain function that blocks, so it runs on a thread.

The token is never a cookie, because a browser sends a cookie to every port of a host.
"""

import asyncio
import contextlib
import hmac
import json
import logging
import os
import re
import secrets
import sys
import threading
import webbrowser
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from harness.base.conversation import Json
from harness.base.errors import HarnessError, UsageError
from harness.base.text import printable, spelled_out
from harness.cli.steering import Steering
from harness.cli.web import edits
from harness.cli.web.document import served
from harness.cli.web.runs import Runs
from harness.edits.states import pending_edits, stamp
from harness.entries.repository import Repository
from harness.git.refs import current_branch
from harness.trajectory.descriptions import QUESTIONS
from harness.trajectory.store import Store, pending_approvals

_LOOPBACK = ("127.0.0.1", "localhost")
_HOST = re.compile(r"(?:https?://)?([a-z0-9_.-]+|\[[0-9a-f:]+\])(?::\d{1,5})?/?")
_RUN = "/api/runs/{run:r-[0-9A-Za-z_-]+}"
_MOST_BYTES = 1_000_000
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_Position = Annotated[int, msgspec.Meta(ge=0)]


class Access:
    """Who may use the page: a request to our own host name that holds the token."""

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


@dataclass(frozen=True)
class _Asked:
    """All that a path, a query or a body can say."""

    edit: str = ""
    commit: str = ""  # of the edit, as the person saw it
    run: str = ""
    approval: str = ""
    text: str = ""
    key: str | None = None
    always: bool = False
    at: _Position = 0
    start: _Position = 0
    end: _Position = 0


@contextlib.asynccontextmanager
async def serving(
    repository: Repository, steering: Steering, access: Access, port: int
) -> AsyncIterator[int]:
    """Listens on loopback, and gives the port."""
    runner = web.AppRunner(_application(repository, steering, access), access_log=None, shutdown_timeout=2)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, "127.0.0.1", port).start()
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise UsageError(
                f"Cannot listen on port {port}: {cause}. Give another --port, or none."
            ) from error
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


def _application(repository: Repository, steering: Steering, access: Access) -> web.Application:
    document, runs = served(), Runs(Store(repository.runs))
    workspace = Path(steering.request.workspace)
    reads: dict[str, Callable[[_Asked], Json]] = {
        "/api/pulse": lambda _: _pulse(repository),
        "/api/edits": lambda _: edits.listed(repository),
        "/api/edits/{edit}": lambda a: edits.under_review(repository, a.edit),
        "/api/history": lambda _: edits.commits(repository),
        "/api/runs": lambda _: runs.latest(),
        _RUN: lambda a: runs.about(a.run, a.at),
        f"{_RUN}/rows": lambda a: runs.rows(a.run, a.start, a.end),
    }
    actions: dict[str, Callable[[_Asked], Json]] = {
        "/api/edits/{edit}/accept": lambda a: edits.accept(repository, a.edit, a.commit),
        "/api/edits/{edit}/propose": lambda a: edits.propose(repository, a.edit, a.commit, steering.request),
        "/api/edits/{edit}/reject": lambda a: edits.reject(repository, a.edit, a.commit, a.text, workspace),
        "/api/edits/{edit}/revert": lambda a: edits.revert(repository, a.edit, a.commit, a.text, workspace),
        f"{_RUN}/send": lambda a: steering.send(a.run, a.text, a.key),
        f"{_RUN}/resume": lambda a: steering.resume(a.run),
        f"{_RUN}/stop": lambda a: steering.stop(a.run),
        "/api/approvals/{approval}/grant": lambda a: steering.decide(a.approval, True, always=a.always),
        "/api/approvals/{approval}/deny": lambda a: steering.decide(a.approval, False, reason=a.text),
    }

    async def page(_: web.Request) -> web.Response:
        return web.Response(text=document.text, content_type="text/html")

    async def harden(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)
        response.headers["Content-Security-Policy"] = f"{document.policy}; frame-ancestors 'none'"

    application = web.Application(middlewares=[_guard(access)], client_max_size=_MOST_BYTES)
    application.on_response_prepare.append(harden)
    application.router.add_get("/", page)
    application.add_routes(web.get(path, _handler(read)) for path, read in reads.items())
    application.add_routes(web.post(path, _handler(action)) for path, action in actions.items())
    return application


def _guard(access: Access) -> Any:
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if why := access.foreign(request.headers):
            return web.Response(status=403, text=why)
        if request.path == "/" and access.redeems(request.query.get("ticket", "")):
            return web.Response(status=303, headers={"Location": f"/?token={access.token}"})
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if not access.admits(request.query.get("token", bearer) if request.method == "GET" else bearer):
            return web.Response(
                status=403, text="Open the link that `harness serve` printed, with its token."
            )
        return await handler(request)

    return guard


def _handler(work: Callable[[_Asked], Json]) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        try:
            body = msgspec.json.decode(await request.read() or b"{}", type=dict[str, object])
            asked = msgspec.convert({**request.query, **body, **request.match_info}, _Asked, strict=False)
        except web.HTTPRequestEntityTooLarge:
            return web.Response(status=413, text="That is over the 1 MB that the page takes. Use a file.")
        except (msgspec.MsgspecError, ValueError, RecursionError) as error:
            return web.Response(status=400, text=f"The request cannot be read: {error}.")
        try:
            text = await asyncio.to_thread(lambda: json.dumps(msgspec.to_builtins(work(asked))))
        except (HarnessError, OSError) as error:
            return web.Response(status=409, text=printable(str(error)))
        except Exception as error:
            logging.getLogger(__name__).exception("%s failed", request.path)
            return web.Response(status=500, text=f"Unexpected {type(error).__name__}. See the terminal.")
        return web.Response(text=text, content_type="application/json")

    return handle


def _pulse(repository: Repository) -> Json:
    """What every screen shows, and a `stamp` that changes when the edits or the history may have."""
    return {
        "name": printable(repository.top.name),
        "branch": current_branch(repository.git),
        "stamp": stamp(repository),
        "pending": len(pending_edits(repository)),
        "approvals": _approvals(Store(repository.runs)),
    }


def _approvals(store: Store) -> list[Json]:
    return [
        {
            **asdict(each),
            "question": QUESTIONS[each.kind],
            "subject": spelled_out(each.subject),
            "reason": printable(each.reason),
            "root": (start := store.start(each.run)).root,
            "title": printable(start.title),
        }
        for each in pending_approvals(store)
    ]


def open_browser(url: str) -> None:
    """Without a display, Python would pick a text browser, which takes the terminal and runs no script."""
    if sys.platform == "darwin" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"}:
        # On a thread, because some browsers return only when they are closed.
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
