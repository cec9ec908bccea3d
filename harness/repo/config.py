"""Reading `harness.yaml`, and the servers of `.mcp.json` beside it."""

import json
import re
from collections import Counter
from dataclasses import replace

from harness.conversation import Json
from harness.repo.documents import Document, Unreadable, load_yaml, read_text
from harness.repo.entry import Problem
from harness.repo.repository import CONFIG, MCP_FILE
from harness.repo.values import Values, dotted
from harness.settings import Config, McpServer
from harness.source import upgrade_advice

FORMAT = 1
_ODD_INDENT = re.compile(r"^[ \t\xa0]*[\t\xa0]|^ *[\w-]+:\xa0", re.MULTILINE)


def read_config(data: bytes, servers: bytes | None = None) -> tuple[Config, list[Problem]]:
    """The settings that could be read, and the problems. With an error in harness.yaml, do not run."""
    try:
        found, more = _servers(read_text(servers or b""))
    except Unreadable as error:
        found, more = {}, [Problem(MCP_FILE, error.line, error.cause, error.fix)]
    try:
        config, problems = _settings(read_text(data), found)
    except Unreadable as error:
        config, problems = Config(), [Problem(CONFIG, error.line, error.cause, error.fix)]
    return replace(config, mcp=found | config.mcp), problems + more


def _settings(text: str, servers: dict[str, McpServer]) -> tuple[Config, list[Problem]]:
    if odd := next((found for found in _ODD_INDENT.finditer(text) if "\xa0" in found[0]), None):
        line = text.count("\n", 0, odd.start()) + 1
        raise Unreadable(line, "This line has a no-break space, which YAML reads as text.", "Use a space.")
    document = load_yaml(text)
    values = Values(CONFIG, document)
    given = {} if document.value is None else document.value
    if (
        isinstance(given, dict)
        and (version := values.read(int, given.get("format", 1), ("format",))) != FORMAT
    ):
        fix = f"{upgrade_advice()}." if version > FORMAT else "Write `format: 1`."
        cause = f"The file is in format {version}, and this version reads format {FORMAT}."
        raise Unreadable(document.line(("format",)), cause, fix)
    config: Config = values.record(Config, given, ())
    for name, server in config.mcp.items():
        if name in servers and not (server.command or server.url):  # It adds to the one in .mcp.json.
            stated = {key: value for key, value in vars(server).items() if given["mcp"][name].get(key)}
            config.mcp[name] = replace(servers[name], **stated)
    faults = [(where, f"`{dotted(where)}` is set twice.", "Keep one.") for where in document.repeated]
    faults += [
        (("limits", name), f"`limits.{name}` is 0, so nothing could run.", "Raise it.")
        for name in ("concurrent", "cell_seconds")
        if not getattr(config.limits, name)
    ]
    faults += [
        (("mcp", name), f"The MCP server {name} has no `command` or `url`.", "Add one.")
        for name, server in config.mcp.items()
        if not (server.command or server.url)
    ]
    errors = [Problem(CONFIG, document.line(where), cause, fix) for where, cause, fix in faults]
    return config, values.problems + errors


def _servers(text: str) -> tuple[dict[str, McpServer], list[Problem]]:
    repeated: list[str] = []

    def mapping(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
        repeated.extend(key for key, uses in Counter(key for key, _ in pairs).items() if uses > 1)
        return dict(pairs)

    try:
        given = json.loads(text, object_pairs_hook=mapping) if text.strip() else {}
    except (ValueError, RecursionError) as error:
        cause = f"This is not valid JSON: {getattr(error, 'msg', error)}."
        raise Unreadable(
            getattr(error, "lineno", None), cause, "Mend it: JSON has no comments or final commas."
        ) from error
    values = Values(MCP_FILE, Document(given))
    servers = given.get("mcpServers", given) if isinstance(given, dict) else given
    if isinstance(servers, dict):
        servers = {name: each for name, each in servers.items() if name[:1] != "$" and not is_disabled(each)}
    found = values.mapping(str, McpServer, servers, ())
    # Other tools read this file too, so keys that only they know are no fault.
    values.problems = [problem for problem in values.problems if problem.severity == "error"]
    for key in repeated:
        values.warn((), f"`{key}` is set twice, and the last one counts.", "Keep one.")
    usable = {name: server for name, server in found.items() if server.command or server.url}
    for name in (name for name in found if name not in usable):
        values.warn((), f"The MCP server {name} has no `command` or `url`, so it is unused.", "Add one.")
    return usable, values.problems


def is_disabled(server: Json) -> bool:
    """As other tools switch a server off."""
    return isinstance(server, dict) and (server.get("disabled") is True or server.get("enabled") is False)
