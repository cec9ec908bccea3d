"""`${NAME}` and `${NAME:-default}` in a server's settings."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from harness.errors import HarnessError
from harness.settings import McpServer

_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")


def expanded(name: str, server: McpServer, environ: Mapping[str, str]) -> McpServer:
    def value(found: re.Match[str]) -> str:
        if found[1] not in environ and found[2] is None:
            raise HarnessError(
                f"The MCP server {name} needs the variable {found[1]}, which is not set. "
                f"Set it, or give a default: ${{{found[1]}:-default}}."
            )
        return environ.get(found[1]) or found[2] or ""

    def fill(text: str) -> str:
        return _VARIABLE.sub(value, text)

    return replace(
        server,
        command=server.command and fill(server.command),
        args=tuple(map(fill, server.args)),
        env={key: fill(text) for key, text in server.env.items()},
        url=server.url and fill(server.url),
        headers={key: fill(text).strip() for key, text in server.headers.items()},
    )


def variables_in(texts: Iterable[str]) -> frozenset[str]:
    return frozenset(found[1] for text in texts for found in _VARIABLE.finditer(text))


def secret_variables(servers: Iterable[McpServer]) -> frozenset[str]:
    """The variables that go into headers, which are credentials whatever they are called."""
    return variables_in(text for server in servers for text in server.headers.values())
