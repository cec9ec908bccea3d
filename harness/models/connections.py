"""The HTTP connections that all the models of a process share."""

import asyncio
import ipaddress
import sys
from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import msgspec

from harness.conversation import Json

if TYPE_CHECKING:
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


def bearer(key: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}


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
        self, url: str, *, key: str | None = None, proxy: str | None = None, body: Json = None
    ) -> dict[str, Json]:
        """What a server says of itself, or nothing: many do not answer such questions."""
        session = await self.session()
        import aiohttp

        method = "GET" if body is None else "POST"
        try:
            async with (
                asyncio.timeout(5),
                session.request(
                    method, url, json=body, headers=bearer(key), proxy=proxy, allow_redirects=False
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
