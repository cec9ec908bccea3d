"""The script that starts bubblewrap inside the network namespace of another sandbox."""

import ctypes
import fcntl
import os
import signal
import sys

_OWNER = 0xB701  # NS_GET_USERNS

if __name__ == "__main__":
    network = os.open(sys.argv[1], os.O_RDONLY)
    owner = fcntl.ioctl(network, _OWNER)
    # Only a member of the user namespace that owns it may enter. A setuid bubblewrap makes none.
    same = os.path.samestat(os.fstat(owner), os.stat("/proc/self/ns/user"))  # noqa: PTH116
    for namespace in (network,) if same else (owner, network):
        if ctypes.CDLL(None, use_errno=True).setns(namespace, 0):
            sys.exit(f"The sandbox's localhost could not be shared: {os.strerror(ctypes.get_errno())}")
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these.
        signal.signal(number, signal.SIG_DFL)
    os.execv(sys.argv[2], sys.argv[2:])
