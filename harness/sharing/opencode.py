"""The agents, commands and MCP servers that are declared in OpenCode's `opencode.json`."""

import json
import posixpath
import re
from collections.abc import Iterator

from harness.conversation import Json
from harness.errors import UsageError
from harness.repo.documents import Unreadable, read_text
from harness.sharing.conversions import convert
from harness.sharing.pieces import Piece
from harness.sharing.report import Item, left_out
from harness.sharing.shelf import Shelf
from harness.text import encodable

NAMES = ("opencode.json", "opencode.jsonc")
_TEXT_KEYS = {"agent": "prompt", "command": "template"}


def pieces(shelf: Shelf, path: str, document: dict[str, Json]) -> Iterator[Piece | Item]:
    for form in _TEXT_KEYS:
        for name, given in _section(document, form).items():
            origin = f"{path}#{form}/{name}"
            try:
                yield convert(form, origin, name, _as_markdown(shelf, path, given, _TEXT_KEYS[form]))
            except (UsageError, Unreadable) as error:
                yield left_out(origin, str(error).strip())
    if rest := [key for key in document if key not in ("$schema", "mcp", *_TEXT_KEYS)]:
        yield left_out(path, f"These settings have no counterpart: {', '.join(rest)}.")


def servers(document: dict[str, Json]) -> dict[str, Json]:
    """As `.mcp.json` has them."""
    found = json.loads(re.sub(r"\{env:(\w+)\}", r"${\1}", json.dumps(_section(document, "mcp"))))
    for server in (each for each in found.values() if isinstance(each, dict)):
        server.pop("type", None)
        if isinstance(command := server.get("command"), list) and command:
            server["command"], server["args"] = command[0], command[1:]
        if "environment" in server:
            server["env"] = server.pop("environment")
    return dict(found)


def _section(document: dict[str, Json], key: str) -> dict[str, Json]:
    return section if isinstance(section := document.get(key), dict) else {}


def _as_markdown(shelf: Shelf, path: str, given: Json, key: str) -> bytes:
    if not isinstance(given, dict) or not isinstance(given.get(key), str):
        raise UsageError(f"It has no `{key}` of its own.")
    if given.get("disable") is True:
        raise UsageError("It is disabled.")

    def included(found: re.Match[str]) -> str:
        file = posixpath.normpath(posixpath.join(posixpath.dirname(path), found[1]))
        if file not in shelf.sizes:
            raise UsageError(
                f"Its text is in {found[1]}, which was not read. Import the folder that holds both files."
            )
        return read_text(shelf.read(file).data).strip()

    header = json.dumps({name: value for name, value in given.items() if name != key}, ensure_ascii=False)
    body = re.sub(r"\{file:([^}]+)\}", included, given[key])
    return encodable(f"---\n{header}\n---\n{body}").encode()
