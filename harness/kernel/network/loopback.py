"""A sandbox's own localhost: how the host listens there, and how a job's sandbox comes to share it.

Each back end has a file that stands for it, the `handle`. Whoever holds that open keeps the loopback alive.
"""

import asyncio
import os
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from harness.kernel.landlock.peers import listeners

PROXY_PORT = 31280  # as cells see it


def listening_ports() -> set[int]:
    """The ports at which a server on this machine waits, outside any namespace."""
    if sys.platform != "darwin":
        return {port for port, _ in listeners()}
    table = subprocess.run(["/usr/sbin/netstat", "-anp", "tcp"], capture_output=True, text=True).stdout
    return {int(row.split()[3].rpartition(".")[2]) for row in table.splitlines() if "LISTEN" in row}


class Loopback(ExitStack):
    """As it is here, it stands for the machine's own, in which the host opens nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.handle: int | None = None
        self.hatch: int | None = None  # for the template to inherit
        self.proxy_port: int | None = None

    @property
    def path(self) -> Path | None:
        return None if self.handle is None else Path(f"/proc/{os.getpid()}/fd/{self.handle}")

    async def started(self) -> None:
        """The template is ready, and has run no cell."""

    async def listener(self, port: int) -> socket.socket | None:
        """A socket at which the sandbox's connections to this port arrive, unless they need none."""
        return None

    def _hold(self, handle: int) -> None:
        self.handle = handle
        self.callback(os.close, handle)


class Shared(Loopback):
    """On macOS, which has one loopback for all programs."""

    def __init__(self) -> None:
        super().__init__()
        self._proxy = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.proxy_port = self._proxy.getsockname()[1]

    async def listener(self, port: int) -> socket.socket | None:
        return self._proxy if port == PROXY_PORT else None


class Namespace(Loopback):
    """Under bubblewrap. A socket stays in the namespace that it was made in, so the template makes ours."""

    def __init__(self, joined: Path | None) -> None:
        super().__init__()
        self._ours, self._theirs = map(self.enter_context, socket.socketpair())
        self._ours.settimeout(30)
        self.hatch, self.proxy_port = self._theirs.fileno(), PROXY_PORT
        if joined:
            with suppress(OSError):  # Its job has just ended.
                self._hold(os.open(joined, os.O_RDONLY))

    async def started(self) -> None:
        self._theirs.close()
        namespace = await self._ask(b"n")
        if self.handle is None:
            self._hold(namespace)
        else:
            os.close(namespace)

    async def listener(self, port: int) -> socket.socket | None:
        with ExitStack() as failing:
            made = failing.enter_context(socket.socket(fileno=await self._ask(b"s")))
            made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            made.bind(("127.0.0.1", port))
            failing.pop_all()
        return made

    async def _ask(self, what: bytes) -> int:
        self._ours.send(what)
        files = (await asyncio.to_thread(socket.recv_fds, self._ours, 1, 1))[1]
        if not files:
            raise OSError("the sandbox has ended")
        os.set_inheritable(files[0], False)
        return files[0]


class Ledger(Loopback):
    """Under Landlock, where brokers list the sockets that their cells may connect to. See `peers.Sockets`."""

    def __init__(self, joined: Path | None, own: Path) -> None:
        super().__init__()
        self.proxy_port = PROXY_PORT
        for path, flags in ((joined, 0), (own, os.O_CREAT)):
            if path and self.handle is None:
                with suppress(FileNotFoundError):  # Its job has just ended.
                    self._hold(os.open(path, os.O_WRONLY | os.O_APPEND | flags, 0o600))

    async def listener(self, port: int) -> socket.socket | None:
        assert self.handle is not None
        made = socket.create_server(("127.0.0.1", 0))
        os.write(self.handle, b"%d %d\n" % (os.fstat(made.fileno()).st_ino, port))
        return made
