"""Serving the operations on an owner-only Unix socket: one line of JSON in, one out."""

import asyncio
import contextlib
import functools
import json
import logging
from pathlib import Path

import msgspec

from harness import __version__
from harness.conversation import Json
from harness.errors import HarnessError, UsageError
from harness.service.client import PROTOCOL
from harness.service.hosting import Service

_LINE_LIMIT = 64 * 2**20
_logger = logging.getLogger(__name__)


async def listen(service: Service, address: Path) -> asyncio.Server:
    """`address` must be in `home.sockets()`, which nobody else can enter and no sandbox shows."""
    address.unlink(missing_ok=True)
    server = await asyncio.start_unix_server(functools.partial(_serve, service), address, limit=_LINE_LIMIT)
    address.chmod(0o600)
    service.host.address = address
    return server


async def _serve(service: Service, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(ConnectionError):
        writer.write(json.dumps(await _answer(service, reader)).encode() + b"\n")
        await writer.drain()


async def _answer(service: Service, reader: asyncio.StreamReader) -> dict[str, Json]:
    try:
        try:
            request = json.loads(await reader.readline())
            protocol, operation, args = request["protocol"], request["operation"], dict(request["args"])
        except (ValueError, KeyError, TypeError) as error:
            raise UsageError(f"The request is not one line of JSON under {_LINE_LIMIT >> 20} MB.") from error
        if protocol != PROTOCOL:
            raise HarnessError(
                f"The host is version {__version__}, which speaks another protocol. Restart it."
            )
        return {"value": msgspec.to_builtins(await service.perform(operation, args))}
    except HarnessError as error:
        return {"error": str(error), "exit_code": error.exit_code, "powers": getattr(error, "powers", None)}
    except Exception as error:
        _logger.exception("An operation crashed")
        return {"error": f"Unexpected {type(error).__name__} in the host: {error}", "exit_code": 1}
