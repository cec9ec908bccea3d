"""One life of one server. A task of its own holds it open, since the SDK must close where it opened."""

import asyncio
import contextlib
import logging
import os
import signal
import tempfile
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import TextIO
from urllib.parse import urlsplit

import anyio
import httpx2
from mcp import Client
from mcp.client.oauth import AuthorizationRequiredError, OAuthError, UserAuth
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types import Implementation

from harness import __version__
from harness.base.conversation import Json
from harness.base.redaction import secrets_among
from harness.base.run_settings import McpServer
from harness.kernel.interface import Refusal
from harness.runtime.mcp import tools
from harness.runtime.mcp.oauth import auth_for
from harness.runtime.setup import Setup

# The server leads a process group. The loop ends that group if the host is killed, and until then
# keeps its id from being used again. The id goes first on stderr, as the SDK does not give it.
_LAUNCH = """echo $$ >&2
(while kill -0 $PPID; do sleep 1; done; kill -s KILL -- -$$) </dev/null >/dev/null 2>&1 &
exec "$@"
"""
_TAIL = 1500
START_SECONDS = 30  # or the server's `timeout`, if that is longer
PROBE_SECONDS = 2
LARGEST_RESULT = 16 << 20
_MOST_PAGES = 100


@contextlib.asynccontextmanager
async def reach(
    server: McpServer, environ: Mapping[str, str], cwd: Path, errors: TextIO, auth: UserAuth | None
) -> AsyncIterator[Json]:
    url = server.url or ""
    if server.command:
        launch = StdioServerParameters(
            command="/bin/sh",
            args=["-c", _LAUNCH, "sh", server.command, *server.args],
            env={**environ, **server.env},
            cwd=cwd,
        )
        try:
            async with stdio_client(launch, errors) as streams:
                yield streams
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError, ValueError):  # It has gone already.
                os.killpg(int(os.pread(errors.fileno(), 20, 0).partition(b"\n")[0]), signal.SIGKILL)
    elif urlsplit(url).path.rstrip("/").endswith("/sse"):
        async with sse_client(url, server.headers, auth=auth) as streams:
            yield streams
    else:
        async with (
            httpx2.AsyncClient(
                headers=server.headers, auth=auth, timeout=httpx2.Timeout(30, read=None)
            ) as http,
            streamable_http_client(url, http_client=http, keep_open_on_network_error=True) as streams,
        ):
            yield streams


def last_words(errors: TextIO) -> str:
    """The last whole lines that a process wrote to stderr."""
    size = os.fstat(errors.fileno()).st_size
    tail = os.pread(errors.fileno(), _TAIL, max(size - _TAIL, 0))
    return tail.partition(b"\n")[2].decode(errors="replace").strip()


# What the SDK logs reaches the cell as an error, and must not also be printed over the progress.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class Connection:
    def __init__(
        self, name: str, server: McpServer, environ: Mapping[str, str], cwd: Path, setup: Setup
    ) -> None:
        self._name, self._timeout, self._setup = name, server.timeout, setup
        self._auth = auth_for(server)
        self._client: Client | None = None
        self._tools: dict[str, tools.Tool] = {}
        self._cause = ""
        self._settled = asyncio.Event()  # it is ready, or it never will be
        self._life = anyio.CancelScope()
        self._task = asyncio.create_task(self._hold(server, environ, cwd))

    @property
    def ended(self) -> bool:
        return self._life.cancel_called or self._task.done()

    async def offered(self) -> dict[str, tools.Tool]:
        await self._settled.wait()
        if self._client is None:
            raise Refusal(
                f"The MCP server {self._name} did not start: {self._cause or 'it was closed.'}\n"
                "Check its settings in harness.yaml, .mcp.json or your editor.",
                "ConnectionError",
            )
        return self._tools

    async def call(self, tool: str, arguments: dict[str, Json]) -> tools.ToolResult:
        await self.offered()
        assert self._client
        where = f"{tool} of the MCP server {self._name}"
        try:
            async with asyncio.timeout(self._timeout):
                try:
                    result = await self._client.call_tool(tool, arguments)
                finally:
                    await self._learn_token()
        except TimeoutError:
            await self._close_if_stuck(self._client)
            again = " The server was stuck, and starts afresh at the next call." * self.ended
            raise Refusal(
                f"{where} gave no answer in {self._timeout:g} seconds (its `timeout`), "
                f"and may have taken effect.{again}",
                "TimeoutError",
            ) from None
        except (ConnectionClosedError, SessionNotFoundError) as error:
            await self.close()
            raise Refusal(
                f"The connection was lost during {where}, which may have taken effect. "
                f"The next call starts afresh. {self._cause}".strip(),
                "ConnectionError",
            ) from error
        except (MCPError, OAuthError, RuntimeError, ValueError) as error:
            raise Refusal(f"{where} failed: {self._hide(self._cause_of(error))}", "RuntimeError") from error
        if len(result.model_dump_json()) > LARGEST_RESULT:
            raise Refusal(f"{where} gave more than {LARGEST_RESULT >> 20} MB. Ask for less.", "RuntimeError")
        return tools.outcome_of(result.model_dump(mode="json", by_alias=True, exclude_none=True))

    async def close(self) -> None:
        self._life.cancel()
        await asyncio.shield(self._task)

    async def _learn_token(self) -> None:
        """A server may repeat it in a result or an error."""
        if self._auth and (tokens := await self._auth.get_tokens()):
            self._setup.secrets.add(secrets_among([("access_token", tokens.access_token)]))

    def _hide(self, text: str) -> str:
        return self._setup.redactor.text(text)

    async def _close_if_stuck(self, client: Client) -> None:
        """One slow tool is no reason to lose the server's state, or other agents' calls."""
        with contextlib.suppress(TimeoutError, MCPError):
            async with asyncio.timeout(PROBE_SECONDS):
                await client.list_tools()
                return
        await self.close()

    async def _hold(self, server: McpServer, environ: Mapping[str, str], cwd: Path) -> None:
        seconds, cause = max(server.timeout, START_SECONDS), ""
        us = Implementation(name="git-harness", version=__version__)
        with tempfile.TemporaryFile("a+") as errors:
            try:
                with self._life, anyio.move_on_after(seconds) as starting:
                    transport = reach(server, environ, cwd, errors, self._auth)
                    async with Client(transport, client_info=us, cache=None) as client:
                        self._tools, self._client = await _listed(client), client
                        starting.deadline = float("inf")
                        self._settled.set()
                        await anyio.sleep_forever()
                if starting.cancelled_caught:
                    cause = f"no answer came in {seconds:g} seconds."
            except Exception as error:  # Whatever a server does wrong is that server's failure alone.
                cause = self._cause_of(error)
            finally:
                words = last_words(errors)
                self._cause = self._hide(f"{cause} It last wrote: {words}" if words else cause).strip()
                self._settled.set()

    def _cause_of(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, AuthorizationRequiredError):
            return f"a person must first sign in, with `harness login {self._name}`."
        return f"{str(error).rstrip('.') or type(error).__name__}."


async def _listed(client: Client) -> dict[str, tools.Tool]:
    found: dict[str, tools.Tool] = {}
    cursor = None
    for _ in range(_MOST_PAGES):
        page = await client.list_tools(cursor=cursor)
        found |= {t.name: tools.tool_of(t.name, t.description or "", t.input_schema) for t in page.tools}
        if not (cursor := page.next_cursor):
            break
    return found
