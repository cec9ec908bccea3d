"""Reaching a server: a process of its own, or HTTP."""

import contextlib
import os
import signal
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import TextIO
from urllib.parse import urlsplit

import httpx2
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from harness.conversation import Json
from harness.settings import McpServer

# The server leads a process group. The loop ends that group if the host is killed, and until then
# keeps its id from being used again. The id goes first on stderr, as the SDK does not give it.
_LAUNCH = """echo $$ >&2
(while kill -0 $PPID; do sleep 1; done; kill -s KILL -- -$$) </dev/null >/dev/null 2>&1 &
exec "$@"
"""
_TAIL = 1500


@contextlib.asynccontextmanager
async def reach(
    server: McpServer, environ: Mapping[str, str], cwd: Path, errors: TextIO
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
        async with sse_client(url, server.headers) as streams:
            yield streams
    else:
        async with (
            httpx2.AsyncClient(headers=server.headers, timeout=httpx2.Timeout(30, read=None)) as http,
            streamable_http_client(url, http_client=http, keep_open_on_network_error=True) as streams,
        ):
            yield streams


def last_words(errors: TextIO) -> str:
    """The last whole lines that a process wrote to stderr."""
    size = os.fstat(errors.fileno()).st_size
    tail = os.pread(errors.fileno(), _TAIL, max(size - _TAIL, 0))
    return tail.partition(b"\n")[2].decode(errors="replace").strip()
