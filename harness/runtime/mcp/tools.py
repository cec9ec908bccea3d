"""A server's tool as a Python function: its name, its parameters, and what a call gives back."""

import keyword
import re
from collections.abc import Iterable, Mapping
from typing import TypeVar

import msgspec

from harness.base.conversation import Image, Json
from harness.kernel.interface import Refusal

Value = TypeVar("Value")
_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "array": "list"}
_TYPES |= {"object": "dict", "null": "None"}
_OPEN_SCHEMA = ("additionalProperties", "patternProperties", "anyOf", "oneOf", "allOf", "$ref")


class Parameter(msgspec.Struct, frozen=True):
    name: str  # in Python
    key: str  # for the server
    annotation: str
    required: bool
    default: Json
    about: str


class Tool(msgspec.Struct, frozen=True):
    name: str  # for the server
    attribute: str
    about: str
    parameters: tuple[Parameter, ...]  # the required ones first
    takes_others: bool


class ToolResult(msgspec.Struct, frozen=True):
    value: Json
    images: tuple[Image, ...] = ()


def identifier(name: str) -> str:
    plain = re.sub(r"\W", "_", name, flags=re.ASCII).lstrip("_")
    plain = plain if plain.isidentifier() else f"n{plain}"
    return f"{plain}_" if keyword.iskeyword(plain) else plain


def match(name: str, known: Iterable[str]) -> str | None:
    """The one that is meant by a name as the server writes it, or as Python does."""
    names = list(known)
    return name if name in names else next((n for n in names if identifier(n) == identifier(name)), None)


def setting_for(tool: str, settings: Mapping[str, Value]) -> Value | None:
    key = match(tool, settings.keys() - {"*"})
    return None if key is None else settings[key]


def tool_of(name: str, about: str, schema: Mapping[str, Json]) -> Tool:
    properties, required = schema.get("properties") or {}, schema.get("required") or ()
    parameters: dict[str, Parameter] = {}
    for key in sorted(properties, key=lambda key: key not in required):
        field = properties[key] if isinstance(properties[key], dict) else {}
        python = identifier(key)
        while python in parameters:
            python += "_"
        described = str(field.get("description", ""))
        parameters[python] = Parameter(
            python, key, _annotation(field, schema), key in required, field.get("default"), described
        )
    others = "properties" not in schema or any(schema.get(key, False) is not False for key in _OPEN_SCHEMA)
    return Tool(name, identifier(name), about.strip(), tuple(parameters.values()), others)


def bind(tool: Tool, positional: list[Json], named: dict[str, Json]) -> dict[str, Json]:
    """The arguments under the server's keys. A slip is refused here, before a person is asked."""

    def refuse(why: str) -> Refusal:
        takes = ", ".join(parameter.name for parameter in tool.parameters) or "no arguments"
        return Refusal(f"{tool.attribute}() {why}. It takes {takes}.", "TypeError")

    if len(positional) > len(tool.parameters):
        raise refuse(f"got {len(positional)} arguments")
    keys = {p.key: p.key for p in tool.parameters} | {p.name: p.key for p in tool.parameters}
    bound = {parameter.key: value for parameter, value in zip(tool.parameters, positional, strict=False)}
    for name, value in named.items():
        if name not in keys and not tool.takes_others:
            raise refuse(f"has no argument `{name}`")
        if keys.get(name, name) in bound:
            raise refuse(f"got `{name}` twice")
        bound[keys.get(name, name)] = value
    for parameter in tool.parameters:
        if parameter.required and parameter.key not in bound:
            raise refuse(f"needs `{parameter.name}`")
        if not parameter.required and bound.get(parameter.key) is None and "None" not in parameter.annotation:
            bound.pop(parameter.key, None)  # The signature shows None for "left out".
    return bound


def outcome_of(result: dict[str, Json]) -> ToolResult:
    """From a `tools/call` result: its structured content if it has any, else its text."""
    blocks = result.get("content", ())
    images = tuple(Image(block["mimeType"], block["data"]) for block in blocks if block["type"] == "image")
    parts = [_part(block) for block in blocks if block["type"] != "image"]
    if result.get("isError"):
        raise Refusal("\n".join(map(str, parts)) or "The tool failed, and did not say why.", "RuntimeError")
    if (value := result.get("structuredContent")) is not None:
        wrapped = isinstance(value, dict) and value.keys() == {"result"}  # as servers send a bare value
        return ToolResult(value["result"] if wrapped else value, images)
    if all(isinstance(part, str) for part in parts):
        return ToolResult("\n".join(parts) if parts else None, images)
    return ToolResult(parts, images)


def _part(block: dict[str, Json]) -> Json:
    return block.get("text", block.get("resource", {}).get("text", block))


def _annotation(field: Json, root: Mapping[str, Json], depth: int = 4) -> str:
    if not isinstance(field, dict) or not depth:
        return "Any"
    if isinstance(reference := field.get("$ref"), str):
        defined = root.get("$defs") or root.get("definitions") or {}
        return _annotation(defined.get(reference.rpartition("/")[2]), root, depth - 1)
    if isinstance(choices := field.get("enum"), list):
        return f"Literal[{', '.join(map(repr, choices))}]"
    kind, options = field.get("type"), field.get("anyOf") or field.get("oneOf")
    if isinstance(kind, list):
        options = [{**field, "type": each} for each in kind]
    if isinstance(options, list):
        return " | ".join(dict.fromkeys(_annotation(option, root, depth - 1) for option in options))
    if kind == "array" and "items" in field:
        return f"list[{_annotation(field['items'], root, depth - 1)}]"
    if kind == "object" and isinstance(inner := field.get("properties"), dict) and inner:
        return "{" + ", ".join(f"{k!r}: {_annotation(v, root, depth - 1)}" for k, v in inner.items()) + "}"
    return _TYPES.get(str(kind), "Any")
