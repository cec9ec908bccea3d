"""What the model is told when a cell has met the boundary of its sandbox.

Output may also quote an old log or a source file. So an error's words count only if the rules bear them out,
and the cell either failed or names the same thing itself.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from harness.kernel.access import Boundary
from harness.kernel.interface import TemplateSpec
from harness.kernel.network.loopback import listening_ports
from harness.kernel.toolchains import exists, real, user_home

_WRITE = re.compile(r"Read-only file system|\bEROFS\b|Device or resource busy", re.IGNORECASE)
_NETWORK = re.compile(
    r"Network is unreachable|Temporary failure (in name resolution|resolving)|Could not resolve host"
    r"|Name or service not known|nodename nor servname|\b(EAI_AGAIN|ENETUNREACH|ENOTFOUND)\b|dns error",
    re.IGNORECASE,
)
_REFUSED = re.compile(r"Connection refused|\bECONNREFUSED\b|(Couldn't|Could not) connect to server", re.I)
_UNREAD = re.compile(r"No such file|Permission denied|not permitted|\bE(NOENT|ACCES)\b", re.IGNORECASE)
_FAILED = re.compile(r"(?m)^\[exit code \d+\]$|\b(returncode|exit_code)'?[=:] ?[1-9]")
_DATED = re.compile(r"\d\d:\d\d:\d\d|\d{4}-\d\d-\d\d")
_PATH = re.compile(r"(?<=['\"`‘])[^\s'\"`‘’]+(?=['\"’])|[\w.~-]*/[^\s'\"`:,()‘’]+|(?<=: )[\w.-]+(?=: )")
_PORT = re.compile(r"(?:(?:localhost|127\.0\.0\.1|::1\]?)['\"]?(?::|, ?)|\bport[ =]|-p )(\d{2,5})\b", re.I)


def ask_for(what: object) -> str:
    return f'`await request_sandbox("{what}", reason)`'


class Advice:
    def __init__(self, spec: TemplateSpec, boundary: Boundary | None, code: str, output: str, failed: bool):
        self._spec, self._boundary, self._code = spec, boundary, code
        self._failed = failed or bool(_FAILED.search(output))
        self._lines = [line[:1000] for line in output.splitlines()[-200:] if not _DATED.search(line[:40])]

    def line(self) -> str | None:
        text = self._on_network() or self._on_reading() or self._on_writing()
        return text and f"[sandbox: {text}]"

    def _saying(self, words: re.Pattern[str]) -> list[str]:
        return list(filter(words.search, self._lines))

    def _on_network(self) -> str | None:
        if self._spec.sandbox.profile == "network" or not self._failed:
            return None
        if self._saying(_NETWORK):
            if self._spec.hosts is None:
                return f"there is no network here. If you need it, ask with {ask_for('network')}."
            return (
                "only programs that use $HTTPS_PROXY reach other hosts from here. "
                f"For one that cannot, ask with {ask_for('network')}, and run it in the next cell."
            )
        if not self._saying(_REFUSED):
            return None
        ports = {int(port) for port in _PORT.findall("\n".join([self._code, *self._lines]))}
        if ports and not (ports := ports & listening_ports()):
            return None  # Nothing would answer outside either.
        server = f"localhost:{min(ports, default='PORT')}"
        return (
            "localhost here holds only the servers of your cells and jobs. To reach one that runs outside, "
            f"ask with {ask_for('network' if self._spec.hosts is None else server)}."
        )

    def _paths(self, words: re.Pattern[str]) -> Iterator[tuple[str, Path]]:
        names: list[str] = _PATH.findall("\n".join(self._saying(words))[-4000:])
        for name in filter(str.isprintable, names):
            home = user_home(self._spec.environ)
            path = home / name[2:] if name.startswith("~/") else self._spec.workspace / name
            own = any(map(path.is_relative_to, map(Path, ("/proc", "/dev"))))
            if not own and (self._failed or path.name in self._code):
                yield name, path

    def _on_reading(self) -> str | None:
        for name, path in self._paths(_UNREAD):
            if self._boundary and exists(path) and self._boundary.access_at(real(path)) == "hidden":
                return (
                    f"{name} is hidden from cells. If you need it, ask the user to add it to "
                    "`sandbox.readable`, or ask with `await request_approval(command, reason)`."
                )
        return None

    def _on_writing(self) -> str | None:
        boundary, named = self._boundary, list(self._paths(_WRITE))
        refused = [name for name, path in named if not boundary or boundary.access_at(real(path)) != "write"]
        if not refused and (named or not self._failed or not self._saying(_WRITE)):
            return None
        if self._spec.sandbox.profile == "readonly":
            return f"only $TMPDIR can be written. Ask with {ask_for('workspace')}."
        return (
            f"{next(iter(refused), 'that path')} is read-only here. "
            "If it must change, ask with `await request_approval(command, reason)`."
        )
