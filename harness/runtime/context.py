"""A run's input. The host only hashes it and describes its shape; the kernel reads it."""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path

from harness.errors import UsageError
from harness.kernel.interface import ContextFiles, Template
from harness.text import count
from harness.trajectory.events import Context, ContextFile

OWN_COPY = "context"  # in the run's folder
MAX_FILES = 50_000
_SKIPPED = {".git", ".harness", "__pycache__", "node_modules", ".venv"}


def of_paths(paths: Sequence[str], workspace: Path) -> Context:
    """One file is a `str`. Several, or a folder, are a mapping."""
    given = [Path(path) for path in paths]
    if len(given) == 1 and not given[0].is_dir():
        return of_text(given[0], str(given[0].resolve()))
    found: dict[str, Path] = {}
    for path in given:
        for file in _walk(path) if path.is_dir() else [path]:
            inside = file.is_relative_to(workspace)
            name = str(file.relative_to(workspace if inside else path.parent))
            found[name if found.get(name, file) == file else str(file)] = file
            if len(found) > MAX_FILES:
                raise UsageError(f"--context has more than {MAX_FILES:,} files. Name a smaller folder.")
    files = tuple(_measure(name, file, str(file.resolve()))[0] for name, file in found.items())
    names = ", ".join(json.dumps(file.name, ensure_ascii=False) for file in files[:5])
    size = count(sum(file.size for file in files), "byte")
    shape = f"a mapping from name to text of {count(len(files), 'file')}, {size} in all"
    return Context("files", files, f"{shape}: {names}{', …' if len(files) > 5 else ''}")


def of_text(path: Path, recorded_path: str) -> Context:
    file, lines = _measure(path.name, path, recorded_path)
    return Context("text", (file,), f"a str of {count(lines, 'line')} ({count(file.size, 'byte')})")


def of_value(path: Path, shape: str) -> Context:
    """A value that a parent's kernel saved, now the run's own copy."""
    return Context("value", (_measure(path.name, path, OWN_COPY)[0],), shape)


def outside_paths(context: Context | None) -> tuple[Path, ...]:
    """What a sandbox must show for the kernel to read the context where it lies."""
    paths = [Path(file.path) for file in (context.files if context else ()) if Path(file.path).is_absolute()]
    # A sandbox can take only so many mounts, so a folder's many files are shown through their folders.
    if len(paths) <= 64:
        return tuple(paths)
    folders = {path.parent for path in paths}
    return tuple(sorted(folder for folder in folders if folders.isdisjoint(folder.parents)))


def files_for(context: Context | None, run_folder: Path, template: Template) -> ContextFiles | None:
    if context is None:
        return None
    paths = {
        file.name: file.path if Path(file.path).is_absolute() else str(template.share(run_folder / file.path))
        for file in context.files
    }
    return ContextFiles(context.kind, paths)


def _walk(folder: Path) -> list[Path]:
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if name not in _SKIPPED)
        paths = (Path(parent, name) for name in sorted(names))
        found += [path for path in paths if path.is_file() and not path.is_symlink()]
        if len(found) > MAX_FILES:
            break
    return found


def _measure(name: str, path: Path, recorded_path: str) -> tuple[ContextFile, int]:
    digest, size, lines, last = hashlib.sha256(), 0, 0, b"\n"
    try:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
                size, lines, last = size + len(block), lines + block.count(b"\n"), block[-2:]
    except OSError as error:
        raise UsageError(f"Cannot read the context {path}: {error.strerror}.") from error
    unfinished = not last.endswith((b"\n", b"\n\0"))
    return ContextFile(name, recorded_path, size, digest.hexdigest()), lines + unfinished
