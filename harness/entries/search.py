"""Finding the entries that are relevant to some text: by shared words with SQLite's FTS5, and by meaning.

Each tree has an index of its own that never changes once it has its name, so readers need no lock.
"""

import shutil
import sqlite3
from collections.abc import Collection
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from harness.base.errors import HarnessError
from harness.base.files import draft_beside, newest_first, trim
from harness.entries import meaning
from harness.entries.entry import Compiled, Entry
from harness.entries.repository import Repository, cache_folder
from harness.entries.words import telling, words

_VERSION = 1
_MAX_TERMS = 64
_MAX_TEXT = 20_000
_STEM = 5  # letters that related words share where the stemmer parts them: finance, financial
_SCHEMA = """
CREATE TABLE IF NOT EXISTS sources (id INTEGER PRIMARY KEY, path TEXT, oid TEXT);
CREATE VIRTUAL TABLE IF NOT EXISTS texts
    USING fts5(name, description, body, stems, tokenize = 'porter unicode61 remove_diacritics 2');
"""
_QUERY = """
SELECT path, -bm25(texts, 2.0, 2.0, 1.0, 1.0) FROM texts JOIN sources ON id = texts.rowid WHERE texts MATCH ?
"""


def rank(repository: Repository, compiled: Compiled, query: str) -> dict[str, float]:
    """A score above zero, by path, for each entry that shares a word with the query."""
    found = words(query if len(query) < _MAX_TEXT else f"{query[:5000]} {query[-5000:]}")
    terms = list(dict.fromkeys(telling(found) or found))
    if len(terms) > _MAX_TERMS:  # a long message tends to say what it wants first or last
        terms = terms[: _MAX_TERMS // 2] + terms[-_MAX_TERMS // 2 :]
    if not terms or not compiled.entries:
        return {}
    match = " OR ".join(f'"{term}"' for term in dict.fromkeys(terms + _stems(terms)))
    path = cache_folder(repository, "search") / f"{_VERSION}-{compiled.key}.db"
    earlier = [] if path.exists() else newest_first(path.parent, f"{_VERSION}-*.db")
    with suppress(sqlite3.Error, FileNotFoundError):  # damaged or trimmed: built afresh below
        if not path.exists():
            _build(path, compiled, earlier[0] if earlier else None)
        return _ask(path, match)
    try:
        _build(path, compiled, None)
        return _ask(path, match)
    except sqlite3.Error as error:
        raise HarnessError(f"The search index {path} cannot be built: {error}. Check the disk.") from error


def _ask(path: Path, match: str) -> dict[str, float]:
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro&immutable=1", uri=True)) as database:
        return dict(database.execute(_QUERY, (match,)))


def _build(path: Path, compiled: Compiled, earlier: Path | None) -> None:
    with draft_beside(path) as draft:
        if earlier:
            shutil.copyfile(earlier, draft)
        with closing(sqlite3.connect(draft)) as database:
            database.executescript(f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; {_SCHEMA}")
            wanted = {(entry.path, entry.oid): entry for entry in compiled.entries}
            for row, source, oid in database.execute("SELECT id, path, oid FROM sources").fetchall():
                if wanted.pop((source, oid), None) is None:
                    database.execute("DELETE FROM sources WHERE id = ?", (row,))
                    database.execute("DELETE FROM texts WHERE rowid = ?", (row,))
            for key, entry in wanted.items():
                added = database.execute("INSERT INTO sources (path, oid) VALUES (?, ?)", key)
                database.execute(
                    "INSERT INTO texts (rowid, name, description, body, stems) VALUES (?, ?, ?, ?, ?)",
                    (added.lastrowid, *_columns(entry)),
                )
            database.commit()
        draft.replace(path)
    trim(path.parent, "*.db")


def _columns(entry: Entry) -> list[str]:
    name = words(entry.name)
    about = words(" ".join((entry.description[:_MAX_TEXT], *entry.tags, *entry.functions)))
    body = words(entry.body[:_MAX_TEXT])
    return [" ".join(column) for column in (name, about, body, _stems(telling(name + about)))]


def _stems(found: list[str]) -> list[str]:
    """Marked with a digit, which keeps them apart from real words and from the stemmer."""
    return [f"{word[:_STEM]}0" for word in found if len(word) >= _STEM and word.isalpha()]


@dataclass(frozen=True)
class Hit:
    entry: Entry
    score: float  # up to 1, and comparable only within one search


def search(
    repository: Repository,
    compiled: Compiled,
    query: str,
    limit: int | None = 10,
    kinds: Collection[str] | None = None,
) -> list[Hit]:
    """Best first: by shared words and, with the `semantic` extra, by meaning."""
    ranked = rank(repository, compiled, query)
    best = max(ranked.values(), default=0) or 1
    scores = {path: score / best for path, score in ranked.items()}
    if meaning.available(compiled.config.prompt.semantic):
        scores = meaning.rank(repository, compiled, query, scores)
    found = [e for e in compiled.entries if e.path in scores and (not kinds or e.kind in kinds)]
    found.sort(key=lambda entry: -scores[entry.path])
    return [Hit(entry, scores[entry.path]) for entry in found[: None if limit is None else max(limit, 0)]]
