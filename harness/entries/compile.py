"""Compiling a harness tree. It is a pure function of the tree, and runs none of the harness's code."""

import ast
import functools
import os
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from harness.base import syntax
from harness.base.errors import UsageError
from harness.base.files import newest_first, trim, write_whole
from harness.base.run_settings import KINDS, Kind
from harness.base.settings import Config
from harness.base.text import encodable
from harness.entries import exported, foreign
from harness.entries.documents import MAX_BYTES, Unreadable, too_large
from harness.entries.entry import Compiled, Entry, Problem
from harness.entries.frontmatter import read_entry
from harness.entries.names import kind_of, kind_under, name_of, place_of, python_name, root_of
from harness.entries.repository import CONFIG, MANIFESTS, MCP_FILE, Repository, cache_folder
from harness.git.command import Git
from harness.git.objects import Item, sized

_COMPILER = "compile config documents entry foreign frontmatter yaml_text ../base/settings"
_CODE = (".py", ".pyc", ".so", ".sh", ".js", ".mjs", ".ts", ".rb")
_MISPLACED = {
    "120000": ("This is a symbolic link, which is not followed.", "Put the file itself here."),
    "160000": ("This is a submodule, which is not read.", "Bring its entries in with `harness add`."),
}


class _Stored(msgspec.Struct, frozen=True):
    compiled: Compiled
    config_ids: str
    config_problems: tuple[Problem, ...]
    unclean: tuple[str, ...]  # entries with warnings, which are read again rather than carried over


def compile_tree(repository: Repository, tree: str, *, strict: bool = True) -> Compiled:
    """A broken entry is a problem, and the rest load. A broken harness.yaml raises, unless not `strict`."""
    compiled = _cached(repository, tree, cache_folder(repository, "compiled"))
    errors = [p for p in compiled.problems if p.path == CONFIG and p.severity == "error"]
    if strict and errors:
        raise UsageError("\n".join(f"{repository.folder}/{error}" for error in errors))
    return compiled


@functools.cache
def _version() -> str:
    """Taken from the compiler's source, so that no change to it can meet an older result."""
    sources = (Path(__file__).parent / f"{name}.py" for name in _COMPILER.split())
    return f"{zlib.crc32(b''.join(path.read_bytes() for path in sources)):08x}"


@functools.lru_cache(maxsize=16)
def _cached(repository: Repository, tree: str, folder: Path) -> Compiled:
    if not (len(tree) in (40, 64) and tree.isalnum()):
        raise UsageError(f"{tree!r} is not the id of a tree.")
    path = folder / f"{_version()}-{tree}.json"
    if stored := _load(path):
        return stored.compiled
    recent = newest_first(folder, f"{_version()}-*.json")
    stored = _compile(repository, tree, _load(recent[0]) if recent else None)
    with suppress(OSError, UnicodeError):  # without the cache, the next start is only slower
        write_whole(path, msgspec.json.encode(stored))
        trim(folder, "*.json")
    return stored.compiled


def _load(path: Path) -> _Stored | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=_Stored)
    except (OSError, ValueError, msgspec.MsgspecError):
        return None


def _compile(repository: Repository, tree: str, earlier: _Stored | None) -> _Stored:
    from harness.entries.config import read_stated

    git = repository.git
    items = list_items(git, tree)
    config_ids = repr([items.get(CONFIG), items.get(MCP_FILE)])
    if earlier and earlier.config_ids == config_ids:
        config, config_problems = earlier.compiled.config, list(earlier.config_problems)
        stated = earlier.compiled.stated
    else:
        paths = [path for path in (CONFIG, MCP_FILE) if path in items and items[path].mode.startswith("100")]
        content = fetch(git, items, paths)
        config, config_problems, stated = read_stated(content.get(CONFIG, b""), content.get(MCP_FILE))
        config_problems += [oversized(path) for path in paths if path not in content]

    for path, data in fetch(git, items, MANIFESTS).items():
        copies = {f"{path.rpartition('/')[0]}/{name}" for name in exported.listed_in(data)}
        copies |= set(map(root_of, copies))
        items = {
            name: item for name, item in items.items() if name not in copies and root_of(name) not in copies
        }
    sources, problems = find_sources(items)
    known = (
        {(e.path, e.oid): e for e in earlier.compiled.entries if e.path not in earlier.unclean}
        if earlier
        else {}
    )
    entries = [known[s.path, s.oid] for s in sources if (s.path, s.oid) in known]
    for entry, found in read_sources(git, items, [s for s in sources if (s.path, s.oid) not in known]):
        entries += [entry] if entry else []
        problems += found
    unclean = tuple({problem.path for problem in problems})
    own_first = sorted(entries, key=lambda e: (e.in_place, e.name, e.path.startswith(".agents/"), e.path))
    entries, clashes = _without_clashes(own_first)
    entries.sort(key=lambda e: (KINDS.index(e.kind), e.name, e.path))
    problems += [*config_problems, *clashes, *_dangling(entries, config)]
    # A file that another agent tolerates must not fail `check` or the gate.
    problems = [replace(p, severity="warning") if place_of(p.path) else p for p in problems]
    problems.sort(key=lambda problem: (problem.path, problem.line or 0))
    compiled = Compiled(tree, config, tuple(entries), tuple(problems), stated)
    return _Stored(compiled, config_ids, tuple(config_problems), unclean)


def _without_clashes(entries: Iterable[Entry]) -> tuple[list[Entry], list[Problem]]:
    kept, problems = [], []
    names: dict[tuple[str, str], Entry] = {}
    attributes: dict[tuple[str, str], Entry] = {}
    for entry in entries:
        other = names.setdefault((entry.kind, entry.name.casefold()), entry)
        if other is not entry and entry.in_place:
            if entry.oid != other.oid:
                problems.append(
                    Problem(entry.path, None, f"It is not loaded: it gives way to {other.path}.", "")
                )
            continue
        if other is not entry:
            cause = f"The name clashes with {other.path}: it is the same, or differs only in case."
            problems.append(Problem(entry.path, None, cause, "Rename one."))
            continue
        kept.append(entry)
        if entry.kind in ("skill", "agent"):
            other = attributes.setdefault((entry.kind, python_name(entry.name)), entry)
            if other is not entry:
                cause = (
                    f"The name clashes with {other.path}: both are {entry.kind}s.{python_name(entry.name)}."
                )
                problems.append(Problem(entry.path, None, cause, "Rename one."))
    return kept, problems


def _dangling(entries: list[Entry], config: Config) -> list[Problem]:
    present: set[tuple[str, str]] = {(entry.kind, entry.name) for entry in entries}
    present |= {("MCP server", name) for name in config.mcp}
    return [
        Problem(entry.path, None, f"There is no {what} {name!r}.", "Add it, or mend the name.", "warning")
        for entry in entries
        for what, names in (("skill", entry.skills), ("agent", entry.agents), ("MCP server", entry.mcp))
        for name in names or ()
        if (what, name) not in present
    ]


def signatures(source: bytes) -> tuple[str, ...]:
    """Such as `grep(pattern, path='.')` or `async fetch(url)`. Types are left to `help`, to save tokens."""
    try:
        module = syntax.parse(source, compiles=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        cause = f"This is not valid Python: {getattr(error, 'msg', error)}."
        raise Unreadable(getattr(error, "lineno", None), cause, "Mend it, and save it as UTF-8.") from error
    found = {}
    for node in module.body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and not node.name.startswith("_"):
            for part in ast.walk(node.args):
                if isinstance(part, ast.arg):
                    part.annotation = None
            waits = "async " if isinstance(node, ast.AsyncFunctionDef) else ""
            found[node.name] = f"{waits}{node.name}({ast.unparse(node.args)})"
    return tuple(found.values())


@dataclass(frozen=True)
class EntrySource:
    kind: Kind
    path: str
    oid: str  # changes whenever anything that the entry is read from does
    code: bool = False


def list_items(git: Git, tree: str) -> dict[str, Item]:
    # As UTF-8 whatever the locale, which must not change what a tree compiles to.
    found = sized(git, tree, folders=True).items()
    return {os.fsencode(path).decode(errors="surrogateescape"): item for path, item in found}


def find_sources(items: Mapping[str, Item]) -> tuple[list[EntrySource], list[Problem]]:
    sources, problems = [], []
    linked, with_code = set(), set()
    for path, item in items.items():
        parts = path.split("/")
        owner, under = root_of(path), kind_under(path)
        if item.mode == "040000" or (not under and item.mode not in _MISPLACED):
            continue
        if item.mode in _MISPLACED and place_of(path):  # Only the disk can tell if that is a loss.
            linked.add(owner)
        elif item.mode in _MISPLACED:
            problems.append(Problem(_shown(path), None, *_MISPLACED[item.mode]))
            linked.add(owner)
        elif encodable(path) != path or not path.isprintable() or {"..", ".git"} & set(parts):
            problems.append(Problem(_shown(path), None, "This is not a usable file name.", "Rename it."))
            linked.add(owner)
        elif kind := kind_of(path):
            sources.append(EntrySource(kind, path, items[owner].oid if kind == "skill" else item.oid))
        elif under == "skill" and (path.endswith(_CODE) or item.mode == "100755" or "scripts" in parts):
            with_code.add(owner)
    skills = {source.path.rpartition("/")[0] for source in sources if source.kind == "skill"}
    for path in sorted(items):
        folder, _, name = path.rpartition("/")
        in_skills = kind_under(folder) == "skill" and root_of(path) == path and not name.startswith(".")
        if in_skills and path not in skills and path not in linked and name.lower() != "readme.md":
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
    git: Git, items: Mapping[str, Item], sources: list[EntrySource]
) -> list[tuple[Entry | None, list[Problem]]]:
    modules = {s.path: s.path.rpartition("/")[0] + "/skill.py" for s in sources if s.kind == "skill"}
    modules = {path: module for path, module in modules.items() if module in items}
    content = fetch(git, items, [*(source.path for source in sources), *modules.values()])
    return [_read(source, modules.get(source.path), content) for source in sources]


def _read(
    source: EntrySource, module: str | None, content: dict[str, bytes]
) -> tuple[Entry | None, list[Problem]]:
    name = name_of(source.kind, source.path)
    if name.startswith("-") or ".." in name:
        return None, [Problem(source.path, None, "A name cannot start with `-` or hold `..`.", "Rename it.")]
    if large := [path for path in (source.path, module) if path and path not in content]:
        return None, [oversized(path) for path in large]
    entry, problems = read_entry(source.kind, source.path, content[source.path], source.oid)
    if entry and entry.in_place:  # Another tool's keys are not for us to advise on.
        entry, problems = foreign.as_ours(entry), []
    try:
        functions = signatures(content[module]) if module else ()
    except Unreadable as error:
        return None, [*problems, Problem(module or source.path, error.line, error.cause, error.fix)]
    return replace(entry, functions=functions, code=True) if entry and source.code else entry, problems


def _shown(path: str) -> str:
    return path.encode(errors="surrogateescape").decode(errors="backslashreplace")
