"""The rules of `access` as a profile for sandbox-exec on macOS, in which the last rule that matches wins."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from harness.base.hosts import PRESETS, read_host
from harness.kernel.access import Boundary
from harness.kernel.interface import TemplateSpec
from harness.kernel.toolchains import listed

PROGRAM = "/usr/bin/sandbox-exec"
TMP = Path("/private/tmp")
# The system gives a process the extension for a terminal that it opened itself, and for none of the person's.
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
(allow file-read* file-write* file-ioctl
  (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
(allow system-socket)
(allow network-bind network-inbound (local ip "localhost:*"))"""
_NETWORK = """\
(allow network-bind network-inbound (local ip "*:*"))
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow mach-lookup (global-name "com.apple.trustd.agent" "com.apple.SystemConfiguration.configd"))"""


def ports_of(spec: TemplateSpec) -> list[int]:
    """macOS has one loopback for all programs, so a cell reaches only its proxy and the listed ports."""
    hosts = (read_host(entry) for entry in spec.hosts or () if entry not in PRESETS)
    return [*filter(None, [spec.proxy_port, *(host.port for host in hosts if host.is_loopback)])]


def profile(boundary: Boundary, scratch: Path, ports: Iterable[int] = (), tmp: Path | None = None) -> str:
    lines = [_BASE, _NETWORK if boundary.network else "", *(_new_files_in(tmp) if tmp else ())]
    lines += [f'(allow network-outbound (remote ip "localhost:{port}"))' for port in ports]
    for rule in boundary.rules:
        where = f"(subpath {_quoted(rule.path)})"
        # Metadata stays readable, or no path could be resolved through a hidden folder.
        lines.append(f"({'deny' if rule.access == 'hidden' else 'allow'} file-read-data {where})")
        lines.append(f"({'allow' if rule.access == 'write' else 'deny'} file-write* {where})")
    lines += [f"(deny file-write-unlink (literal {_quoted(path)}))" for path in boundary.pinned]
    lines += [f"(allow file-read-data (literal {_quoted(path)}))" for path in boundary.listable]
    lines += [f"(allow file* (subpath {_quoted(path)}))" for path in boundary.devices]
    lines.append(f"(allow network-bind network-outbound (subpath {_quoted(scratch)}))")
    return "\n".join(filter(None, lines)) + "\n"


def _new_files_in(tmp: Path) -> Iterator[str]:
    """No mount can give a cell its own /tmp. It shares the real one, without what is there already."""
    yield f"(allow file-read-data file-write* (subpath {_quoted(tmp)}))"
    yield from (f"(deny file-read-data file-write* (subpath {_quoted(path)}))" for path in listed(tmp))


def _quoted(path: Path) -> str:
    return '"' + str(path).replace("\\", "\\\\").replace('"', '\\"') + '"'
