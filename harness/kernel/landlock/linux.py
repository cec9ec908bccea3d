"""The calls to Landlock and seccomp, for which the standard library has no names."""

import ctypes
import errno
import fcntl
import os
import stat
import struct
from collections.abc import Iterable, Mapping

MACHINES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
# Each call's number on those machines. The second has none of the older calls.
_NUMBERS = """
    open:2 creat:85 mkdir:83 rmdir:84 unlink:87 rename:82 link:86 symlink:88 mknod:133 chmod:90 chown:92
    lchown:94 utime:132 utimes:235 futimesat:261 openat:257:56 mkdirat:258:34 mknodat:259:33 unlinkat:263:35
    renameat:264:38 renameat2:316:276 linkat:265:37 symlinkat:266:36 truncate:76:45 fchmod:91:52
    fchmodat:268:53 fchown:93:55 fchownat:260:54 utimensat:280:88 setxattr:188:5 lsetxattr:189:6
    fsetxattr:190:7 removexattr:197:14 lremovexattr:198:15 fremovexattr:199:16 socket:41:198 socketpair:53:199
    connect:42:203 sendto:44:206 sendmsg:46:211 sendmmsg:307:269 ioctl:16:29 kill:62:129 tkill:200:130
    tgkill:234:131 rt_sigqueueinfo:129:138 rt_tgsigqueueinfo:297:240 prlimit64:302:261 add_key:248:217
    request_key:249:218 keyctl:250:219 seccomp:317:277 capset:126:91 pidfd_send_signal:424:424
    io_uring_setup:425:425 openat2:437:437 memfd_create:319:279
"""
_FIRST_UNKNOWN = 452  # Later calls include new ways to change a file, and programs can do without them.

EXECUTE, WRITE_FILE, READ_FILE, READ_DIR, TRUNCATE, RESOLVE_UNIX = 1, 2, 4, 8, 1 << 14, 1 << 16
READ = EXECUTE | READ_FILE | READ_DIR
WRITE = 0x7FFF & ~READ
_OF_FILES = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE | RESOLVE_UNIX
SCOPED_SINCE = 6  # the version that keeps signals inside the sandbox

ALLOW, NOTIFY, FAIL = 0x7FFF0000, 0x7FC00000, 0x50000
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_RECEIVE, _SEND, _ADD_FILE = 0xC0502100, 0xC0182101, 0x40182103

_libc = ctypes.CDLL(None, use_errno=True)


def numbers() -> dict[str, int]:
    column = 1 + list(MACHINES).index(os.uname().machine)
    rows = (row.split(":") for row in _NUMBERS.split())
    return {row[0]: int(row[column]) for row in rows if len(row) > column}


def call(number: int, *args: int | bytes | None) -> int:
    result: int = _libc.syscall(number, *(ctypes.c_long(a) if isinstance(a, int) else a for a in args))
    if result < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return result


def memory_file() -> int:
    """`os.memfd_create` is missing where Python was built for an old C library, as conda's is."""
    return call(numbers()["memfd_create"], b"harness", 1)  # MFD_CLOEXEC


def landlock_version() -> int:
    return max(int(_libc.syscall(444, None, ctypes.c_long(0), ctypes.c_long(1))), 0)


def give_up_privileges() -> None:
    """For good, and for every descendant. Orphans among those become this process's children."""
    for option in (38, 36):  # PR_SET_NO_NEW_PRIVS, PR_SET_CHILD_SUBREAPER
        _libc.prctl(option, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    call(numbers()["capset"], struct.pack("Ii", 0x20080522, 0), bytes(24))


def restrict(abi: int, handled: int, grants: Iterable[tuple[str, int]]) -> None:
    """From now on, the `handled` rights hold only at and beneath the paths that are granted them."""
    handled &= ~((TRUNCATE if abi < 3 else 0) | (RESOLVE_UNIX if abi < 9 else 0))
    ruleset = call(444, struct.pack("QQQ", handled, 0, 3 if abi >= SCOPED_SINCE else 0), 24, 0)
    for path, rights in grants:
        try:
            place = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            continue  # There is nothing to grant.
        rights &= handled if stat.S_ISDIR(os.fstat(place).st_mode) else handled & _OF_FILES
        if rights:
            call(445, ruleset, 1, struct.pack("=Qi", rights, place), 0)
        os.close(place)
    call(446, ruleset, 0)
    os.close(ruleset)


def _step(code: int, value: int, if_true: int = 0, if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, if_true, if_false, value)


def always(action: int) -> list[bytes]:
    return [_step(_RETURN, action)]


def when(action: int, argument: int, value: int, exactly: bool = False) -> list[bytes]:
    """If the argument has any bit of `value`, or is `exactly` that. Otherwise the call is allowed."""
    test = _step(_IF_EQUAL if exactly else _IF_ANY_BIT, value, 0, 1)
    return [_step(_LOAD, 16 + 8 * argument), test, *always(action), *always(ALLOW)]


def intercept(actions: Mapping[str, list[bytes]]) -> int:
    """Filter this process's calls, and return the descriptor at which those to `NOTIFY` arrive."""
    known, absent = numbers(), always(FAIL | errno.ENOSYS)
    steps = [_step(_LOAD, 4), _step(_IF_EQUAL, MACHINES[os.uname().machine], 1, 0), *absent]
    steps += [_step(_LOAD, 0), _step(_IF_AT_LEAST, _FIRST_UNKNOWN, 0, 1), *absent]
    for name in actions.keys() & known.keys():
        steps += [_step(_IF_EQUAL, known[name], 0, len(actions[name])), *actions[name]]
    steps += always(ALLOW)
    program = ctypes.create_string_buffer(b"".join(steps))
    flags = 8 | 32  # A listener; and once it has a call, no signal makes the caller repeat that.
    return call(known["seccomp"], 1, flags, struct.pack("HP", len(steps), ctypes.addressof(program)))


class SystemCall:
    """One intercepted call. Its thread waits until it is answered."""

    def __init__(self, listener: int) -> None:
        self._listener, data = listener, bytearray(80)
        fcntl.ioctl(listener, _RECEIVE, data)
        self._id, self.thread, _, self.number, _, _, *args = struct.unpack("QIIiIQ6q", data)
        self.args: list[int] = args
        self.proc = f"/proc/{self.thread}"

    def memory(self, address: int, size: int) -> bytes:
        file = os.open(f"{self.proc}/mem", os.O_RDONLY)
        try:
            return os.pread(file, size, address)
        finally:
            os.close(file)

    def text(self, address: int) -> str:
        return os.fsdecode(self.memory(address, 4096).partition(b"\0")[0])

    def fact(self, file: str, name: str) -> str:
        """A line of one of the caller's files in /proc."""
        with open(f"{self.proc}/{file}", "rb") as lines:
            return os.fsdecode(lines.read()).partition(f"\n{name}:")[2].partition("\n")[0].strip()

    def answer(self, error: int = 0) -> None:
        fcntl.ioctl(self._listener, _SEND, struct.pack("QqiI", self._id, 0, -error, 0))

    def proceed(self) -> None:
        """Let the caller make the call itself. It can still change what its arguments point to."""
        fcntl.ioctl(self._listener, _SEND, struct.pack("QqiI", self._id, 0, 0, 1))

    def give(self, file: int, flags: int, replacing: int | None = None) -> None:
        """Hand over a descriptor: as the answer, or in place of one of the caller's."""
        how, number = (2, 0) if replacing is None else (1, replacing)
        try:
            order = bytearray(struct.pack("QIIII", self._id, how, file, number, flags & os.O_CLOEXEC))
            fcntl.ioctl(self._listener, _ADD_FILE, order)
        finally:
            os.close(file)
        if replacing is not None:
            self.answer()


def signed(argument: int) -> int:
    """An argument as the `int` that the kernel takes it for."""
    return ctypes.c_int(argument).value
