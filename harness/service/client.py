"""How a command reaches a host: the one that has its run open, the daemon, or one in its own process.

It imports little, since a warm command should start at once.
"""

import contextlib
import json
import os
import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol, TypedDict, cast

from msgspec.structs import replace

from harness import __version__
from harness.base.conversation import Json
from harness.base.errors import HarnessError
from harness.base.ids import new_id
from harness.runtime.request import RunResult, result_in
from harness.service import operations as ops
from harness.service.daemon import hosted, launch
from harness.service.operations import PROTOCOL, Greeting, Operation, Result
from harness.trajectory.log import Lock, RunBusy
from harness.trajectory.store import ADDRESS, Store

Notice = Callable[[str], None]
Confirm = Callable[[str], bool]
_LISTENING_SECONDS = 120.0  # for a daemon that holds the lock to begin listening
_OPENING_SECONDS = 10.0  # for a host that is just opening or closing a run
_STARTS = 3
_ON_LIVE_RUNS = (ops.Wait, ops.Glance, ops.Interrupt, ops.Release)  # not worth starting a daemon for
_REPEATABLE = (
    *(*_ON_LIVE_RUNS, ops.Start, ops.Resume, ops.Send, ops.Stop),
    *(ops.StartRefine, ops.StartRefineFrom, ops.StartRefineSince),  # no host takes up one that gave no answer
)


class HostGone(HarnessError):
    """Nothing answers at the socket, or the host ended before it answered."""


class HostAbsent(HostGone):
    """Nothing listens at the socket, so the request was never made."""


class NoDaemon(HarnessError):
    """It could not be started, or cannot serve this command."""


class Client(Protocol):
    remote: bool  # the host is another process, so its runs outlive this one

    def call(self, operation: Operation[Result]) -> Result:
        """Any thread may call. A failure raises a `HarnessError`."""

    def close(self) -> None:
        """Leave. A host in this process ends, and interrupts its runs; any other goes on."""


def connect(
    notice: Notice,
    confirm: Confirm | None = None,
    *,
    daemon: bool = True,
    having: tuple[Store, str] | None = None,
) -> Client:
    """The host that has the run in `having` open, if any; else the daemon; else one in this process."""
    owner = host_of(*having) if having else None
    if owner and owner.address != launch.address():
        return owner
    if owner or (daemon and launch.wanted()):
        try:
            return DaemonClient(notice, confirm)
        except (NoDaemon, OSError) as error:
            notice(f"{str(error).rstrip('.')}. This command hosts its own runs, which end with it.")
    from harness.service.server import InProcess

    return InProcess(notice, confirm)


def host_of(store: Store, run: str) -> "SocketClient | None":
    """The process that has this run open, if one has."""
    folder = store.folder / store.start(run).root
    if not Lock.held(folder):
        return None
    try:
        address = (folder / ADDRESS).read_text()
    except FileNotFoundError:
        return None
    return SocketClient(Path(address)) if address else None


def ask_host_or(
    store: Store, run: str, operation: Operation[Result | None], unhosted: Callable[[], Result]
) -> Result:
    """The answer of the host that has the run open; else that of `unhosted`, which takes the run's lock."""
    deadline = time.monotonic() + _OPENING_SECONDS
    while True:
        with contextlib.suppress(HostAbsent):
            if (host := host_of(store, run)) and (answer := host.call(operation)):
                return answer
        try:
            return unhosted()
        except RunBusy:
            if time.monotonic() > deadline:
                raise


class SocketClient:
    """One connection for each call, so that calls never wait for each other."""

    remote = True

    def __init__(
        self, address: Path, notice: Notice = lambda _: None, confirm: Confirm | None = None
    ) -> None:
        self.address, self._notice, self._confirm = address, notice, confirm

    def call(self, operation: Operation[Result]) -> Result:
        request = {"protocol": PROTOCOL, "operation": operation.tag(), "args": operation.to_json()}
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as replies:
            try:
                connection.connect(str(self.address))
            except OSError as error:
                raise HostAbsent(f"The host at {self.address} does not answer: {error.strerror}.") from error
            with contextlib.suppress(ConnectionError):
                connection.sendall(json.dumps(request).encode() + b"\n")
                while (line := replies.readline()).endswith(b"\n"):
                    reply = json.loads(line)
                    if "notice" in reply:
                        self._notice(reply["notice"])
                    elif "question" in reply:
                        connection.sendall(b"yes\n" if self._agrees(reply["question"]) else b"no\n")
                    elif "error" in reply:
                        raise _error_in(reply)
                    else:
                        return operation.result_from(reply["value"])
        raise HostGone(f"The host at {self.address} ended before it answered.")

    def close(self) -> None:
        pass

    def _agrees(self, question: str) -> bool:
        if self._confirm:
            return self._confirm(question)
        self._notice(f"{question} Nobody is there to ask, so yes.")
        return True


def _error_in(reply: dict[str, Json]) -> HarnessError:
    if reply.get("powers"):
        from harness.entries.trust import Untrusted

        untrusted = Untrusted.__new__(Untrusted)
        untrusted.args, untrusted.powers = (reply["error"],), reply["powers"]
        return untrusted
    error = HarnessError(reply["error"])
    error.exit_code = reply["exit_code"]
    return error


class DaemonClient(SocketClient):
    """It starts the daemon, replaces an idle one that is out of date, and asks again if the daemon dies."""

    def __init__(self, notice: Notice, confirm: Confirm | None = None) -> None:
        super().__init__(launch.address(), notice, confirm)
        daemon = _started()
        older = _numbers(daemon["version"]) < _numbers(__version__)
        if older or not daemon["same_settings"]:
            if shut_down(if_idle=True):
                daemon = _started()
            elif older:
                notice(f"The daemon is version {daemon['version']}. It is replaced once its runs have ended.")
            else:
                notice("The daemon is busy, so it keeps the Git and proxy variables that it started with.")
        if daemon["protocol"] != PROTOCOL:
            raise NoDaemon(f"The daemon is version {daemon['version']}, which speaks another protocol.")
        self._pid = daemon["pid"]

    def call(self, operation: Operation[Result]) -> Result:
        keyed = _safe_to_repeat(operation)
        try:
            result: Result = self._persist(keyed)
        except KeyboardInterrupt:
            if isinstance(keyed, ops.Start | ops.Resume) and keyed.run:
                self._persist(ops.Interrupt(keyed.run))
            raise
        interrupted = isinstance(result, RunResult) and result.status == "interrupted"
        if isinstance(keyed, ops.Wait) and interrupted and self._met_another():
            return self.call(operation)  # It was waiting for the keys that it has just been given.
        return result

    def _persist(self, operation: Operation[Result]) -> Result:
        while True:
            try:
                return super().call(operation)
            except HostGone as error:
                if not isinstance(error, HostAbsent) and not isinstance(operation, _REPEATABLE):
                    raise
            if not (daemon := revive() if isinstance(operation, _ON_LIVE_RUNS) else _started()):
                return cast(Result, _without_a_host(operation))
            self._pid = daemon["pid"]

    def _met_another(self) -> bool:
        before = self._pid
        if daemon := greet(keys=True):
            self._pid = daemon["pid"]
        return before != self._pid


def _safe_to_repeat(operation: Operation[Any]) -> Operation[Any]:
    if isinstance(operation, ops.Start):
        return replace(operation, run=operation.run or new_id("r"))
    if isinstance(operation, ops.Send | ops.Resume):
        return replace(operation, key=operation.key or new_id("m"))
    return operation


def _without_a_host(operation: object) -> RunResult | None:
    if isinstance(operation, ops.Wait):
        return result_in(Store(Path(operation.harness, "runs")), operation.run)
    return None


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".") if part.isdecimal()]


def greet(*, start: bool = False, keys: bool = False) -> Greeting | None:
    """What the daemon says of itself; None if there is none. With `keys`, runs get back those they lost."""
    deadline, starts = time.monotonic() + _LISTENING_SECONDS, 0
    while time.monotonic() < deadline:
        try:
            return SocketClient(launch.address()).call(ops.Hello(dict(os.environ), keys))
        except HostGone:
            if not launch.alive():
                if not start:
                    return None
                if starts == _STARTS:
                    raise NoDaemon(f"The daemon did not start. See {launch.log_path()}.") from None
                starts += launch.start()
        time.sleep(0.01)
    raise NoDaemon(f"The daemon is there, but does not listen. See {launch.log_path()}.")


def _started() -> Greeting:
    daemon = greet(start=True, keys=True)
    assert daemon
    return daemon


def revive() -> Greeting | None:
    """Greet the daemon, and start one only if a run that it hosted can go on."""
    due = any(not record.problem or record.keys_in(os.environ) for record in hosted.everything())
    return greet(start=due and launch.wanted(), keys=True)


def await_recovery() -> None:
    """Return once the daemon has taken up what its predecessor left, or is known to be gone."""
    while revive():
        with contextlib.suppress(HostGone):
            return SocketClient(launch.address()).call(ops.AwaitRecovery())


class Ended(TypedDict):
    pid: int
    interrupted: list[str]


def shut_down(*, if_idle: bool = False) -> Ended | None:
    """End the daemon and wait until it is gone. None if there was none, or if it stays."""
    while daemon := greet():
        try:
            runs = SocketClient(launch.address()).call(ops.Shutdown(if_idle))
        except HostGone:
            continue
        if runs is None:
            return None
        while (now := greet()) and now["pid"] == daemon["pid"]:
            time.sleep(0.01)
        return {"pid": daemon["pid"], "interrupted": runs}
    return None
