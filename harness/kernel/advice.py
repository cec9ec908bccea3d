"""Telling the model when it was the sandbox that made a cell fail."""

import re
from pathlib import Path

from harness.kernel.access import Boundary
from harness.kernel.interface import TemplateSpec
from harness.kernel.toolchains import exists, real, user_home

_WRITE = re.compile(r"Read-only file system|\bEROFS\b|Device or resource busy", re.IGNORECASE)
_NETWORK = re.compile(
    r"Network is unreachable|Temporary failure (in name resolution|resolving)|Could not resolve host"
    r"|Name or service not known|nodename nor servname|\b(EAI_AGAIN|ENETUNREACH|ENOTFOUND)\b|dns error"
    r"|Failed to establish a new connection|dial (tcp|udp)",
    re.IGNORECASE,
)
_REFUSED = re.compile(r"Connection refused|\bECONNREFUSED\b|Couldn't connect to server", re.IGNORECASE)
_UNREAD = re.compile(r"No such file|Permission denied|not permitted|\bE(NOENT|ACCES)\b", re.IGNORECASE)
_PATH = re.compile(r"[\w.~-]*/[^\s'\"`:,()]+")
_ASK = '`await request_sandbox("network", reason)`'


def _hidden_path(output: str, spec: TemplateSpec, boundary: Boundary) -> str | None:
    """The first path that an error names, and that is there but hidden."""
    names: list[str] = _PATH.findall("\n".join(filter(_UNREAD.search, output.splitlines()[-200:]))[-4000:])
    for name in filter(str.isprintable, names):
        path = user_home(spec.environ) / name[2:] if name.startswith("~/") else spec.workspace / name
        own = any(map(path.is_relative_to, map(Path, ("/proc", "/dev"))))
        if not own and exists(path) and boundary.access_at(real(path)) == "hidden":
            return name
    return None


def sandbox_advice(output: str, spec: TemplateSpec, boundary: Boundary | None) -> str | None:
    profile = spec.sandbox.profile
    if profile != "network" and _NETWORK.search(output):
        return f"[sandbox: there is no network here. If you need it, ask with {_ASK}.]"
    if profile != "network" and _REFUSED.search(output):
        return (
            "[sandbox: localhost here is the sandbox's own, and a `background` job has another, so start "
            f"your own server with subprocess.Popen. To reach one outside, ask with {_ASK}.]"
        )
    if boundary and (name := _hidden_path(output, spec, boundary)):
        return (
            f"[sandbox: {name} is hidden from cells. If you need it, ask with "
            "`await request_approval(command, reason)`, or ask the user to add it to `sandbox.readable`.]"
        )
    if not _WRITE.search(output):
        return None
    if profile == "readonly":
        return (
            '[sandbox: only $TMPDIR can be written. Ask with `await request_sandbox("workspace", reason)`.]'
        )
    return (
        "[sandbox: that path is read-only. Commit with `await commit(message, paths)`; "
        "for anything else, ask with `await request_approval(command, reason)`.]"
    )
