"""The sandbox on macOS: a profile for sandbox-exec, in which the last rule that matches wins."""

from pathlib import Path

from harness.kernel.access import Boundary

_BASE = """\
(version 1)
(deny default)
(allow process-fork process-exec sysctl-read file-read-metadata pseudo-tty ipc-posix-sem ipc-posix-shm)
(allow file-read* (literal "/" "/dev/null" "/dev/zero" "/dev/random" "/dev/urandom" "/dev/ptmx"))
(allow file-read* (literal "/dev/dtracehelper") (subpath "/dev/fd"))
(allow signal process-info* (target same-sandbox))
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo" "com.apple.system.logger"))
(allow file-write* file-ioctl (literal "/dev/null" "/dev/zero" "/dev/ptmx") (subpath "/dev/fd"))
(allow system-socket)"""
_LOOPBACK = """\
(allow network-bind network-inbound (local ip "localhost:*"))
(allow network-outbound (remote ip "localhost:*"))"""
_NETWORK = """\
(allow network-bind network-inbound (local ip "*:*"))
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow mach-lookup (global-name "com.apple.trustd.agent" "com.apple.SystemConfiguration.configd"))"""


def _quoted(path: Path) -> str:
    return '"' + str(path).replace("\\", "\\\\").replace('"', '\\"') + '"'


def profile(boundary: Boundary, scratch: Path) -> str:
    lines = [_BASE, _NETWORK if boundary.network else _LOOPBACK]
    for rule in boundary.rules:
        where = f"(subpath {_quoted(rule.path)})"
        # Metadata stays readable, or no path could be resolved through a hidden folder.
        lines.append(f"({'deny' if rule.access == 'hidden' else 'allow'} file-read-data {where})")
        lines.append(f"({'allow' if rule.access == 'write' else 'deny'} file-write* {where})")
    lines += [f"(deny file-write-unlink (literal {_quoted(path)}))" for path in boundary.pinned]
    lines += [f"(allow file-read-data (literal {_quoted(path)}))" for path in boundary.listable]
    lines += [f"(allow file* (subpath {_quoted(path)}))" for path in boundary.devices]
    lines.append(f"(allow network-bind network-outbound (subpath {_quoted(scratch)}))")
    return "\n".join(lines) + "\n"
