"""The sandbox on Linux: an empty root, into which only what a cell may see is mounted."""

from pathlib import Path

from harness.kernel.access import Boundary, Rule
from harness.kernel.scratch import Scratch
from harness.kernel.toolchains import exists, real

# Without `--cap-drop ALL`, a cell that runs as root could mount its way out.
ISOLATE = ("--unshare-all", "--cap-drop", "ALL", "--die-with-parent")
SYSTEM = ("--dev", "/dev", "--proc", "/proc")


def arguments(boundary: Boundary, scratch: Scratch, user: Path) -> list[str]:
    words = [*ISOLATE, *(["--share-net"] if boundary.network else [])]
    # A mount over a path that does not exist would leave a file in the checkout.
    mounts = [*boundary.rules, *(Rule(path, "write") for path in boundary.pinned)]
    mounts = [rule for rule in mounts if exists(rule.path)]
    for place in {Path("/tmp"), Path("/var/tmp"), real(user)} - {Path("/"), *(rule.path for rule in mounts)}:
        if exists(place) and boundary.access_at(place) == "hidden":  # Programs expect these to be there.
            mounts.append(Rule(place, "hidden"))
    sealed = [] if boundary.access_at(Path("/")) == "write" else ["--remount-ro", "/"]
    for rule in sorted(mounts, key=lambda rule: (len(rule.path.parts), rule.path)):
        path = str(rule.path)
        if rule.access != "hidden":
            words += ["--bind" if rule.access == "write" else "--ro-bind", path, path]
        elif path == "/tmp":
            words += ["--bind", str(scratch.tmp), path]
        elif rule.path.is_dir():
            words += ["--tmpfs", path]
            sealed += [] if path == "/var/tmp" else ["--remount-ro", path]
        else:
            words += ["--ro-bind", str(scratch.empty), path]
    for link in boundary.links:
        words += ["--symlink", str(link.readlink()), str(link)]
    words += [*SYSTEM, "--ro-bind-try", "/proc/sys", "/proc/sys"]  # Root needs no capability to write there.
    for device in map(str, boundary.devices):
        words += ["--dev-bind", device, device]
    return [*words, *sealed]
