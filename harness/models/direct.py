"""The direct client: any of our formats over HTTP."""

import asyncio
import ipaddress
import json
import sys
from collections.abc import AsyncIterator, Mapping
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import msgspec

from harness.base.conversation import Json
from harness.models.formats.chat import CHAT
from harness.models.providers import Key
from harness.models.wire import Body, Failure, Format, OnText, RawReply

if TYPE_CHECKING:
    import ssl

    import aiohttp


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified  # Servers print 0.0.0.0, which reaches this machine.


def proxy_for(url: str, environ: Mapping[str, str]) -> str | None:
    parts = urlsplit(url)
    variables = {name.lower(): value for name, value in environ.items()}
    exempt = [name.strip().lstrip(".") for name in variables.get("no_proxy", "").split(",")]
    if is_loopback(url) or any(name == "*" or f".{parts.hostname}".endswith(f".{name}") for name in exempt):
        return None
    return variables.get(f"{parts.scheme}_proxy") or None


@cache
def _trust() -> "ssl.SSLContext":
    """The system's authorities, and certifi's, since Python from python.org finds none on macOS."""
    import ssl

    import certifi

    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    return context


async def _tls(url: str) -> "ssl.SSLContext | bool":
    return await asyncio.to_thread(_trust) if url.startswith("https:") else True


class Connections:
    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None

    async def session(self) -> "aiohttp.ClientSession":
        if self._session is None:
            await asyncio.to_thread(import_module, "aiohttp")
        if self._session is None:
            library = sys.modules["aiohttp"]
            self._session = library.ClientSession(
                connector=library.TCPConnector(limit=0),
                timeout=library.ClientTimeout(total=None, sock_connect=15),
                cookie_jar=library.DummyCookieJar(),  # Clients with different keys share this session.
            )
        return self._session

    async def ask(
        self,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        proxy: str | None = None,
        body: Json = None,
    ) -> dict[str, Json]:
        """What a server says of itself, or nothing: many do not answer such questions."""
        session = await self.session()
        import aiohttp

        method = "GET" if body is None else "POST"
        try:
            async with (
                asyncio.timeout(5),
                session.request(
                    method,
                    url,
                    json=body,
                    headers=headers,
                    proxy=proxy,
                    ssl=await _tls(url),
                    allow_redirects=False,
                ) as response,
            ):
                found = msgspec.json.decode(await response.read()) if response.status == 200 else None
        except (aiohttp.ClientError, OSError, ValueError):
            return {}
        return found if isinstance(found, dict) else {}

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()


class Direct(msgspec.Struct, frozen=True):
    connections: Connections
    base_url: str
    model: str
    key: Key
    proxy: str | None = None
    format: Format = CHAT

    async def send(self, body: Body, on_text: OnText | None) -> RawReply:
        session = await self.connections.session()
        import aiohttp

        try:
            async with session.post(
                self.base_url + self.format.path,
                data=aiohttp.BytesPayload(_encode({"model": self.model, **body})),
                headers={"Content-Type": "application/json", **self.format.headers(self.key.value)},
                proxy=self.proxy,
                ssl=await _tls(self.base_url),
                allow_redirects=False,
            ) as response:
                return await self._read(response, on_text)
        except (aiohttp.ClientError, ConnectionError) as error:
            raise Failure(str(error) or type(error).__name__) from error

    async def _read(self, response: "aiohttp.ClientResponse", on_text: OnText | None) -> RawReply:
        if response.status != 200:
            raise _failure(response, await response.read())
        labelled = response.content_type == "text/event-stream"
        data = b"" if labelled else await response.read()
        try:
            if labelled or data.lstrip().startswith((b"data:", b"event:", b":")):
                stream, events = self.format.stream(on_text or (lambda _: None)), _events(response, data)
                async for data in events:
                    stream.add(_decode(data))
                return stream.reply()
            reply = self.format.read(_decode(data))
        except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
            raise Failure(f"the answer is not in the format of {self.format.path}: {data[:200]!r}") from error
        if on_text and isinstance(content := reply.message.get("content"), str):
            on_text(content)
        return reply


async def _events(response: "aiohttp.ClientResponse", rest: bytes) -> AsyncIterator[bytes]:
    """Not aiohttp's own lines: it limits their length, and a whole cell may come as one."""
    ended = False
    while not ended:
        ended = not (block := await response.content.readany())
        *lines, rest = (rest + (block or b"\n")).split(b"\n")
        for line in lines:
            if line.startswith(b"data:") and (data := line[5:].strip()):
                if data == b"[DONE]":
                    return
                yield data


def _encode(body: dict[str, Json]) -> bytes:
    try:
        return msgspec.json.encode(body)
    except UnicodeEncodeError:  # a lone surrogate in a thinking block, which must go back unchanged
        return json.dumps(body).encode()


def _decode(data: bytes) -> Json:
    return json.loads(data.decode("utf-8-sig", "replace"))


def _failure(response: "aiohttp.ClientResponse", data: bytes) -> Failure:
    try:
        error = json.loads(data)["error"]
        kind = error.get("code") if isinstance(error.get("code"), str) else error.get("type")
        details = [str(part) for part in (kind, error.get("metadata"), error.get("details")) if part]
        text = f"{error['message']} [{'; '.join(details)}]" if details else str(error["message"])
    except (ValueError, LookupError, TypeError, AttributeError):
        text = data[:4000].decode(errors="replace")
    return Failure(text or response.reason or "", response.status, response.headers.get("Retry-After"))
