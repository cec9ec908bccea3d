"""How a client reaches a host. It imports little, since a warm command should start at once."""

import contextlib
import json
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import msgspec

from harness import __version__
from harness.base.conversation import Json
from harness.base.errors import HarnessError
from harness.trajectory.log import Lock
from harness.trajectory.store import ADDRESS, Store

PROTOCOL = 1


class HostGone(HarnessError):
    """Nothing answers at the socket, or the host ended before it answered."""


class HostAbsent(HostGone):
    """Nothing listens at the socket, so the request was never made."""


class Client(Protocol):
    def call(self, operation: str, /, **args: object) -> Json:
        """Run one of `service.operations`. Any thread may call; a failure raises a `HarnessError`."""

    def close(self) -> None:
        """Leave. A host in this process ends, and interrupts its runs; any other goes on."""


class SocketClient:
    """One connection for each call, so that calls never wait for each other."""

    def __init__(
        self,
        address: Path,
        notice: Callable[[str], None] = lambda _: None,
        confirm: Callable[[str], bool] | None = None,
    ) -> None:
        self.address, self._notice, self._confirm = address, notice, confirm

    def call(self, operation: str, /, **args: object) -> Json:
        request = {"protocol": PROTOCOL, "version": __version__, "operation": operation, "args": args}
        line = json.dumps(msgspec.to_builtins(request)).encode() + b"\n"
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as replies:
            try:
                connection.connect(str(self.address))
            except OSError as error:
                raise HostAbsent(f"The host at {self.address} does not answer: {error.strerror}.") from error
            with contextlib.suppress(ConnectionError):
                connection.sendall(line)
                while (reply := replies.readline()).endswith(b"\n"):
                    said = json.loads(reply)
                    if "notice" in said:
                        self._notice(said["notice"])
                    elif "question" in said:
                        connection.sendall(b"yes\n" if self._agrees(said["question"]) else b"no\n")
                    else:
                        return _outcome(said)
        raise HostGone(f"The host at {self.address} ended before it answered.")

    def _agrees(self, question: str) -> bool:
        if self._confirm:
            return self._confirm(question)
        self._notice(f"{question} Nobody is there to ask, so yes.")
        return True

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
        from harness.entries.trust import Untrusted

        untrusted = Untrusted.__new__(Untrusted)
        untrusted.args, untrusted.powers = (reply["error"],), reply["powers"]
        raise untrusted
    error = HarnessError(reply["error"])
    error.exit_code = reply["exit_code"]
    raise error
