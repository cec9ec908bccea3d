"""The routes. Each is a plain function that blocks, so it runs on a thread.

The token is never a cookie, because a browser sends a cookie to every port of a host.
"""

import asyncio
import contextlib
import hmac
import logging
import os
import re
import secrets
import sys
import threading
import webbrowser
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from harness.base.conversation import Json
from harness.base.errors import HarnessError, UsageError
from harness.base.layer import Layer
from harness.base.text import printable
from harness.cli.steering import Steering
from harness.cli.web import history
from harness.cli.web.decisions import Decision
from harness.cli.web.document import served
from harness.cli.web.edits import Queue
from harness.cli.web.lists import Page, Position, Wanted
from harness.cli.web.runs import Runs, changes, undo_as_planned, undo_plan
from harness.edits.decisions import texts_of
from harness.entries.repository import Repository
from harness.git.refs import current_branch
from harness.trajectory.store import Store

_LOOPBACK = ("127.0.0.1", "localhost")
_HOST = re.compile(r"(?:https?://)?([a-z0-9_.-]+|\[[0-9a-f:]+\])(?::\d{1,5})?/?")
_EDIT, _RUN = "/api/edits/{edit}", "/api/runs/{run}"
_MOST_BYTES = 1_000_000
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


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
class _Asked(Wanted):
    """All that a path, a query or a body can say."""

    edit: str = ""
    commit: str = ""  # of the edit, as the person saw it
    run: str = ""
    approval: str = ""
    text: str = ""
    key: str | None = None
    always: bool = False
    queue: bool = False
    layer: Layer | Literal[""] = ""
    files: dict[str, str] = field(default_factory=dict)
    file: str = ""
    plan: str = ""  # of an undo, as the person saw it
    at: Position = 0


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
    document, queue, runs = served(), Queue(repository), Runs(Store(repository.runs))
    catalogue = runs.catalogue

    def pulse(_: _Asked) -> Json:
        """What every screen shows, and a `stamp` that changes when the edits or the history may have."""
        place = {"name": printable(repository.top.name), "branch": current_branch(repository.git)}
        return {**place, **queue.pulse(), "approvals": catalogue.approvals()}

    def run(asked: _Asked) -> str:
        return catalogue.resolve(asked.run)

    def edit(asked: _Asked) -> Decision:
        return Decision(*queue.locate(asked.edit), asked.commit, steering.request)

    reads: dict[str, Callable[[_Asked], Json]] = {
        "/api/pulse": pulse,
        "/api/edits": lambda a: queue.listed(a, a.layer, a.queue),
        _EDIT: lambda a: queue.under_review(a.edit),
        f"{_EDIT}/texts": lambda a: texts_of(*queue.locate(a.edit)),
        "/api/history": lambda a: history.commits(repository, a),
        "/api/runs": catalogue.listed,
        _RUN: lambda a: runs.about(run(a), a.at),
        f"{_RUN}/rows": lambda a: runs.rows(run(a), a.start, a.end),
        f"{_RUN}/find": lambda a: runs.find(run(a), a.q),
        _RUN + r"/output/{file:\w{12}\.txt}": lambda a: runs.output(run(a), a.file),
        f"{_RUN}/changes": lambda a: changes(repository, run(a)),
        f"{_RUN}/undo": lambda a: undo_plan(repository, run(a), a.at),
    }
    actions: dict[str, Callable[[_Asked], Json]] = {
        f"{_EDIT}/accept": lambda a: edit(a).accept(),
        f"{_EDIT}/propose": lambda a: edit(a).propose(),
        f"{_EDIT}/gate": lambda a: edit(a).gate(),
        f"{_EDIT}/reword": lambda a: edit(a).reword(a.files),
        f"{_EDIT}/move": lambda a: edit(a).move(a.layer or None),
        f"{_EDIT}/reject": lambda a: edit(a).reject(a.text),
        f"{_EDIT}/revert": lambda a: edit(a).revert(a.text),
        f"{_RUN}/send": lambda a: steering.send(run(a), a.text, a.key),
        f"{_RUN}/resume": lambda a: steering.resume(run(a)),
        f"{_RUN}/stop": lambda a: steering.stop(run(a)),
        f"{_RUN}/undo": lambda a: undo_as_planned(repository, run(a), a.at, a.plan),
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
    async def handle(request: web.Request) -> web.StreamResponse:
        try:
            body = msgspec.json.decode(await request.read() or b"{}", type=dict[str, object])
            asked = msgspec.convert({**request.query, **body, **request.match_info}, _Asked, strict=False)
        except web.HTTPRequestEntityTooLarge:
            return web.Response(status=413, text="That is over the 1 MB that the page takes. Use a file.")
        except (msgspec.MsgspecError, ValueError, RecursionError) as error:
            return web.Response(status=400, text=f"The request cannot be read: {error}.")
        try:
            return await asyncio.to_thread(lambda: _response(work(asked)))
        except (HarnessError, OSError) as error:
            return web.Response(status=409, text=printable(str(error)))
        except Exception as error:
            logging.getLogger(__name__).exception("%s failed", request.path)
            return web.Response(status=500, text=f"Unexpected {type(error).__name__}. See the terminal.")

    return handle


def _response(value: Json) -> web.StreamResponse:
    if isinstance(value, Path):
        return web.FileResponse(value, headers={"Content-Type": "text/plain; charset=utf-8"})
    body, headers = (
        (value.items, {"X-Total-Count": str(value.total)}) if isinstance(value, Page) else (value, {})
    )
    return web.json_response(msgspec.to_builtins(body), headers=headers)


def open_browser(url: str) -> None:
    """Without a display, Python would pick a text browser, which takes the terminal and runs no script."""
    if sys.platform == "darwin" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"}:
        # On a thread, because some browsers return only when they are closed.
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
