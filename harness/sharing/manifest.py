"""The record of which files an export wrote, and so may write again or delete."""

import json
import re
from contextlib import suppress
from pathlib import Path

from harness.conversation import Json
from harness.errors import UsageError
from harness.sharing.shelf import usable
from harness.source import upgrade_advice

MANIFEST = "harness-export.json"
BEGIN, END = "<!-- harness export: begin -->", "<!-- harness export: end -->"
BLOCK = re.compile(f"{BEGIN}.*?{END}", re.DOTALL)  # the part of AGENTS.md that is an export's
FOLDERS = {"claude": ".claude", "cursor": ".cursor", "agents-md": ".agents"}


def read_manifest(folder: Path) -> tuple[dict[str, str], dict[str, Json]]:
    """Each file's hash by its path from `folder`, and the whole record."""
    path = folder / MANIFEST
    try:
        record = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return {}, {}
    except ValueError as error:
        raise UsageError(f"{path} is damaged ({error}). Restore it with Git.") from error
    files = record.get("files") if isinstance(record, dict) and record.get("format") == 1 else None
    if not isinstance(files, dict) or not all(map(usable, files)):
        raise UsageError(
            f"{path} is not a list of exported files in format 1. {upgrade_advice()}, or restore it."
        )
    return files, record


def exported_under(root: Path) -> set[Path]:
    found = set()
    for folder in (*(root / name for name in FOLDERS.values()), root, *root.parents[:2]):
        with suppress(UsageError):  # `export` reports a damaged record; an import can do without it
            found |= {folder / path for path in (MANIFEST, *read_manifest(folder)[0])}
    return found
