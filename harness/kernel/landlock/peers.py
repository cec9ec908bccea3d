"""Keeping a cell's sockets, signals and terminals among the processes of its own sandbox."""

import errno
import os
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress

from .files import HERE, Files, Rules, refusal
from .linux import SystemCall, memory_file, signed

_LOOPBACK = {socket.AF_INET: ("127.", "0.0.0.0"), socket.AF_INET6: ("::1 ", ":: ", "::ffff:127.")}
_NETLINK, _BIND_TO_DEVICE = 16, 25


def _family_of(process: int) -> tuple[int, int]:
    """Its parent and its group."""
    with open(f"/proc/{process}/stat", "rb") as file:
        _, parent, group, *_ = file.read().rpartition(b")")[2].split()
    return int(parent), int(group)


def processes() -> Iterator[tuple[int, int, int]]:
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, ValueError):  # It has just ended.
            yield int(name), *_family_of(int(name))


def _is_inside(process: int) -> bool:
    with suppress(OSError, ValueError):
        while process > 1:
            if (process := _family_of(process)[0]) == os.getpid():
                return True
    return False


def act_on_process(request: SystemCall) -> None:
    """A signal or a new limit, for a process, for a group, or for the caller's own."""
    target = signed(request.args[0])
    aimed = [target] if target > 0 else [process for process, _, group in processes() if group == -target]
    if target and (target == -1 or not aimed or not all(map(_is_inside, aimed))):
        raise refusal(errno.ESRCH)
    request.proceed()


def open_terminal(request: SystemCall) -> None:
    """The far end of a terminal that the caller made. Every other in /dev/pts is a person's."""
    file, _, flags, *_ = map(signed, request.args)
    if not (number := request.fact(f"fdinfo/{file}", "tty-index")):
        raise refusal(errno.ENOTTY)
    request.give(os.open(f"/dev/pts/{number}", flags | os.O_NOCTTY), flags)


def listeners() -> Iterator[tuple[int, int]]:
    """The port and the inode of each TCP server."""
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        with suppress(FileNotFoundError), open(table) as lines:
            for row in map(str.split, lines):
                if row[3] == "0A":
                    yield int(row[1].rpartition(":")[2], 16), int(row[9])


class Ledger:
    """The TCP sockets of the sandboxes that share a loopback, in a file that no cell can write.

    A line has a socket's inode. If the host listens at that socket, it also has the port that leads there.
    """

    def __init__(self, path: str | None) -> None:
        self._file = os.open(path, os.O_RDWR | os.O_APPEND) if path else memory_file()
        self._read = 0
        self._ports: dict[int, int] = {}  # by inode

    def add(self, inode: int) -> None:
        os.write(self._file, b"%d 0\n" % inode)

    def leads_to(self, port: int) -> int | None:
        """The port of the machine at which a cell's connection to `port` may arrive."""
        servers = list(listeners())
        new = os.pread(self._file, os.fstat(self._file).st_size - self._read, self._read)
        for line in new.split(b"\n")[:-1]:
            self._read += len(line) + 1
            inode, stands_for = map(int, line.split())
            self._ports[inode] = stands_for
        there = {self._ports.get(inode) for at, inode in servers if at == port}
        if there == {0}:
            return port
        return next((at for at, inode in servers if port and self._ports.get(inode) == port), None)


class Sockets:
    def __init__(self, rules: Rules, network: bool, ledger: Ledger) -> None:
        self._rules, self._network, self._ledger = rules, network, ledger

    def make(self, request: SystemCall, pair: bool = False) -> None:
        family, flags, protocol, *_ = map(signed, request.args)
        kind = flags & 0xF
        if family == socket.AF_UNIX:
            if kind not in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET):
                raise refusal(errno.EACCES)  # A datagram can be sent to any path, with no `connect`.
            request.proceed()
        elif (family, protocol) == (_NETLINK, 0) or (self._network and family in _LOOPBACK):
            request.proceed()
        elif family in _LOOPBACK and kind == socket.SOCK_STREAM and protocol in (0, 6) and not pair:
            made = socket.socket(family, flags)
            made.setsockopt(socket.SOL_SOCKET, _BIND_TO_DEVICE, b"lo")  # Only root could undo it.
            self._ledger.add(os.fstat(made.fileno()).st_ino)
            request.give(made.detach(), flags)
        else:
            raise refusal(errno.ENETUNREACH if family in _LOOPBACK else errno.EAFNOSUPPORT)

    def connect(self, request: SystemCall) -> None:
        """We connect in the caller's place, since it could alter an address once that was checked."""
        file, pointer, size, *_ = request.args
        file, address = signed(file), request.memory(pointer, min(max(signed(size), 0), 128))
        family = int.from_bytes(address[:2], sys.byteorder)
        if family == socket.AF_UNIX:
            protocol = os.getxattr(f"{request.proc}/fd/{file}", "system.sockprotoname")
            kind = socket.SOCK_STREAM if b"STREAM" in protocol else socket.SOCK_SEQPACKET
            peer: str | tuple[str, int] = os.fsdecode(address[2:].partition(b"\0")[0])
            made = socket.socket(family, kind)
        elif self._network:
            return request.proceed()
        else:
            peer, made = self._own_server(family, address), socket.socket(family)
            made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # A busy server keeps its caller waiting, and may itself be waiting for us.
        return threading.Thread(target=self._join, args=(request, file, made, peer), daemon=True).start()

    def _own_server(self, family: int, address: bytes) -> tuple[str, int]:
        host = socket.inet_ntop(family, address[4:8] if family == socket.AF_INET else address[8:24])
        port = int.from_bytes(address[2:4], "big")
        if not f"{host} ".startswith(_LOOPBACK[socket.AddressFamily(family)]):
            raise refusal(errno.ENETUNREACH)
        if (real := self._ledger.leads_to(port)) is None:
            raise refusal(errno.ECONNREFUSED)
        if real == port:
            return host, port
        return "127.0.0.1" if family == socket.AF_INET else "::ffff:127.0.0.1", real

    def _join(self, request: SystemCall, file: int, made: socket.socket, peer: str | tuple[str, int]) -> None:
        with made, Files(request, self._rules) as files, suppress(FileNotFoundError):  # if the caller is gone
            try:
                if isinstance(peer, str):
                    if not peer:  # An abstract name, which all of the machine shares.
                        raise refusal(errno.ECONNREFUSED)
                    peer, real = files.hold(files.spelled(HERE, peer))
                    if self._rules.at(real) not in ("read", "write"):
                        raise refusal(errno.EACCES)
                made.connect(peer)
                flags = int(request.fact(f"fdinfo/{file}", "flags"), 8)
                made.setblocking(not flags & os.O_NONBLOCK)
                request.give(made.detach(), flags, replacing=file)
            except OSError as error:
                request.answer(error.errno or errno.EINVAL)
