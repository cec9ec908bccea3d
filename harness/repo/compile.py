"""Compiling a harness tree. It is a pure function of the tree, and runs none of the harness's code."""

import functools
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from harness.errors import UsageError
from harness.repo.entry import Compiled, Entry, Problem
from harness.repo.names import python_name
from harness.repo.repository import CONFIG, MCP_FILE, Repository
from harness.repo.storage import cache_folder, newest_first, trim, write_whole
from harness.settings import KINDS, Config

_COMPILER = "compile config documents entry frontmatter header names signatures sources values ../settings"


@dataclass(frozen=True)
class _Stored:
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
    from harness.repo.config import read_config
    from harness.repo.sources import fetch, find_sources, list_items, oversized, read_sources

    git = repository.git
    items = list_items(git, tree)
    config_ids = repr([items.get(CONFIG), items.get(MCP_FILE)])
    if earlier and earlier.config_ids == config_ids:
        config, config_problems = earlier.compiled.config, list(earlier.config_problems)
    else:
        paths = [path for path in (CONFIG, MCP_FILE) if path in items and items[path].mode.startswith("100")]
        content = fetch(git, items, paths)
        config, config_problems = read_config(content.get(CONFIG, b""), content.get(MCP_FILE))
        config_problems += [oversized(path) for path in paths if path not in content]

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
    entries, clashes = _without_clashes(sorted(entries, key=lambda e: (KINDS.index(e.kind), e.name, e.path)))
    problems += [*config_problems, *clashes, *_dangling(entries, config)]
    problems.sort(key=lambda problem: (problem.path, problem.line or 0))
    compiled = Compiled(tree, config, tuple(entries), tuple(problems))
    return _Stored(compiled, config_ids, tuple(config_problems), unclean)


def _without_clashes(entries: Iterable[Entry]) -> tuple[list[Entry], list[Problem]]:
    kept, problems = [], []
    names: dict[tuple[str, str], Entry] = {}
    attributes: dict[tuple[str, str], Entry] = {}
    for entry in entries:
        other = names.setdefault((entry.kind, entry.name.casefold()), entry)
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
