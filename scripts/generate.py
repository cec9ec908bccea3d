"""`make generated`: write the files that are derived from the code. A test fails when one is stale.

Each stored format's schema comes from its type, and the comment on a field becomes its description.
"""

import dataclasses
import inspect
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args, get_type_hints, is_typeddict

import click
import msgspec

from harness.base.conversation import Json
from harness.base.settings import Config
from harness.cli.catalogue import GROUPS
from harness.cli.main import cli
from harness.edits.edit import Header
from harness.edits.usage import UseFile
from harness.entries.cases import CaseKeys
from harness.entries.config import SHORTHANDS
from harness.entries.discovery import DefaultRecord
from harness.entries.frontmatter import HEADERS
from harness.entries.lock import LockFile
from harness.entries.trust import TrustRecord
from harness.features.evolve.state import State
from harness.features.schedules.book import Book
from harness.features.sharing.exporting import Manifest as ExportManifest
from harness.models.recorded import Line
from harness.proof.gate.report import GateReport
from harness.proof.jobs import Attempt
from harness.proof.replay.recording import _Manifest
from harness.proof.statistics import Summary
from harness.runtime.environments import Environment
from harness.runtime.grants import GrantsRecord
from harness.runtime.policies.notify import Notice
from harness.service.daemon.hosted import Hosted
from harness.trajectory import log
from harness.workspace.snapshots import Snapshot

ROOT = Path(__file__).resolve().parent.parent
SHARED = {"harness_dir", "workspace", "as_json", "help"}
INTRODUCTION = """# Commands

`make generated` writes this page from the commands' own help.

Every command takes `--json`, `-H DIR` (the harness) and `-C DIR` (the workspace) after its name. `RUN` is
an id, a unique prefix, a name or `last`; an edit's `ID` may be a prefix too. Results go to stdout and
progress to stderr. A failed check exits 1; bad usage or an unreadable file exits 2.
"""


Schema = dict[str, Json]
DIALECT = "https://json-schema.org/draft/2020-12/schema"
TEXT = {"anyOf": [{"type": "string"}, {"type": "number"}]}
FIELD = re.compile(r"(?:^ {4}# (.*)\n)?^ {4}(\w+): .*?(?: {2}# (.*))?$", re.MULTILINE)


def section(command: click.Command, context: click.Context) -> list[str]:
    usage = " ".join(piece for piece in command.collect_usage_pieces(context) if piece != "[OPTIONS]")
    prose, _, examples = (command.help or "").partition("\b")
    lines = [f"### `{f'{context.command_path} {usage}'.strip()}`", ""]
    lines += [" ".join(paragraph.split()) + "\n" for paragraph in prose.split("\n\n") if paragraph.strip()]
    if examples:
        lines += ["```sh", *(line.strip() for line in examples.strip().splitlines()[1:]), "```", ""]
    records = [p.get_help_record(context) for p in command.params if p.name not in SHARED]
    if rows := [[cell.replace("|", "\\|") for cell in record] for record in records if record]:
        lines += ["| Option | |", "|---|---|", *(f"| `{flag}` | {text} |" for flag, text in rows), ""]
    for name, inner in getattr(command, "commands", {}).items():
        lines += section(inner, click.Context(inner, context, name))
    return lines


def reference() -> str:
    root, lines = click.Context(cli, info_name="harness"), [INTRODUCTION]
    for title, names in GROUPS.items():
        lines += [f"## {title}", ""]
        for name in names:
            command = cli.get_command(root, name)
            assert command
            lines += section(command, click.Context(command, root, name))
    return "\n".join(lines)


def schemas() -> dict[str, Schema]:
    """By the file's name in harness/schemas/, without its ending."""
    found = {
        "harness": handwritten("harness.yaml", Config),
        "case": handwritten("A case: evals/NAME.yaml", CaseKeys),
        **{kind: handwritten(f"The front matter of one {kind}", shape) for kind, shape in HEADERS.items()},
        "default": stored("A user's default harness", DefaultRecord),
        "event": log.schema(),
        "evidence": stored("The first line of an evidence file", Header),
        "evolve": stored("runs/evolve/state.json: where a search stands", State),
        "export": stored("harness-export.json: the files that an export wrote", ExportManifest),
        "gate": stored("A report of the gate: `harness gate --json`", GateReport),
        "grants": stored("What a user always grants one harness in one project", GrantsRecord),
        "hosted": stored("A family of runs that the daemon hosts. It holds no secret.", Hosted),
        "environment": stored("The variables that a run last worked with. It holds no secret.", Environment),
        "lock": stored("harness.lock", LockFile),
        "notice": stored("What `notify` sends to a command or a webhook", Notice),
        "pinned": stored("recording.json, in evals/recordings/NAME/", _Manifest),
        "replies": stored("One line of the recording that the model `recorded/PATH.jsonl` plays", Line),
        "results": stored("One line of runs/evals/attempts.jsonl or summaries.jsonl", Attempt, Summary),
        "schedules": stored("One harness's schedules on one machine", Book),
        "trust": stored("What a user has allowed one harness", TrustRecord),
        "use": stored("One machine's counts of use, in refs/harness/use/ID", UseFile),
    }
    adopt = found["harness"]["properties"]["adopt"]
    allow(adopt, adopt["additionalProperties"])  # `adopt: pr` is for all four kinds.
    found["case"]["anyOf"] = [{"required": ["check"]}, {"required": ["recording"]}]
    found["replies"]["anyOf"] = [{"required": [key]} for key in ("text", "code", "format")]
    found["results"] |= {"required": ["format"], "properties": {"format": {"const": 1}}}
    found["pinned"].setdefault("$defs", {})["snapshot"] = definitions(Snapshot)[1][Snapshot.__name__]
    del found["lock"]["$defs"]["Pin"]["properties"][
        "unknown"
    ]  # In the file, those keys are among the others.
    return found


def stored(title: str, *shapes: type) -> Schema:
    references, defined = definitions(*shapes)
    top = defined.pop(shapes[0].__name__) if len(shapes) == 1 else {"anyOf": references}
    if version := top.get("properties", {}).get("format"):
        version.clear()
        version["const"] = 1
    return {"$schema": DIALECT, **top, "title": title, **({"$defs": defined} if defined else {})}


def handwritten(title: str, shape: type) -> Schema:
    """With the short forms that `harness.entries.config.Values` reads, and without negative numbers."""
    schema = stored(title, shape)
    for part in list(parts(schema)):
        # In a list or a mapping, a number stands for its digits: `args: [-p, 80]`.
        part |= {
            key: TEXT for key in ("items", "additionalProperties") if part.get(key) == {"type": "string"}
        }
        if part.get("type") == "array":
            allow(part, part["items"])
        elif part.get("type") in ("integer", "number") and not part.pop("x-signed", False):
            part["minimum"] = 0
    for group, key in SHORTHANDS.items():
        if defined := schema.get("$defs", {}).get(group.__name__):
            allow(defined, defined["properties"][key])
    return schema


def allow(schema: Schema, other: Schema) -> None:
    own = {key: schema.pop(key) for key in list(schema) if key not in ("title", "description", "default")}
    schema["anyOf"] = [own, other]


def parts(schema: Json) -> Iterator[Schema]:
    if isinstance(schema, dict):
        yield schema
    for part in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from parts(part)


def definitions(*shapes: type) -> tuple[list[Schema], dict[str, Schema]]:
    references, defined = msgspec.json.schema_components(shapes)
    for record in {record for shape in shapes for record in records(shape)}:
        properties = defined[record.__name__]["properties"]
        for above, name, beside in FIELD.findall(source_of(record)):
            if name in properties and (above or beside):
                properties[name]["description"] = above or beside
        # A key that is a word of Python's has a field with an underscore.
        defined[record.__name__]["properties"] = {name.rstrip("_"): each for name, each in properties.items()}
    return list(references), defined


def records(shape: Any) -> Iterator[type]:
    """Every class with fields that `shape` is or holds."""
    inner = get_args(shape)
    if dataclasses.is_dataclass(shape) or is_typeddict(shape) or msgspec.inspect.is_struct_type(shape):
        yield shape
        inner = tuple(get_type_hints(shape).values())
    for each in inner:
        yield from records(each)


def source_of(record: Any) -> str:
    try:
        return inspect.getsource(record) if isinstance(record, type) else ""
    except OSError:  # A TypedDict that a call made has no class statement.
        return ""


def generated() -> dict[Path, str]:
    return {
        ROOT / "docs/commands.md": reference(),
        **{
            ROOT / f"harness/schemas/{name}.json": json.dumps(schema, indent=2) + "\n"
            for name, schema in schemas().items()
        },
    }


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, encoding="utf-8")
