"""What `harness export` wrote for another tool. A run has all of that as entries, so none is read again."""

import json
import re
from contextlib import suppress
from pathlib import Path

MANIFEST = "harness-export.json"
FOLDERS = (".claude", ".cursor", ".agents")
BEGIN, END = "<!-- harness export: begin -->", "<!-- harness export: end -->"
BLOCK = re.compile(f"{BEGIN}.*?{END}", re.DOTALL)


def listed_in(manifest: bytes) -> list[str]:
    """From the manifest's folder. `export` reports a damaged one, and a reader can do without it."""
    with suppress(ValueError, TypeError, KeyError):
        return [MANIFEST, *map(str, json.loads(manifest)["files"])]
    return []


def under(root: Path) -> set[Path]:
    """`root` is a project's top, or a folder at most two below a tool's."""
    found: set[Path] = set()
    for folder in (*(root / name for name in FOLDERS), root, *root.parents[:2]):
        with suppress(OSError):
            found.update(folder / path for path in listed_in((folder / MANIFEST).read_bytes()))
    return found
