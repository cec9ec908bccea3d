"""Finding the entries of a tree, and reading each one apart from the others."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from harness.repo.documents import MAX_BYTES, Unreadable, too_large
from harness.repo.entry import FOLDERS, Entry, Problem
from harness.repo.frontmatter import read_entry
from harness.repo.git import Git
from harness.repo.names import kind_of, name_of
from harness.repo.signatures import signatures
from harness.settings import Kind
from harness.text import encodable

_CODE = (".py", ".pyc", ".so", ".sh", ".js", ".mjs", ".ts", ".rb")
_MISPLACED = {
    "120000": ("This is a symbolic link, which is not followed.", "Put the file itself here."),
    "160000": ("This is a submodule, which is not read.", "Bring its entries in with `harness add`."),
}


@dataclass(frozen=True)
class Item:
    mode: str
    oid: str
    size: int


@dataclass(frozen=True)
class Source:
    kind: Kind
    path: str
    oid: str  # changes whenever anything that the entry is read from does
    code: bool = False


def list_items(git: Git, tree: str) -> dict[str, Item]:
    items = {}
    for record in git.fields("ls-tree", "-r", "-t", "-l", "-z", "--end-of-options", tree):
        # As UTF-8 whatever the locale, which must not change what a tree compiles to.
        facts, _, path = os.fsencode(record).decode(errors="surrogateescape").partition("\t")
        mode, _, oid, size = facts.split()
        items[path] = Item(mode, oid, int(size) if size.isdigit() else 0)
    return items


def find_sources(items: Mapping[str, Item]) -> tuple[list[Source], list[Problem]]:
    sources, problems = [], []
    linked, with_code = set(), set()
    for path, item in items.items():
        parts = path.split("/")
        owner = "/".join(parts[:2])
        if item.mode == "040000" or (parts[0] not in FOLDERS.values() and item.mode not in _MISPLACED):
            continue
        if item.mode in _MISPLACED:
            problems.append(Problem(_shown(path), None, *_MISPLACED[item.mode]))
            linked.add(owner)
        elif encodable(path) != path or not path.isprintable() or {"..", ".git"} & set(parts):
            problems.append(Problem(_shown(path), None, "This is not a usable file name.", "Rename it."))
            linked.add(owner)
        elif kind := kind_of(path):
            sources.append(Source(kind, path, items[owner].oid if kind == "skill" else item.oid))
        elif parts[0] == "skills" and (path.endswith(_CODE) or item.mode == "100755" or "scripts" in parts):
            with_code.add(owner)
    skills = {source.path.rpartition("/")[0] for source in sources if source.kind == "skill"}
    for path in sorted(items):
        in_skills = path.startswith("skills/") and path.count("/") == 1 and "/." not in path
        if in_skills and path not in skills and path not in linked and path.lower() != "skills/readme.md":
            fix = "A skill is skills/<name>/SKILL.md."
            problems.append(
                Problem(_shown(path), None, "This is not a skill, so it is unused.", fix, "warning")
            )
    return [
        replace(source, code=True) if folder in with_code else source
        for source in sources
        if (folder := source.path.rpartition("/")[0]) not in linked or source.kind != "skill"
    ], problems


def fetch(git: Git, items: Mapping[str, Item], paths: Iterable[str]) -> dict[str, bytes]:
    """The content of those paths that exist. One past the size limit is never loaded."""
    small = [path for path in paths if path in items and items[path].size <= MAX_BYTES]
    blobs = git.blobs(items[path].oid for path in small)
    return {path: blob for path, blob in zip(small, blobs, strict=True) if blob is not None}


def oversized(path: str) -> Problem:
    return Problem(path, None, too_large().cause, too_large().fix)


def read_sources(
    git: Git, items: Mapping[str, Item], sources: list[Source]
) -> list[tuple[Entry | None, list[Problem]]]:
    modules = {s.path: s.path.rpartition("/")[0] + "/skill.py" for s in sources if s.kind == "skill"}
    modules = {path: module for path, module in modules.items() if module in items}
    content = fetch(git, items, [*(source.path for source in sources), *modules.values()])
    return [_read(source, modules.get(source.path), content) for source in sources]


def _read(
    source: Source, module: str | None, content: dict[str, bytes]
) -> tuple[Entry | None, list[Problem]]:
    name = name_of(source.kind, source.path)
    if name.startswith("-") or ".." in name:
        return None, [Problem(source.path, None, "A name cannot start with `-` or hold `..`.", "Rename it.")]
    if large := [path for path in (source.path, module) if path and path not in content]:
        return None, [oversized(path) for path in large]
    entry, problems = read_entry(source.kind, source.path, content[source.path], source.oid)
    try:
        functions = signatures(content[module]) if module else ()
    except Unreadable as error:
        return None, [*problems, Problem(module or source.path, error.line, error.cause, error.fix)]
    return replace(entry, functions=functions, code=True) if entry and source.code else entry, problems


def _shown(path: str) -> str:
    return path.encode(errors="surrogateescape").decode(errors="backslashreplace")
