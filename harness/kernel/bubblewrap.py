"""The sandbox on Linux."""

from collections.abc import Iterable
from pathlib import Path

from harness.kernel.access import Rule, pinned
from harness.kernel.scratch import Scratch

# Without `--cap-drop ALL`, a cell that runs as root could mount its way out.
ISOLATE = ("--unshare-all", "--cap-drop", "ALL", "--die-with-parent", "--ro-bind", "/", "/")
SYSTEM = ("--dev", "/dev", "--proc", "/proc")


def arguments(rules: list[Rule], scratch: Scratch, devices: Iterable[Path], network: bool) -> list[str]:
    words = [*ISOLATE, *SYSTEM, *(["--share-net"] if network else [])]
    words += ["--ro-bind-try", "/proc/sys", "/proc/sys"]  # Root needs no capability to write there.
    sealed: list[str] = []
    mounts = [*rules, *(Rule(path, "write") for path in pinned(rules))]
    for rule in sorted(mounts, key=lambda rule: len(rule.path.parts)):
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
    for device in map(str, devices):
        words += ["--dev-bind", device, device]
    return [*words, *sealed]
