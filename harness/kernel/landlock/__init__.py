"""The sandbox on Linux where bubblewrap does not work. It needs no privilege and no namespace.

Landlock only ever adds rights to a folder, so it cannot keep `.git` read-only in a writable project. A cell
therefore gets no right to write there. seccomp hands each of its writes to a broker, which makes those that
the rules allow. The other files here run as a script, with the standard library alone.
"""

import os
import sys
from pathlib import Path

from harness.kernel.access import Boundary
from harness.kernel.landlock import linux

OLDEST = 2  # Linux 5.19, before which no file could move to another folder


def version() -> int:
    """Of this kernel's Landlock, or 0 if there is none that we can use."""
    return linux.landlock_version() if sys.platform == "linux" and os.uname().machine in linux.MACHINES else 0


def command(boundary: Boundary, scratch: Path, ledger: Path | None = None) -> list[str]:
    words = [sys.executable, "-I", "-S", str(Path(__file__).with_name("enter.py"))]
    words += ["abi", str(version()), "scratch", str(scratch), "network", "yes" if boundary.network else "no"]
    words += ["ledger", str(ledger)] if ledger else []
    words += [word for rule in boundary.rules for word in (rule.access, str(rule.path))]
    more = {"pinned": boundary.pinned, "listable": boundary.listable, "device": boundary.devices}
    more["diverted"] = boundary.diverted or ()
    return [
        *words,
        *(word for kind, paths in more.items() for path in paths for word in (kind, str(path))),
        "--",
    ]
