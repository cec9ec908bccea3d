"""Reading `harness.yaml` and `.mcp.json`, and giving what a person typed the type of its setting."""

import json
import math
import re
import shlex
from collections import Counter
from difflib import get_close_matches
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import msgspec

from harness.base.conversation import Json
from harness.base.hosts import PRESETS, read_host
from harness.base.run_settings import McpServer, ModelSettings
from harness.base.settings import Config, Hook, KernelSettings, SandboxSettings
from harness.base.source import upgrade_advice
from harness.base.text import one_line
from harness.entries.documents import Document, Unreadable, Where, load_yaml, read_text
from harness.entries.entry import Problem
from harness.entries.repository import CONFIG, MCP_FILE

# The key that a bare value stands for: `sandbox: off` is `sandbox: {profile: off}`.
SHORTHANDS: dict[type, str] = {
    ModelSettings: "name",
    SandboxSettings: "profile",
    KernelSettings: "python",
    Hook: "command",
}
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
FORMAT = 1
_NUMBER = re.compile(r"\+?(0|[1-9][0-9]{0,17}|[0-9]{1,18}\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")
_ODD_INDENT = re.compile(r"^[ \t\xa0]*[\t\xa0]|^ *[\w-]+:\xa0", re.MULTILINE)


def suggestion(word: str, choices: list[str]) -> str:
    close = get_close_matches(word.lower()[:100], choices, n=1)
    return f"Did you mean `{close[0]}`?" if close else f"Use one of: {', '.join(choices)}."


def dotted(where: Where) -> str:
    return ".".join(map(str, where))


class Values:
    """Reads the values of one document. A bad one inside a group is noted, and the others are kept."""

    def __init__(self, path: str, document: Document) -> None:
        self.path, self.document = path, document
        self.problems: list[Problem] = []
        self.stated: list[str] = []  # each field of a record that was given a value

    def warn(self, where: Where, cause: str, fix: str) -> None:
        self.problems.append(Problem(self.path, self.document.line(where), cause, fix, "warning"))

    def wrong(self, where: Where, value: Json, wanted: str, fix: str = "") -> Unreadable:
        shown = one_line(self.document.typed.get(where) or json.dumps(value, ensure_ascii=False), 60)
        subject = f"`{dotted(where)}`" if where else "The file"
        cause = f"{subject} is {shown}, which is not {wanted}."
        return Unreadable(self.document.line(where), cause, fix or f"Write {wanted}.")

    def read(self, shape: Any, value: Json, where: Where) -> Any:
        origin, args = get_origin(shape), get_args(shape)
        if origin in (Union, UnionType):
            inner = next(arg for arg in args if arg is not NoneType)
            return None if value is None else self.read(inner, value, where)
        if origin is Literal:
            return self.choice(list(args), value, where)
        if origin is tuple:
            return self.sequence(args[0], value, where)
        if origin is dict:
            return self.mapping(args[0], args[1], value, where)
        if isinstance(shape, type) and issubclass(shape, msgspec.Struct):
            return self.record(shape, value, where)
        if shape is bool:
            if str(value).lower() not in _TRUTH:
                raise self.wrong(where, value, "true or false")
            return _TRUTH[str(value).lower()]
        return self.text(value, where) if shape is str else self.number(shape, value, where)

    def each(self, items: dict[str, tuple[Any, Json]], where: Where) -> dict[str, Any]:
        found = {}
        for key, (shape, value) in items.items():
            try:
                found[key] = self.read(shape, value, (*where, key))
            except Unreadable as error:
                self.problems.append(Problem(self.path, error.line, error.cause, error.fix))
        return found

    def text(self, value: Json, where: Where) -> str:
        if value is None or isinstance(value, dict | list):
            raise self.wrong(where, value, "text", "Write text, in quotes if it holds `: ` or a bracket.")
        return value if isinstance(value, str) else self.document.typed.get(where, json.dumps(value))

    def choice(self, choices: list[str], value: Json, where: Where) -> str:
        word = "off" if value is False else str(value).strip().lower()
        if word not in choices:
            raise self.wrong(where, value, "a known choice", suggestion(word, choices))
        return word

    def number(self, shape: type, value: Json, where: Where) -> float:
        number = value
        if isinstance(value, str) and _NUMBER.fullmatch(text := value.strip().replace("_", "")):
            number = int(text) if text.isdigit() else float(text)
        if isinstance(number, bool) or not isinstance(number, int | float) or not 0 <= number < math.inf:
            raise self.wrong(where, value, "a number of 0 or more")
        if shape is int and number != int(number):
            raise self.wrong(where, value, "a whole number")
        return int(number) if shape is int else number

    def sequence(self, shape: Any, value: Json, where: Where) -> tuple[Any, ...]:
        if isinstance(value, str) and where[-1] in ("wrapper", "args"):
            try:
                return tuple(shlex.split(value))
            except ValueError as error:
                raise self.wrong(where, value, "a command line", "Close its quotes.") from error
        if not isinstance(value, list):
            return (self.read(shape, value, where),)
        return tuple(self.read(shape, item, (*where, n)) for n, item in enumerate(value))

    def known(self, value: Json, choices: list[str] | None, where: Where) -> dict[str, Json]:
        if not isinstance(value, dict):
            raise self.wrong(where, value, "a mapping of `key: value`")
        self.document.respell(value, choices or (), where)
        for key in value:
            if choices is not None and key not in choices and not key.startswith(("x-", "$")):
                self.warn((*where, key), f"`{dotted((*where, key))}` is unknown.", suggestion(key, choices))
        return {key: item for key, item in value.items() if choices is None or key in choices}

    def mapping(self, keys: Any, shape: Any, value: Json, where: Where) -> dict[str, Any]:
        choices = list(get_args(keys)) or None
        if where == ("adopt",) and choices and isinstance(value, str):
            return dict.fromkeys(choices, self.read(shape, value, where))
        return self.each({k: (shape, v) for k, v in self.known(value, choices, where).items()}, where)

    def record(self, shape: type[msgspec.Struct], value: Json, where: Where) -> Any:
        if shape in SHORTHANDS and not isinstance(value, dict | list):
            value = {SHORTHANDS[shape]: value}
        fields = {item.name.rstrip("_"): item for item in msgspec.structs.fields(shape)}
        given = {
            key: (fields[key].type, item)
            for key, item in self.known(value, list(fields), where).items()
            if item is not None or NoneType in get_args(fields[key].type)  # an empty section is no section
        }
        found = self.each(given, where)
        self.stated += [dotted((*where, key)) for key in found]
        for name, item in fields.items():
            if name not in found and item.required:
                raise Unreadable(self.document.line(where), f"`{dotted(where)}` has no `{name}`.", "Add it.")
        return shape(**{fields[key].name: item for key, item in found.items()})


def read_config(data: bytes, servers: bytes | None = None) -> tuple[Config, list[Problem]]:
    """The settings that could be read, and the problems. With an error in harness.yaml, do not run."""
    return read_stated(data, servers)[:2]


def read_stated(data: bytes, servers: bytes | None) -> tuple[Config, list[Problem], tuple[str, ...]]:
    """Also the names of the settings that are given, since a default binds no other layer."""
    try:
        found, more = _servers(read_text(servers or b""))
    except Unreadable as error:
        found, more = {}, [Problem(MCP_FILE, error.line, error.cause, error.fix)]
    try:
        config, problems, stated = _settings(read_text(data), found)
    except Unreadable as error:
        config, problems, stated = Config(), [Problem(CONFIG, error.line, error.cause, error.fix)], []
    return (
        msgspec.structs.replace(config, mcp=found | config.mcp),
        problems + more,
        (*stated, *(["mcp"] if found else [])),
    )


def _settings(text: str, servers: dict[str, McpServer]) -> tuple[Config, list[Problem], list[str]]:
    if odd := next((found for found in _ODD_INDENT.finditer(text) if "\xa0" in found[0]), None):
        line = text.count("\n", 0, odd.start()) + 1
        raise Unreadable(line, "This line has a no-break space, which YAML reads as text.", "Use a space.")
    document = load_yaml(text)
    values = Values(CONFIG, document)
    given = {} if document.value is None else document.value
    if not isinstance(given, dict):
        raise values.wrong((), given, "a mapping of `key: value`")
    document.respell(given, ["format"])
    if (version := values.read(int, given.get("format", 1), ("format",))) != FORMAT:
        fix = f"{upgrade_advice()}." if version > FORMAT else "Write `format: 1`."
        cause = f"The file is in format {version}, and this version reads format {FORMAT}."
        raise Unreadable(document.line(("format",)), cause, fix)
    config: Config = values.record(Config, given, ())
    for name, server in config.mcp.items():
        if name in servers and not (server.command or server.url):  # It adds to the one in .mcp.json.
            stated = {
                key: value
                for key, value in msgspec.structs.asdict(server).items()
                if given["mcp"][name].get(key)
            }
            config.mcp[name] = msgspec.structs.replace(servers[name], **stated)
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
    for entry in (entry for entry in config.sandbox.hosts if entry not in PRESETS):
        try:
            read_host(entry)
        except ValueError as error:
            faults.append((("sandbox", "hosts"), f"`sandbox.hosts` cannot hold {entry!r:.100}.", str(error)))
    errors = [Problem(CONFIG, document.line(where), cause, fix) for where, cause, fix in faults]
    return config, values.problems + errors, values.stated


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
