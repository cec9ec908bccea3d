"""A command's side of the daemon: greeting it, starting it if need be, and outliving its death."""

import contextlib
import os
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from harness import __version__
from harness.base.conversation import Json
from harness.base.errors import HarnessError
from harness.base.ids import new_id
from harness.service.client import PROTOCOL, HostAbsent, HostGone, SocketClient
from harness.service.daemon import hosted, launch

_PATIENCE = 120.0  # seconds for a daemon that holds the lock to begin listening
_STARTS = 3
_REPEATABLE = (
    *("start", "resume", "send", "wait", "glance", "interrupt", "stop", "release"),
    *("start_refine", "start_refine_from", "start_refine_since"),  # no host takes up one that gave no answer
)
_ON_LIVE_RUNS = ("wait", "glance", "interrupt", "release")  # not worth starting a daemon for


class NoDaemon(HarnessError):
    """It could not be started, or cannot serve this command."""


def greet(*, start: bool = False, keys: bool = False) -> dict[str, Json] | None:
    """What the daemon says of itself; None if there is none. With `keys`, runs get back those they lost."""
    deadline, starts = time.monotonic() + _PATIENCE, 0
    while time.monotonic() < deadline:
        try:
            said: dict[str, Json] = SocketClient(launch.address()).call(
                "hello", environ=dict(os.environ), keys=keys
            )
            return said
        except HostGone:
            if not launch.alive():
                if not start:
                    return None
                if starts == _STARTS:
                    raise NoDaemon(f"The daemon did not start. See {launch.log_path()}.") from None
                starts += launch.start()
        time.sleep(0.01)
    raise NoDaemon(f"The daemon is there, but does not listen. See {launch.log_path()}.")


def revive() -> dict[str, Json] | None:
    """Greet the daemon, and start one only if a run that it hosted can go on."""
    due = any(not record.problem or record.keys_in(os.environ) for record in hosted.everything())
    return greet(start=due and launch.wanted(), keys=True)


def await_recovery() -> None:
    """Return once the daemon has taken up what its predecessor left, or is known to be gone."""
    while revive():
        with contextlib.suppress(HostGone):
            SocketClient(launch.address()).call("recovered")
            return


def shut_down(*, if_idle: bool = False) -> dict[str, Json] | None:
    """End the daemon and wait until it is gone. Gives its pid and the runs that it interrupted."""
    while said := greet():
        try:
            runs = SocketClient(launch.address()).call("shutdown", if_idle=if_idle)
        except HostGone:
            continue
        if runs is None:
            return None
        while (now := greet()) and now["pid"] == said["pid"]:
            time.sleep(0.01)
        return {"pid": said["pid"], "interrupted": runs}
    return None


class DaemonClient:
    def __init__(self, notice: Callable[[str], None], confirm: Callable[[str], bool] | None = None) -> None:
        self._socket = SocketClient(launch.address(), notice, confirm)
        said = greet(start=True, keys=True) or {}
        older = _numbers(said["version"]) < _numbers(__version__)
        if older or not said["same_settings"]:
            if shut_down(if_idle=True):
                said = greet(start=True, keys=True) or {}
            elif older:
                notice(f"The daemon is version {said['version']}. It is replaced once its runs have ended.")
            else:
                notice("The daemon is busy, so it keeps the Git and proxy variables that it started with.")
        if said["protocol"] != PROTOCOL:
            raise NoDaemon(f"The daemon is version {said['version']}, which speaks another protocol.")
        self._pid = said["pid"]

    def call(self, operation: str, /, **args: object) -> Json:
        if operation == "start":
            args["run"] = args.get("run") or new_id("r")
        elif operation in ("send", "resume"):
            args["key"] = args.get("key") or new_id("m")
        try:
            value = self._persist(operation, args)
        except KeyboardInterrupt:
            if operation in ("start", "resume"):
                self._persist("interrupt", {"run": args["run"]})
            raise
        if operation == "wait" and value and value["status"] == "interrupted" and self._met_another():
            return self.call(operation, **args)  # It was waiting for the keys that it has just been given.
        return value

    def close(self) -> None:
        pass

    def _persist(self, operation: str, args: dict[str, object]) -> Json:
        while True:
            try:
                return self._socket.call(operation, **args)
            except HostGone as error:
                if not isinstance(error, HostAbsent) and operation not in _REPEATABLE:
                    raise
            if not (said := revive() if operation in _ON_LIVE_RUNS else greet(start=True, keys=True)):
                return _from_the_log(args) if operation == "wait" else None
            self._pid = said["pid"]

    def _met_another(self) -> bool:
        before, self._pid = self._pid, (greet(keys=True) or {}).get("pid", self._pid)
        return bool(before != self._pid)


def _from_the_log(args: dict[str, object]) -> Json:
    from harness.runtime.request import result_in
    from harness.trajectory.store import Store

    return msgspec.to_builtins(result_in(Store(Path(str(args["harness"]), "runs")), str(args["run"])))


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".") if part.isdecimal()]
