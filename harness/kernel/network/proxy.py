"""The proxy through which a sandbox reaches the hosts that it may. It runs in the host, and reads no TLS.

A name is looked up only once it is allowed, and the connection goes to the very address that was judged.
"""

import asyncio
import base64
import re
import socket
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from contextlib import closing, suppress
from functools import partial
from urllib.parse import unquote, urlsplit

from harness.base.errors import HarnessError
from harness.base.hosts import PRESETS, Host, address_of, covered, is_private, read_host
from harness.kernel.network import presets
from harness.kernel.network.loopback import PROXY_PORT, Loopback, listening_ports

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
_REQUEST = re.compile(r"(?:CONNECT (\S+)|([A-Z]+) http://([^/?\s]+)(\S*)) (HTTP/1\.[01])")
_NOT_PASSED_ON = re.compile(r"(?i)(host|connection|keep-alive|proxy-[\w-]+):")
_MOST_CONNECTIONS = 512
_SECONDS = 30


class HostRefused(Exception):
    def __init__(self, host: Host, name: str = "") -> None:
        whose = f", the private address of {name}," if name else ""
        super().__init__(f"{host}{whose} is not in sandbox.hosts")
        self.host = host


class Proxy:
    def __init__(self, entries: Collection[str], environ: Mapping[str, str], loopback: Loopback) -> None:
        self.askers: list[Callable[[Host], Awaitable[bool]]] = []  # The last hears of an unlisted host.
        self._refusals: dict[Host, str] = {}  # for the model to be told of
        self._environ, self._loopback = environ, loopback
        self._presets = [entry for entry in entries if entry in PRESETS]
        self._hosts = {read_host(entry) for entry in entries if entry not in PRESETS}
        self._indexes: set[Host] = set()  # The person chose these, wherever their names lead.
        self._learning: asyncio.Task[None] | None = None
        self._everything = False
        self._servers: dict[int, asyncio.Server] = {}
        self._connections: set[asyncio.Task[None]] = set()
        self._opening = asyncio.Lock()

    async def start(self) -> None:
        await self._listen(PROXY_PORT, self._by_request)
        if self._presets and presets.may_be_on_loopback(self._environ):
            await self._learn_presets()
        await self._forward(self._hosts)

    async def allow(self, host: Host) -> None:
        self._hosts.add(host)
        self._refusals.pop(host, None)
        await self._forward([host])

    async def allow_everything(self) -> None:
        self._everything = True
        await self._forward(Host("localhost", port) for port in listening_ports())

    def keep_to_hosts(self) -> None:
        """The end of `allow_everything`."""
        self._everything = False
        for port in self._servers.keys() - {PROXY_PORT, *(h.port for h in self._hosts if h.is_loopback)}:
            self._servers.pop(port).close()

    def take_refusals(self) -> dict[Host, str]:
        taken, self._refusals = self._refusals, {}
        return taken

    def close(self) -> None:
        for server in self._servers.values():
            server.close()
        for task in filter(None, (*self._connections, self._learning)):
            task.cancel()

    async def _forward(self, hosts: Iterable[Host]) -> None:
        """Programs use no proxy for the loopback, so each such port is opened inside the sandbox too."""
        for host in [host for host in hosts if host.is_loopback and host.port]:
            with suppress(OSError):  # One of the sandbox's own servers has that port.
                await self._listen(host.port or 0, partial(self._to_port, host))

    async def _listen(self, port: int, answer: Callable[[Streams], Awaitable[None]]) -> None:
        async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            ended = (OSError, EOFError, asyncio.LimitOverrunError, asyncio.CancelledError)
            with closing(writer), suppress(*ended):
                if len(self._connections) < _MOST_CONNECTIONS and (task := asyncio.current_task()):
                    self._connections.add(task)
                    task.add_done_callback(self._connections.discard)
                    await answer((reader, writer))

        async with self._opening:
            if port not in self._servers and (listener := await self._loopback.listener(port)):
                self._servers[port] = await asyncio.start_server(serve, sock=listener)

    async def _to_port(self, host: Host, client: Streams) -> None:
        await _join(client, await _connect(("127.0.0.1", "::1"), host.port))

    async def _by_request(self, client: Streams) -> None:
        reader, writer = client
        head = (await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), _SECONDS)).decode("latin-1")
        first, *headers = head.removesuffix("\r\n\r\n").split("\r\n")
        try:
            if not (request := _REQUEST.fullmatch(first)):
                raise ValueError("This is a proxy for http:// addresses and for CONNECT.")
            tunnel, method, authority, path, version = request.groups()
            name = tunnel or authority
            host = read_host(name if re.search(r":\d+$", name) else f"{name}:{443 if tunnel else 80}")
            if "*" in host.name:
                raise ValueError("A pattern is no host.")
            server = await self._reach(host, "https" if tunnel else "http")
        except ValueError as error:
            return _reply(writer, "400 Bad Request", str(error))
        except HostRefused as refused:
            self._refusals[refused.host] = str(refused)
            return _reply(writer, f"403 {refused}", f"The sandbox refused this request: {refused}.")
        except (OSError, EOFError, HarnessError) as error:
            return _reply(writer, "502 Bad Gateway", f"{name} could not be reached: {error or 'no answer'}")
        if tunnel:
            writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        else:  # It is closed afterwards, since the client's next request may be for another host.
            kept = [line for line in headers if not _NOT_PASSED_ON.match(line)]
            start = f"{method} /{path.removeprefix('/')} {version}"
            lines = [start, f"Host: {authority}", "Connection: close", *kept, "", ""]
            server[1].write("\r\n".join(lines).encode("latin-1"))
        await _join(client, server)

    async def _reach(self, host: Host, scheme: str) -> Streams:
        await self._require(host, HostRefused(host))
        upstream = _upstream(host, scheme, self._environ)
        try:
            addresses = await _resolve(host.name)
        except socket.gaierror:
            if not upstream:  # Behind a company's proxy, often only that can look names up.
                raise
            addresses = []
        if not (self._everything or host in self._indexes or host.is_loopback):
            usable = [each for each in addresses if self._is_open(Host(each, host.port))]
            if addresses and not usable:
                private = Host(addresses[0], host.port)
                await self._require(private, HostRefused(private, host.name), own_entry=True)
            addresses = usable or addresses[:1]
        return await (_tunnel(upstream, host) if upstream else _connect(addresses, host.port))

    def _is_open(self, address: Host) -> bool:
        import psutil  # slow, and most runs connect to nothing

        own = {each.address for card in psutil.net_if_addrs().values() for each in card}
        return not (is_private(address.name) or address.name in own) or self._lists(address, own_entry=True)

    def _lists(self, host: Host, own_entry: bool) -> bool:
        hosts = (each for each in self._hosts if not (own_entry and each.name.startswith("*")))
        return self._everything or covered(host, hosts)

    async def _require(self, host: Host, refused: HostRefused, own_entry: bool = False) -> None:
        if not self._lists(host, own_entry):
            await self._learn_presets()
        if not self._lists(host, own_entry):
            if not (self.askers and await self.askers[-1](host)):
                raise refused
            await self.allow(host)

    async def _learn_presets(self) -> None:
        async def learn(preset: str) -> None:
            for index in await asyncio.to_thread(presets.indexes, preset, self._environ):
                self._hosts |= {index.host, *(link for link in index.links if not _is_local(link))}
                self._indexes.add(index.host)
                with suppress(OSError):  # Only a private index may keep its files in a private place.
                    if all(map(is_private, await _resolve(index.host.name))):
                        self._hosts |= index.links
                        self._indexes |= index.links

        async def learn_all() -> None:
            await asyncio.gather(*map(learn, self._presets))

        self._learning = self._learning or asyncio.create_task(learn_all())
        await asyncio.shield(self._learning)


def _is_local(host: Host) -> bool:
    return host.is_loopback or bool(address_of(host.name) and is_private(host.name))


async def _resolve(name: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_STREAM)
    return [*dict.fromkeys(str(each[4][0]) for each in found)]


async def _connect(addresses: Iterable[str], port: int | None) -> Streams:
    *others, last = addresses
    for address in others:
        with suppress(OSError):
            return await asyncio.wait_for(asyncio.open_connection(address, port), 3)
    return await asyncio.wait_for(asyncio.open_connection(last, port), _SECONDS)


def _upstream(host: Host, scheme: str, environ: Mapping[str, str]) -> str | None:
    """The person's own proxy, if they have one for this host."""
    named = {name.lower(): value for name, value in sorted(environ.items())}
    url = named.get(f"{scheme}_proxy") or named.get("all_proxy")
    exempt = [each.strip().lstrip(".") for each in named.get("no_proxy", "").lower().split(",")]
    if not url or host.is_loopback or any(e == "*" or f".{host.name}".endswith(f".{e}") for e in exempt):
        return None
    return url if "://" in url else f"http://{url}"


async def _tunnel(upstream: str, host: Host) -> Streams:
    parts, login = urlsplit(upstream), ""
    if parts.scheme not in ("http", "https"):
        raise HarnessError(f"the sandbox cannot use a {parts.scheme} proxy")
    if parts.username:
        pair = unquote(f"{parts.username}:{parts.password or ''}").encode()
        login = f"Proxy-Authorization: Basic {base64.b64encode(pair).decode()}\r\n"
    secure = parts.scheme == "https"
    async with asyncio.timeout(_SECONDS):
        port = parts.port or (443 if secure else 80)
        reader, writer = await asyncio.open_connection(parts.hostname, port, ssl=secure or None)
        writer.write(f"CONNECT {host} HTTP/1.1\r\nHost: {host}\r\n{login}\r\n".encode())
        status = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").partition("\r\n")[0]
    if status.split()[1:2] != ["200"]:
        writer.close()
        raise HarnessError(f"your own proxy answered {status}")
    return reader, writer


def _reply(writer: asyncio.StreamWriter, status: str, text: str) -> None:
    body = f"{text}\n".encode()
    head = f"HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {len(body)}\r\n"
    writer.write(f"{head}Connection: close\r\n\r\n".encode() + body)


async def _join(client: Streams, server: Streams) -> None:
    async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while data := await reader.read(2**16):
                writer.write(data)
                await writer.drain()
            writer.write_eof()
        except (OSError, NotImplementedError):  # TLS to an upstream proxy cannot be closed one way.
            writer.close()

    with closing(server[1]):
        await asyncio.gather(copy(client[0], server[1]), copy(server[0], client[1]))
