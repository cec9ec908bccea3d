"""The template's loop: it forks kernels and commands, reads their output and sends their signals.

Orders come as lines of JSON on standard input. When that closes, the host is gone, and all ends.
"""

import gc
import json
import os
import selectors
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from . import caches, ceiling
from .capture import Capture
from .commands import shell_command

ServeKernel = Callable[[dict[str, Any]], NoReturn]
_READINGS = {"collect": Capture.collect, "peek": Capture.peek}


def _signal_group(pid: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, number)


class Forks:
    def __init__(
        self, outbox: Path, limits: ceiling.Ceiling, serve_kernel: ServeKernel | None, hatch: int | None
    ) -> None:
        self._outbox, self._limits, self._serve_kernel = outbox, limits, serve_kernel
        self._excesses: dict[int, str] = {}  # why a process was killed, by its id
        self._orders, self._replies = os.dup(0), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._unread = b""
        self._pids: dict[int, int] = {}  # of the living only, so that no signal meets a reused id
        self._captures: dict[int, Capture] = {}
        self._woken, self._waker = os.pipe()
        os.set_blocking(self._waker, False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.siginterrupt(signal.SIGCHLD, False)  # Under Landlock, even `open` and `kill` have to wait.
        signal.set_wakeup_fd(self._waker, warn_on_full_buffer=False)
        self._selector = selectors.PollSelector()  # It has no state that a fork would share.
        self._selector.register(self._orders, selectors.EVENT_READ)
        self._selector.register(self._woken, selectors.EVENT_READ)
        self._hatch = None if hatch is None else socket.socket(fileno=hatch)
        if self._hatch:
            self._selector.register(self._hatch, selectors.EVENT_READ)

    def run(self) -> None:
        self._send(process=0, kind="ready")
        try:
            while True:
                self._excesses |= self._limits.enforce(set(self._pids.values()))
                for key, _ in self._selector.select(ceiling.SECONDS if self._pids else None):
                    if key.fd == self._woken:
                        self._reap()
                    elif self._hatch and key.fileobj is self._hatch:
                        self._hand_out(self._hatch)
                    elif key.fd == self._orders:
                        if not self._obey():
                            return
                    elif self._selector.get_map().get(key.fd) is key and not key.data.read():
                        self._selector.unregister(key.fd)
        finally:
            for pid in self._pids.values():
                _signal_group(pid, signal.SIGKILL)

    def _send(self, **message: object) -> None:
        self._replies.write(json.dumps(message).encode() + b"\n")
        self._replies.flush()

    def _hand_out(self, hatch: socket.socket) -> None:
        """The host asks for our network namespace, or for a socket that belongs to it."""
        if not (asked := hatch.recv(1)):
            self._selector.unregister(hatch)
            return
        file = os.open("/proc/self/ns/net", os.O_RDONLY) if asked == b"n" else socket.socket().detach()
        socket.send_fds(hatch, [b"."], [file])
        os.close(file)

    def _obey(self) -> bool:
        data = os.read(self._orders, 2**16)
        *lines, self._unread = (self._unread + data).split(b"\n")
        for order in map(json.loads, lines):
            process = order["process"]
            if order["do"] == "start":
                self._start(process, order)
            elif order["do"] == "signal" and process in self._pids:
                _signal_group(self._pids[process], order["number"])
            elif order["do"] in _READINGS:
                capture, read = self._captures.get(process), _READINGS[order["do"]]
                self._send(process=process, kind="output", **(read(capture) if capture else {}))
            elif order["do"] == "forget":
                self._forget(process)
        return bool(data)

    def _start(self, process: int, order: dict[str, Any]) -> None:
        ends: tuple[int, ...] = ()
        try:
            ends = os.pipe()
            pid = os.fork()
        except OSError as error:
            for end in ends:
                os.close(end)
            self._send(process=process, kind="exit", code=1, text=f"No process could be started: {error}")
            return
        if pid == 0:
            self._become(order, *ends)
        with suppress(OSError):  # Both sides set the group, so that it exists whichever runs first.
            os.setpgid(pid, pid)
        os.close(ends[1])
        self._pids[process] = pid
        capture = self._captures[process] = Capture(ends[0], self._outbox)
        self._selector.register(capture.pipe, selectors.EVENT_READ, capture)

    def _become(self, order: dict[str, Any], reading: int, writing: int) -> NoReturn:
        try:
            os.setpgid(0, 0)
            self._limits.enter()
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.dup2(writing, 1)
            os.dup2(writing, 2)
            self._replies.close()
            if self._hatch:
                self._hatch.close()
            others = [capture.pipe for capture in self._captures.values()]
            for descriptor in (reading, writing, self._orders, self._woken, self._waker, *others):
                os.close(descriptor)
            os.chdir(order["folder"])
            os.environ["PWD"] = order["folder"]
            if "command" in order:
                signal.signal(signal.SIGPIPE, signal.SIG_DFL)
                command = shell_command(order["command"])
                os.execv(command[0], command)
            assert self._serve_kernel, "This template only runs commands."
            self._serve_kernel(order)
        except OSError as error:
            print(error, file=sys.stderr)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(127)

    def _reap(self) -> None:
        os.read(self._woken, 4096)
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                for process in [process for process, pid in self._pids.items() if pid == ended[0]]:
                    _signal_group(self._pids.pop(process), signal.SIGKILL)
                    code, why = os.waitstatus_to_exitcode(ended[1]), self._excesses.pop(ended[0], "")
                    self._send(process=process, kind="exit", code=code, text=why)

    def _forget(self, process: int) -> None:
        if process in self._pids:
            _signal_group(self._pids[process], signal.SIGKILL)
        if capture := self._captures.pop(process, None):
            capture.drop()
            with suppress(KeyError):
                self._selector.unregister(capture.pipe)
            os.close(capture.pipe)


def serve(settings: dict[str, Any], serve_kernel: ServeKernel | None) -> NoReturn:
    if settings["pythonpath"]:
        os.environ["PYTHONPATH"] = settings["pythonpath"]
    with suppress(OSError):  # Kernels step into this group, so it needs an id that they can see.
        os.setpgid(0, 0)
    limits = ceiling.Ceiling(settings["memory"], settings["processes"])
    forks = Forks(Path(settings["outbox"]), limits, serve_kernel, settings["hatch"])
    caches.lend(settings["tools"])
    gc.freeze()  # A collection in a kernel would otherwise write to, and so copy, every shared page.
    gc.enable()
    with suppress(BrokenPipeError):
        forks.run()
    os._exit(0)
