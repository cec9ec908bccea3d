"""Starting a command under Landlock, answering its calls while it lives, and ending all that it started."""

import errno
import os
import select
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NoReturn

from . import files, linux, peers
from .files import Files, Rules
from .linux import FAIL, NOTIFY, READ, READ_DIR, WRITE, SystemCall, always, when

_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/ptmx")
_SIGNALLING = ("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo")
_ABSENT = "openat2 io_uring_setup add_key request_key keyctl utime utimes futimesat"
_ATTRIBUTES = "setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr"
_CONNECT_AND_SEND, _OPEN_TERMINAL = 0x20000000, 0x5441  # MSG_FASTOPEN, TIOCGPTPEER


class Sandbox:
    def __init__(self, words: list[str]) -> None:
        """`words` are pairs of a kind and a value."""
        self._pairs = list(zip(words[::2], words[1::2], strict=True))
        self._abi = int(self._named("abi")[0])
        self._network = self._named("network") == ["yes"]
        self._devices = [os.path.realpath(path) for path in (*_DEVICES, *self._named("device"))]
        ruled = {path: kind for kind, path in self._pairs if kind in ("hidden", "read", "write")}
        self._rules = Rules(ruled, self._named("pinned"), self._named("scratch")[0], self._named("diverted"))
        self._ledger = peers.Ledger(next(iter(self._named("ledger")), None))

    def _named(self, wanted: str) -> list[str]:
        return [value for kind, value in self._pairs if kind == wanted]

    def _beneath(self, folder: str, *kinds: str) -> list[str]:
        return [
            path for kind, path in self._pairs if kind in kinds and path.startswith(f"{folder.rstrip('/')}/")
        ]

    def _read_around_the_hidden(self, path: str) -> Iterator[tuple[str, int]]:
        if not self._beneath(path, "hidden"):
            yield path, READ
            return
        yield path, READ_DIR
        for inner in (os.path.join(path, name) for name in os.listdir(path)):
            if inner not in self._rules.rules:
                yield from self._read_around_the_hidden(inner)

    def _grants(self) -> Iterator[tuple[str, int]]:
        yield "/proc", READ  # Landlock keeps the memory, variables and files of other processes closed.
        yield from ((path, READ_DIR) for path in self._named("listable"))
        yield from ((path, READ | WRITE) for path in self._devices)
        for path in self._named("read"):
            yield from self._read_around_the_hidden(path)
        for path in self._named("write"):
            yield path, READ if self._beneath(path, "read", "hidden") else READ | WRITE

    def _actions(self) -> dict[str, list[bytes]]:
        actions = {name: always(NOTIFY) for name in (*files.CALLS, "socket", "socketpair", "connect")}
        actions |= {name: always(FAIL | errno.ENOSYS) for name in _ABSENT.split()}
        actions |= {name: always(FAIL | errno.ENOTSUP) for name in _ATTRIBUTES.split()}
        actions["ioctl"] = when(NOTIFY, 1, _OPEN_TERMINAL, exactly=True)
        actions["prlimit64"] = when(NOTIFY, 0, 0xFFFFFFFF)
        for name, flags in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)):
            actions[name] = when(FAIL | errno.ENOTSUP, flags, _CONNECT_AND_SEND)
        # Landlock alone judges reads, unless something is hidden in a folder where new files may appear.
        if not any(self._beneath(path, "hidden") for path in self._named("write")):
            changing = files.CHANGING | os.O_CREAT
            actions |= {"open": when(NOTIFY, 1, changing), "openat": when(NOTIFY, 2, changing)}
        if self._abi < linux.SCOPED_SINCE:
            actions |= {name: always(NOTIFY) for name in _SIGNALLING}
            actions["pidfd_send_signal"] = always(FAIL | errno.ENOSYS)
        return actions

    def _become(self, command: list[str], line: socket.socket) -> NoReturn:
        try:
            os.setsid()
            linux.restrict(self._abi, READ | WRITE | linux.RESOLVE_UNIX, self._grants())
            socket.send_fds(line, [b"."], [linux.intercept(self._actions())])
            for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these.
                signal.signal(number, signal.SIG_DFL)
            os.execv(command[0], command)
        except OSError as error:
            print(f"{command[0]} did not start under Landlock: {error}", file=sys.stderr, flush=True)
        finally:
            os._exit(127)

    def _handlers(self) -> dict[int, Callable[[SystemCall], None]]:
        def on_files(act: Callable[..., None]) -> Callable[[SystemCall], None]:
            def handle(request: SystemCall) -> None:
                with Files(request, self._rules) as opened:
                    act(opened, *request.args)

            return handle

        sockets = peers.Sockets(self._rules, self._network, self._ledger)
        named = {name: on_files(act) for name, act in files.CALLS.items()}
        named |= dict.fromkeys((*_SIGNALLING, "prlimit64"), peers.act_on_process)
        named |= {"socket": sockets.make, "connect": sockets.connect, "ioctl": peers.open_terminal}
        named["socketpair"] = lambda request: sockets.make(request, pair=True)
        return {number: named[name] for name, number in linux.numbers().items() if name in named}

    def run(self, command: list[str], lifeline: int) -> int:
        """The command's exit code. It is killed if `lifeline` closes."""
        linux.give_up_privileges()
        # The broker is confined too, so that no mistake of its own can write outside the writable folders.
        writable = (*self._named("write"), *self._devices, "/dev/pts")
        linux.restrict(self._abi, WRITE, ((path, WRITE) for path in writable))
        ours, theirs = socket.socketpair()
        if (child := os.fork()) == 0:
            self._become(command, theirs)
        theirs.close()
        try:
            listeners = socket.recv_fds(ours, 1, 1)[1]
            return self._serve(listeners[0], child, lifeline) if listeners else 127
        finally:
            _end_descendants()

    def _serve(self, listener: int, child: int, lifeline: int) -> int:
        handlers, (woken, waker) = self._handlers(), os.pipe()
        os.set_blocking(waker, False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.siginterrupt(signal.SIGCHLD, False)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        os.write(waker, b".")  # It may have ended already.
        poll = select.poll()
        for file in (listener, woken, lifeline):
            poll.register(file, select.POLLIN)
        while lifeline not in (ready := dict(poll.poll())):
            if ready.get(listener, 0) & select.POLLIN:
                _answer(listener, handlers)
            if woken in ready:
                os.read(woken, 4096)
                while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                    if ended[0] == child:
                        return _exit_code(ended[1])
        return 128 + signal.SIGKILL


def _answer(listener: int, handlers: dict[int, Callable[[SystemCall], None]]) -> None:
    with suppress(FileNotFoundError, InterruptedError):  # Its caller was killed or interrupted meanwhile.
        request = SystemCall(listener)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])  # It would cut an answer short.
        try:
            handlers[request.number](request)
        except OSError as error:
            request.answer(error.errno or errno.EINVAL)
        except (ValueError, OverflowError, RuntimeError):  # Arguments that make no sense, or no thread.
            request.answer(errno.EINVAL)
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])


def _exit_code(status: int) -> int:
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


def _end_descendants() -> None:
    """Each generation becomes our children as the one before it dies."""
    while children := [process for process, parent, _ in peers.processes() if parent == os.getpid()]:
        for process in children:
            os.kill(process, signal.SIGKILL)
        for process in children:
            os.waitpid(process, 0)


def main(words: list[str]) -> NoReturn:
    """The host may kill this process and its group at any time. The broker outlives that, to clear up."""
    split = words.index("--")
    lifeline, held = os.pipe()
    if broker := os.fork():
        os._exit(_exit_code(os.waitpid(broker, 0)[1]))
    os.close(held)
    os.setsid()
    os._exit(Sandbox(words[:split]).run(words[split + 1 :], lifeline))
