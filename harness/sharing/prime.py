"""Prime Agent's state file and Python skills."""

import json
import re
from collections.abc import Iterator

from harness.conversation import Json
from harness.errors import UsageError
from harness.git.commits import File
from harness.repo.signatures import signatures
from harness.repo.splice import new_entry
from harness.settings import Kind
from harness.sharing.pieces import Files, Piece, slug
from harness.sharing.report import Item, left_out
from harness.text import one_line

_KINDS: dict[str, Kind] = {"prompt": "prompt", "memory": "memory", "skill": "skill", "subagent": "agent"}
_OPENING = '''"""Calls the package in src/."""

import importlib
import pathlib
import sys

sys.path.insert(0, str(pathlib.Path(__file__).parent / "src"))
_package = importlib.import_module({package!r})
'''
_FUNCTION = """

{waits}def {name}(*args, **kwargs):
    return {awaits}_package.{name}(*args, **kwargs)


{name}.__doc__, {name}.__wrapped__ = _package.{name}.__doc__, _package.{name}
"""


def is_state(document: Json) -> bool:
    entries = document.get("entries") if isinstance(document, dict) and "schema" in document else None
    return isinstance(entries, dict) and bool(entries.keys() & _KINDS.keys())


def state_pieces(path: str, document: Json) -> Iterator[Piece | Item]:
    for sort, records in document["entries"].items():
        if sort not in _KINDS or not isinstance(records, dict):
            yield left_out(f"{path}#{sort}", "These are not entries of a known kind.")
            continue
        for key, record in records.items():
            origin = f"{path}#{sort}/{key}"
            try:
                yield _piece(_KINDS[sort], origin, key, record)
            except UsageError as error:
                yield left_out(origin, str(error))
    if document.get("refinements"):
        yield left_out(f"{path}#refinements", "This is a history of edits; the entries hold their result.")


def _piece(kind: Kind, origin: str, key: str, record: Json) -> Piece:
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
    return Piece(kind, name, origin, new_entry(kind, name, description, body, fields), notes=tuple(notes))


def forwarding_module(skill: str, files: Files) -> File | None:
    """A skill.py that offers the public functions of src/<name>/__init__.py, which is only parsed."""
    package = skill.replace("-", "_")
    source = files.get(f"src/{package}/__init__.py")
    if source is None or not package.isidentifier():
        return None
    functions = [
        _FUNCTION.format(waits=found[1] or "", awaits="await " if found[1] else "", name=found[2])
        for signature in signatures(source.data)
        if (found := re.match(r"(async )?([^(]+)", signature))
    ]
    exposed = "\n\ndef __getattr__(name):\n    return getattr(_package, name)\n"
    return File("".join([_OPENING.format(package=package), *functions, exposed]).encode())
