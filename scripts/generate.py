"""`make generated`: write the files that are derived from the code. A test fails when one is stale."""

import json
from pathlib import Path

import click

from harness.cli.catalogue import GROUPS
from harness.cli.main import cli
from harness.trajectory.log import schema

ROOT = Path(__file__).resolve().parent.parent
SHARED = {"harness_dir", "workspace", "as_json", "help"}
INTRODUCTION = """# Commands

`make generated` writes this page from the commands' own help.

Every command takes `--json`, `-H DIR` (the harness) and `-C DIR` (the workspace) after its name. `RUN` is
an id, a unique prefix, a name or `last`; an edit's `ID` may be a prefix too. Results go to stdout and
progress to stderr. A failed check exits 1; bad usage or an unreadable file exits 2.
"""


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


def generated() -> dict[Path, str]:
    return {
        ROOT / "docs/commands.md": reference(),
        ROOT / "harness/schemas/event.json": json.dumps(schema(), indent=2) + "\n",
    }


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, encoding="utf-8")
