"""Telling the model when it was the sandbox that made a cell fail."""

import re

from harness.settings import Profile

_WRITE = re.compile(r"Read-only file system|\bEROFS\b|Device or resource busy", re.IGNORECASE)
_NETWORK = re.compile(
    r"Network is unreachable|Temporary failure (in name resolution|resolving)|Could not resolve host"
    r"|Name or service not known|nodename nor servname|\b(EAI_AGAIN|ENETUNREACH|ENOTFOUND)\b|dns error"
    r"|Failed to establish a new connection|dial (tcp|udp)",
    re.IGNORECASE,
)
_REFUSED = re.compile(r"Connection refused|\bECONNREFUSED\b|Couldn't connect to server", re.IGNORECASE)
_ASK = '`await request_sandbox("network", reason)`'


def sandbox_advice(output: str, profile: Profile) -> str | None:
    if profile != "network" and _NETWORK.search(output):
        return f"[sandbox: there is no network here. If you need it, ask with {_ASK}.]"
    if profile != "network" and _REFUSED.search(output):
        return (
            "[sandbox: localhost here is the sandbox's own, and a `background` job has another, so start "
            f"your own server with subprocess.Popen. To reach one outside, ask with {_ASK}.]"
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
