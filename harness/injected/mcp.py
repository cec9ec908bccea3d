"""`mcp`: the tools of MCP servers. The host knows their names, and decides every call."""

import inspect
import keyword
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from .channel import call, call_sync
from .results import show_image

_SHOWN = ("image/png", "image/jpeg", "image/gif", "image/webp")


def _identifier(name: str) -> str:
    plain = re.sub(r"\W", "_", name, flags=re.ASCII).lstrip("_")
    plain = plain if plain.isidentifier() else f"n{plain}"
    return f"{plain}_" if keyword.iskeyword(plain) else plain


class _Source(str):
    """An annotation, which a signature prints without quotes."""

    def __repr__(self) -> str:
        return str(self)


def _signature(tool: dict[str, Any]) -> inspect.Signature:
    made = inspect.Parameter
    parameters = [
        made(
            each["name"],
            made.POSITIONAL_OR_KEYWORD,
            default=made.empty if each["required"] else each["default"],
            annotation=_Source(each["annotation"]),
        )
        for each in tool["parameters"]
    ]
    return inspect.Signature(parameters + [made("_others", made.VAR_KEYWORD)] * tool["takes_others"])


def _manual(server: str, tool: dict[str, Any], whole: bool) -> str:
    lines = [tool["about"], *(f"{p['name']}: {p['about']}" for p in tool["parameters"] if p["about"])]
    about = "\n".join(lines) if whole else textwrap.shorten(tool["about"].partition("\n\n")[0], 160)
    head = f"await mcp.{_identifier(server)}.{tool['attribute']}{_signature(tool)}"
    return f"{head}\n{textwrap.indent(about.strip(), '    ')}".strip()


class Tool:
    def __init__(self, server: str, name: str) -> None:
        self._server, self._name = server, name

    async def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        outcome = await call("mcp.call", server=self._server, tool=self._name, args=args, kwargs=kwargs)
        for image in outcome["images"]:
            if image["media_type"] in _SHOWN:
                show_image(image["media_type"], image["data"])
            else:
                print(f"[image left out: models do not read {image['media_type']}]")
        return outcome["value"]

    @cached_property
    def _described(self) -> dict[str, Any]:
        offered: list[dict[str, Any]] = call_sync("mcp.tools", server=self._server)
        for key in ("name", "attribute"):
            if found := next((tool for tool in offered if tool[key] == self._name), None):
                return found
        raise LookupError(f"mcp.{self._server} offers you no {self._name}. See help(mcp.{self._server}).")

    @property
    def __signature__(self) -> inspect.Signature:
        return _signature(self._described)

    @property
    def __doc__(self) -> str:  # type: ignore[override]
        return _manual(self._server, self._described, whole=True)

    def __repr__(self) -> str:
        return f"<mcp.{self._server}.{self._name}>"


class Server:
    def __init__(self, name: str) -> None:
        self._name = name

    @cached_property
    def _tools(self) -> list[dict[str, Any]]:
        return list(call_sync("mcp.tools", server=self._name))

    def __getattr__(self, name: str) -> Tool:
        if name.startswith("_"):
            raise AttributeError(name)
        return Tool(self._name, name)

    def __getitem__(self, name: str) -> Tool:
        return Tool(self._name, name)

    def __iter__(self) -> Iterator[str]:
        return (tool["name"] for tool in self._tools)

    def __dir__(self) -> list[str]:
        return [tool["attribute"] for tool in self._tools]

    @property
    def __doc__(self) -> str:  # type: ignore[override]
        listed = [_manual(self._name, tool, whole=False) for tool in self._tools]
        return "\n".join([*listed, "help() of a tool shows it in full."]) if listed else "It has no tools."

    def __repr__(self) -> str:
        return f"<mcp.{self._name}: see help(mcp.{self._name})>"


class Mcp:
    """The tools of the MCP servers that you were given.

        dir(mcp)                  # the servers
        help(mcp.server)          # its tools
        value = await mcp.server.tool(argument=1)

    A structured result comes back as a value and any other as text; images are displayed.
    A failed tool raises RuntimeError. A call may wait for a person, and raises PermissionError if denied.
    """

    def __getattr__(self, name: str) -> Server:
        if name.startswith("_"):
            raise AttributeError(name)
        return Server(name)

    def __getitem__(self, name: str) -> Server:
        return Server(name)

    def __iter__(self) -> Iterator[str]:
        yield from call_sync("mcp.servers")

    def __dir__(self) -> list[str]:
        return [_identifier(name) for name in self]

    def __repr__(self) -> str:
        return "<mcp: see help(mcp)>"
