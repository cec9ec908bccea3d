"""A run's input. The host only hashes it and describes its shape; the kernel reads it."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness.base.env_files import is_env_file
from harness.base.errors import UsageError
from harness.base.text import count
from harness.injected.files import SAMPLE, is_binary
from harness.kernel.interface import ContextFiles, Template
from harness.trajectory.events import Context, ContextFile

OWN_COPY = "context"  # in the run's folder
INHERITED = "inherited.pickle"  # in a fork's folder: the variables that it began with
MAX_FILES = 50_000
_SKIPPED = {".git", ".harness", "__pycache__", "node_modules", ".venv"}
_MOUNTS = 64  # With more files than this, a sandbox shows whole folders where it can.
_MOST_MOUNTS = 1000


def of_paths(paths: Sequence[str], workspace: Path) -> tuple[Context, str]:
    """With what was left out, in words. One file is a `str` or `bytes`; several, or a folder, a mapping."""
    given = [Path(path) for path in paths]
    if len(given) == 1 and not given[0].is_dir():
        return of_text(given[0], str(given[0].resolve())), ""
    found: dict[str, Path] = {}
    left_out: list[tuple[str, str]] = []
    for path in given:
        for file, why_not in _walk(path) if path.is_dir() else [(path, "")]:
            name = str(file.relative_to(workspace if file.is_relative_to(workspace) else path.parent))
            if why_not:
                left_out.append((why_not, name))
            else:
                found[name if found.get(name, file) == file else str(file)] = file
            if len(found) > MAX_FILES:
                raise UsageError(f"--context has more than {MAX_FILES:,} files. Name a smaller folder.")
    measured = [_measure(name, file, str(file.resolve())) for name, file in found.items()]
    files = tuple(file for file, _ in measured)
    size = count(sum(file.size for file in files), "byte")
    shape = f"a mapping from name to text of {count(len(files), 'file')}, {size} in all"
    shape += f": {listed([file.name for file in files])}"
    if binary := [file.name for file, lines in measured if lines is None]:
        shape += f". Binary, and so given as bytes: {listed(binary)}"
    omitted = "; ".join(
        f"{listed([name for why, name in left_out if why == each], 10)} ({each})"
        for each in dict.fromkeys(why for why, _ in left_out)
    )
    if omitted:
        shape += f". Left out: {omitted}"
    context = Context("files", files, shape)
    if sum(not path.is_relative_to(workspace) for path in outside_paths(context)) > _MOST_MOUNTS:
        raise UsageError(
            f"--context has over {_MOST_MOUNTS:,} files outside the workspace that lie among others, which "
            "cells must not read. Copy them to a folder of their own, and name that."
        )
    return context, omitted


def of_text(path: Path, recorded_path: str) -> Context:
    file, lines = _measure(path.name, path, recorded_path)
    size = count(file.size, "byte")
    shape = (
        f"binary, so a bytes object ({size})"
        if lines is None
        else f"a str of {count(lines, 'line')} ({size})"
    )
    return Context("text", (file,), shape)


def of_value(path: Path, shape: str) -> Context:
    """A value that a parent's kernel saved, now the run's own copy."""
    return Context("value", (_measure(path.name, path, OWN_COPY)[0],), shape)


def outside_paths(context: Context | None) -> tuple[Path, ...]:
    """What a sandbox must show for the kernel to read the context where it lies."""
    paths = [Path(file.path) for file in (context.files if context else ()) if Path(file.path).is_absolute()]
    if len(paths) <= _MOUNTS:
        return tuple(paths)
    # A sandbox can take only so many mounts. A folder stands for its files if it holds nothing else.
    shown = set(paths)
    for folder in sorted({above for path in paths for above in path.parents}, key=lambda p: -len(p.parts)):
        with contextlib.suppress(OSError):  # Its files are then shown one by one.
            inside = list(folder.iterdir())
            if all(path in shown or _gives_nothing_away(path) for path in inside):
                shown.difference_update(inside)
                shown.add(folder)
    return tuple(sorted(shown))


def _gives_nothing_away(path: Path) -> bool:
    """A link leads only to what the sandbox shows anyway."""
    return path.is_symlink() or path.name in ("__pycache__", "node_modules")


def changes(context: Context, seen: dict[str, tuple[object, str]]) -> dict[str, str]:
    """The files that differ from when the run began, each with its hash now, or "" if it cannot be read.

    `seen` is the caller's to keep, so that a file is hashed again only after it was written.
    """
    now = {}
    for file in context.files:
        if not (path := Path(file.path)).is_absolute():
            continue
        try:
            found = path.stat()
            stamp = (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
            if file.path not in seen or seen[file.path][0] != stamp:
                with path.open("rb") as content:
                    seen[file.path] = stamp, hashlib.file_digest(content, "sha256").hexdigest()
            digest = seen[file.path][1]
        except OSError:  # Both sides are told that it is gone.
            digest = ""
        if digest != file.sha256:
            now[file.name] = digest
    return now


def listed(names: Sequence[str], most: int = 5) -> str:
    shown = ", ".join(json.dumps(name, ensure_ascii=False) for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


def files_for(context: Context | None, run_folder: Path, template: Template) -> ContextFiles | None:
    if context is None:
        return None
    gone = {f.name for f in context.files if Path(f.path).is_absolute() and not os.access(f.path, os.R_OK)}
    paths = {
        file.name: file.path if Path(file.path).is_absolute() else str(template.share(run_folder / file.path))
        for file in context.files
    }
    there = {name: path for name, path in paths.items() if name not in gone}
    return ContextFiles(context.kind, there) if there or context.kind == "files" else None


def _walk(folder: Path) -> Iterator[tuple[Path, str]]:
    """Each file, and each folder that is not entered, with why it is left out, if it is."""
    unread: list[OSError] = []
    for parent, folders, names in os.walk(folder, onerror=unread.append):
        for path in (Path(parent, name) for name in sorted([*names, *folders])):
            if path.is_symlink():
                yield path, "links"
            elif path.name in _SKIPPED:
                yield path, "tools' own"
            elif not path.is_dir():
                yield path, "may hold secrets" if is_env_file(path) else "" if path.is_file() else "not files"
        folders[:] = sorted(name for name in folders if name not in _SKIPPED)
    yield from ((Path(error.filename), "unreadable") for error in unread)


def _measure(name: str, path: Path, recorded_path: str) -> tuple[ContextFile, int | None]:
    """With its number of lines, unless it is binary."""
    digest, size, lines, last, binary = hashlib.sha256(), 0, 0, b"\n", False
    try:
        with path.open("rb") as file:
            while block := file.read(SAMPLE):
                binary = binary if size else is_binary(block)
                digest.update(block)
                size, lines, last = size + len(block), lines + block.count(b"\n"), block[-2:]
    except OSError as error:
        raise UsageError(f"Cannot read the context {path}: {error.strerror}.") from error
    unfinished = not last.endswith((b"\n", b"\n\0"))
    return ContextFile(name, recorded_path, size, digest.hexdigest()), None if binary else lines + unfinished
