"""How a client reaches a host. It imports little, since a warm command should start at once."""

import json
import socket
from pathlib import Path
from typing import Protocol

import msgspec

from harness import __version__
from harness.conversation import Json
from harness.errors import HarnessError
from harness.trajectory.log import Lock
from harness.trajectory.store import ADDRESS, Store

PROTOCOL = 1


class HostGone(HarnessError):
    """Nothing answers at the socket, or the host ended before it answered."""


class Client(Protocol):
    def call(self, operation: str, /, **args: object) -> Json:
        """Run one of `service.operations`. Any thread may call; a failure raises a `HarnessError`."""

    def close(self) -> None:
        """Leave. A host in this process ends, and interrupts its runs; any other goes on."""


class SocketClient:
    """One connection for each call, so that calls never wait for each other."""

    def __init__(self, address: Path) -> None:
        self.address = address

    def call(self, operation: str, /, **args: object) -> Json:
        request = {"protocol": PROTOCOL, "version": __version__, "operation": operation, "args": args}
        line = json.dumps(msgspec.to_builtins(request)).encode() + b"\n"
        try:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.connect(str(self.address))
                connection.sendall(line)
                with connection.makefile("rb") as replies:
                    reply = replies.readline()
        except OSError as error:
            raise HostGone(f"The host at {self.address} does not answer: {error.strerror}.") from error
        if not reply.endswith(b"\n"):
            raise HostGone(f"The host at {self.address} ended before it answered.")
        return _outcome(json.loads(reply))

    def close(self) -> None:
        pass


def host_of(store: Store, run: str) -> SocketClient | None:
    """The process that has this run open, if one has."""
    folder = store.folder / store.start(run).root
    if not Lock.held(folder):
        return None
    try:
        address = (folder / ADDRESS).read_text()
    except FileNotFoundError:
        return None
    return SocketClient(Path(address)) if address else None


def _outcome(reply: dict[str, Json]) -> Json:
    if "error" not in reply:
        return reply["value"]
    if reply.get("powers"):
        from harness.repo.trust import Untrusted

        untrusted = Untrusted.__new__(Untrusted)
        untrusted.args, untrusted.powers = (reply["error"],), reply["powers"]
        raise untrusted
    error = HarnessError(reply["error"])
    error.exit_code = reply["exit_code"]
    raise error
