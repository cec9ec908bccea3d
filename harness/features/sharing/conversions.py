"""Another tool's file as one of our entries: Markdown, Agent Skills, Prime Agent's state, OpenCode."""

import json
import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from harness.base.conversation import Json
from harness.base.errors import UsageError
from harness.base.run_settings import Kind
from harness.base.text import encodable, one_line
from harness.entries.compile import signatures
from harness.entries.documents import NotYaml, Unreadable, load_yaml, read_text
from harness.entries.entry import Entry
from harness.entries.foreign import only_reads
from harness.entries.frontmatter import MAX_SKILL_DESCRIPTION, read_entry, split
from harness.entries.names import entry_path
from harness.entries.splice import new_entry
from harness.features.sharing.copies import Copy, Files, Transferred, left_out, slug
from harness.features.sharing.source import Source
from harness.git.commits import File

_PRIME_KINDS: dict[str, Kind] = {
    "prompt": "prompt",
    "memory": "memory",
    "skill": "skill",
    "subagent": "agent",
}
_MODULE_OPENING = '''"""Calls the package in src/."""

import importlib
import pathlib
import sys

sys.path.insert(0, str(pathlib.Path(__file__).parent / "src"))
_package = importlib.import_module({package!r})
'''
_MODULE_FUNCTION = """

{waits}def {name}(*args, **kwargs):
    return {awaits}_package.{name}(*args, **kwargs)


{name}.__doc__, {name}.__wrapped__ = _package.{name}.__doc__, _package.{name}
"""
_OPTIONAL_SKILL_KEYS = ("license", "compatibility", "allowed-tools")
_PLAIN_LINE = re.compile(r"(name|description|license|allowed-tools): +[\w\"'][^\t]*")
OPENCODE_FILES = ("opencode.json", "opencode.jsonc")
_OPENCODE_TEXT_KEYS = {"agent": "prompt", "command": "template"}


@dataclass(frozen=True)
class _Conversion:
    kind: Kind
    changes: dict[str, Json] = field(default_factory=dict)  # None drops a key
    notes: list[str] = field(default_factory=list)


def read(kind: Kind, data: bytes, suffix: str = ".md") -> Entry:
    entry, problems = read_entry(kind, entry_path(kind, "entry").removesuffix(".md") + suffix, data)
    if entry is None:
        problem = next(problem for problem in problems if problem.severity == "error")
        raise Unreadable(problem.line, problem.cause, problem.fix)
    return entry


def convert(form: str, origin: str, stem: str, data: bytes) -> Copy:
    """`form` is agent, command, rule, cursor or memory."""
    entry = read("memory" if form == "memory" else "prompt", data)
    conversion, stated = _FORMS[form](entry, stem), entry.front_matter.get("name")
    wanted = str(stated) if form == "agent" and stated else stem
    name = slug(wanted)
    text = new_entry(
        conversion.kind, name, entry.description, entry.body, entry.front_matter | conversion.changes
    )
    return Copy(conversion.kind, name, origin, text, notes=(*_renamed(wanted, name), *conversion.notes))


def convert_skill(origin: str, folder: str, data: bytes, extra: Files) -> Copy:
    entry, name = read("skill", data), slug(folder)
    plain = data == read_text(data).encode() and _already_strict(data, name)
    text, notes = (data, []) if plain else strict_skill(entry, name)
    if "skill.py" not in extra and (module := _forwarding_module(folder, extra)):
        extra = extra | {"skill.py": module}
        notes.append("A new skill.py calls its package in src/. List what that needs under `requirements`.")
    return Copy("skill", name, origin, text, extra, (*_renamed(folder, name), *notes))


def _renamed(wanted: str, name: str) -> list[str]:
    return [] if wanted == name else [f"Named {name}, in place of {wanted!r}."]


def _agent(entry: Entry, stem: str) -> _Conversion:
    header, conversion = entry.front_matter, _Conversion("agent")
    if (model := header.get("model")) and "/" not in str(model):
        conversion.changes.update({"model": None, "x-model": model})
        if model != "inherit":
            conversion.notes.append(
                f"`model: {model}` is another tool's alias, so it uses its parent's model."
            )
    if only_reads(header) and "sandbox" not in header:
        conversion.changes["sandbox"] = "readonly"
        conversion.notes.append("It may not write, so it gets `sandbox: readonly`.")
    elif header.get("tools"):
        conversion.notes.append("`tools` has no effect: an agent has one tool, the kernel.")
    if unused := [
        key
        for key in ("disallowedTools", "permission", "permissionMode", "hooks", "mcpServers")
        if key in header
    ]:
        conversion.changes.update(dict.fromkeys(unused))
        conversion.notes.append(f"Left out: {', '.join(unused)}. Use `sandbox` and `mcp`.")
    return conversion


def _command(entry: Entry, stem: str) -> _Conversion:
    notes = ["Its !`commands` stay text: they are not run when it is used."] if "!`" in entry.body else []
    return _Conversion("prompt", {"command": True, "globs": None}, notes)


def _rule(entry: Entry, stem: str) -> _Conversion:
    return _Conversion(
        "prompt", {"globs": entry.front_matter.get("paths") or list(entry.globs) or None, "paths": None}
    )


def _cursor(entry: Entry, stem: str) -> _Conversion:
    changes: dict[str, Json] = {"alwaysApply": None, "globs": None}
    if str(entry.front_matter.get("alwaysApply")).lower() == "true":
        return _Conversion("prompt", changes)
    if entry.globs:
        return _Conversion("prompt", changes | {"globs": list(entry.globs)})
    return _Conversion(
        "memory", changes, ["It has no globs and does not always apply, so it is shown when relevant."]
    )


def _memory(entry: Entry, stem: str) -> _Conversion:
    return _Conversion("memory", {"pinned": True} if stem == "MEMORY" else {})


_FORMS: dict[str, Callable[[Entry, str], _Conversion]] = {
    "agent": _agent,
    "command": _command,
    "rule": _rule,
    "cursor": _cursor,
    "memory": _memory,
}


def _forwarding_module(skill: str, files: Files) -> File | None:
    """A skill.py that offers the public functions of src/<name>/__init__.py, which is only parsed."""
    package = skill.replace("-", "_")
    source = files.get(f"src/{package}/__init__.py")
    if source is None or not package.isidentifier():
        return None
    functions = [
        _MODULE_FUNCTION.format(waits=found[1] or "", awaits="await " if found[1] else "", name=found[2])
        for signature in signatures(source.data)
        if (found := re.match(r"(async )?([^(]+)", signature))
    ]
    exposed = "\n\ndef __getattr__(name):\n    return getattr(_package, name)\n"
    return File("".join([_MODULE_OPENING.format(package=package), *functions, exposed]).encode())


def strict_skill(entry: Entry, name: str) -> tuple[bytes, list[str]]:
    """The file, and what had to move."""
    description, body, notes = entry.description, entry.body, []
    if len(description) > MAX_SKILL_DESCRIPTION:
        description, body = one_line(description, MAX_SKILL_DESCRIPTION), f"{description}\n\n{body}"
        notes.append("Its description is over 1,024 characters, so the whole of it now opens the body.")
    given = {key: value for key, value in entry.front_matter.items() if key not in ("name", "description")}
    inner = given.pop("metadata", None)
    fields: dict[str, Json] = {
        key: text for key in _OPTIONAL_SKILL_KEYS if (text := _text(given.pop(key, None)))
    }
    if len(fields.get("compatibility", "")) > 500:
        given["compatibility"] = fields.pop("compatibility")
    if given:
        notes.append(f"Moved under `metadata`: {', '.join(given)}.")
    given |= inner if isinstance(inner, dict) else {"metadata": inner}
    fields["metadata"] = {key: text for key, value in given.items() if (text := _text(value))} or None
    return new_entry("skill", name, description, body, fields), notes


def _already_strict(data: bytes, name: str) -> bool:
    """True only where it is plain to see, so that such a file can be kept byte for byte."""
    if not data.startswith(b"---\n") or b"\r" in data:
        return False
    header = split(data.decode())[1]
    lines = header.splitlines()
    if "---" in header or not all(_PLAIN_LINE.fullmatch(line) and line.isprintable() for line in lines):
        return False
    try:
        document = load_yaml(header)
    except NotYaml:
        return False
    given = document.value if isinstance(document.value, dict) and not document.repeated else {}
    description = given.get("description")
    return (
        given.get("name") == name
        and isinstance(description, str)
        and 0 < len(description.strip()) <= MAX_SKILL_DESCRIPTION
    )


def _text(value: Json) -> str:
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    return "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def is_prime_state(document: Json) -> bool:
    entries = document.get("entries") if isinstance(document, dict) and "schema" in document else None
    return isinstance(entries, dict) and bool(entries.keys() & _PRIME_KINDS.keys())


def prime_entries(path: str, document: Json) -> Iterator[Copy | Transferred]:
    for sort, records in document["entries"].items():
        if sort not in _PRIME_KINDS or not isinstance(records, dict):
            yield left_out(f"{path}#{sort}", "These are not entries of a known kind.")
            continue
        for key, record in records.items():
            origin = f"{path}#{sort}/{key}"
            try:
                yield _prime_entry(_PRIME_KINDS[sort], origin, key, record)
            except UsageError as error:
                yield left_out(origin, str(error))
    if document.get("refinements"):
        yield left_out(f"{path}#refinements", "This is a history of edits; the entries hold their result.")


def _prime_entry(kind: Kind, origin: str, key: str, record: Json) -> Copy:
    if not isinstance(record, dict) or not isinstance(body := record.get("content"), str) or not body.strip():
        raise UsageError("It has no `content`.")
    name, title, notes = slug(key), str(record.get("title") or key), []
    description = one_line(body, 200) if slug(title) == name else one_line(title, 1024)
    fields: dict[str, Json] = {}
    if kind == "memory" and record.get("path") not in (None, "", "general"):
        fields["tags"] = str(record["path"]).split("/")
    if call := {word: record[word] for word in ("reference", "arguments") if record.get(word)}:
        body += f"\n\nHow to call it:\n\n```json\n{json.dumps(call, indent=2, ensure_ascii=False)}\n```"
        notes.append("The code that it refers to is not in the state file; the body says how to call it.")
    return Copy(kind, name, origin, new_entry(kind, name, description, body, fields), notes=tuple(notes))


def opencode_entries(source: Source, path: str, document: dict[str, Json]) -> Iterator[Copy | Transferred]:
    for form in _OPENCODE_TEXT_KEYS:
        for name, given in _section(document, form).items():
            origin = f"{path}#{form}/{name}"
            try:
                yield convert(
                    form, origin, name, _as_markdown(source, path, given, _OPENCODE_TEXT_KEYS[form])
                )
            except (UsageError, Unreadable) as error:
                yield left_out(origin, str(error).strip())
    if rest := [key for key in document if key not in ("$schema", "mcp", *_OPENCODE_TEXT_KEYS)]:
        yield left_out(path, f"These settings have no counterpart: {', '.join(rest)}.")


def opencode_servers(document: dict[str, Json]) -> dict[str, Json]:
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


def _as_markdown(source: Source, path: str, given: Json, key: str) -> bytes:
    if not isinstance(given, dict) or not isinstance(given.get(key), str):
        raise UsageError(f"It has no `{key}` of its own.")
    if given.get("disable") is True:
        raise UsageError("It is disabled.")

    def included(found: re.Match[str]) -> str:
        file = posixpath.normpath(posixpath.join(posixpath.dirname(path), found[1]))
        if file not in source.sizes:
            raise UsageError(
                f"Its text is in {found[1]}, which was not read. Import the folder that holds both files."
            )
        return read_text(source.read(file).data).strip()

    header = json.dumps({name: value for name, value in given.items() if name != key}, ensure_ascii=False)
    body = re.sub(r"\{file:([^}]+)\}", included, given[key])
    return encodable(f"---\n{header}\n---\n{body}").encode()
