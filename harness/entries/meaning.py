"""Ranking by meaning, with a small embedding model (the `semantic` extra)."""

import functools
import hashlib
import logging
import os
import sqlite3
import threading
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.base import home
from harness.base.source import install_command
from harness.base.text import encodable, one_line
from harness.entries.entry import Compiled, Entry
from harness.entries.repository import Repository
from harness.entries.words import telling, words

if TYPE_CHECKING:
    from numpy.typing import NDArray

MODEL = "Xenova/all-MiniLM-L6-v2"  # sentence-transformers/all-MiniLM-L6-v2, exported to ONNX
_FILES = ("onnx/model_quantized.onnx", "tokenizer.json")
_TOKENS, _CHARACTERS = 256, 2000
_NAME = 0.28  # the weight of an entry's name, which says its subject with no other words around it
_WORDS = 0.08  # what the best match by words adds to a cosine
_FEEDBACK, _SHARPNESS = 0.3, 25
_UNRELATED = 0.15  # a cosine below which only shared words make an entry a hit
_logger = logging.getLogger("harness")
_lock = threading.Lock()


def available(wanted: bool | None) -> bool:
    """`wanted` is `prompt.semantic`. Unset, it means whenever the extra is installed."""
    if wanted is False or os.environ.get("HARNESS_SEMANTIC") == "0":
        return False
    if wanted is None and not find_spec("onnxruntime"):
        return False
    with _lock:
        return _encoder() is not None


def rank(
    repository: Repository, compiled: Compiled, query: str, by_words: dict[str, float]
) -> dict[str, float]:
    """Scores by path, from nearness in meaning joined to `by_words`, whose best is 1."""
    import numpy

    entries = compiled.entries
    if not entries or not _is_latin(query):
        return by_words
    with _lock:
        if (key := (repository.folder, compiled.key)) not in _latest:
            _latest.clear()
            names = _vectors([entry.name.replace("-", " ") for entry in entries])
            _latest[key] = _NAME * names + (1 - _NAME) * _vectors([_text(entry) for entry in entries])
        vectors, asked = _latest[key], _embed(query)
    shared = _WORDS * numpy.array([by_words.get(entry.path, 0.0) for entry in entries])
    first = vectors @ asked + shared
    # Rocchio's feedback: the query moves a little towards its best hits, which lifts their kin.
    weights = numpy.exp(_SHARPNESS * (first - first.max()))
    scores = (first + _FEEDBACK * vectors @ (weights @ vectors) / weights.sum()) / (1 + _FEEDBACK + _WORDS)
    related = (first > _UNRELATED) | (shared > 0)
    return {entries[number].path: float(scores[number]) for number in related.nonzero()[0]}


_latest: "dict[tuple[Path, str], NDArray[Any]]" = {}


def _is_latin(text: str) -> bool:
    """The model knows English. To it, all Korean texts look alike."""
    letters = [letter for letter in text[:_CHARACTERS] if letter.isalpha()]
    return 2 * sum(letter < "\u0250" for letter in letters) > len(letters)


def _text(entry: Entry) -> str:
    body = "" if entry.body.strip() == entry.description.strip() else entry.body
    return f"{entry.name.replace('-', ' ')}: {entry.description} {' '.join(entry.tags)} {body}"[:_CHARACTERS]


def _embed(text: str) -> "NDArray[Any]":
    """The text as written, plus its telling words alone: in a request, the manners drown the subject."""
    import numpy

    encoder = _encoder()
    assert encoder
    tokenizer, session = encoder
    text = encodable(text[:_CHARACTERS])
    total = numpy.zeros(session.get_outputs()[0].shape[-1], numpy.float32)
    for view in (text, " ".join(telling(words(text))) or text):
        ids = numpy.array([tokenizer.encode(view).ids], numpy.int64)
        inputs = {"input_ids": ids, "attention_mask": numpy.ones_like(ids), "token_type_ids": ids * 0}
        mean = session.run(None, inputs)[0][0].mean(axis=0)
        total += mean / numpy.linalg.norm(mean)
    total /= numpy.linalg.norm(total)
    return total


def _vectors(texts: list[str]) -> "NDArray[Any]":
    """Each text is embedded once, for all harnesses."""
    import numpy

    path = home.folder("cache", "meaning") / "vectors-1.db"
    try:
        stored = _stored(path, texts)
    except sqlite3.DatabaseError:
        path.unlink(missing_ok=True)
        stored = _stored(path, texts)
    return numpy.frombuffer(b"".join(stored), numpy.float32).reshape(len(texts), -1)


def _stored(path: Path, texts: list[str]) -> list[bytes]:
    keys = [hashlib.sha256(f"{MODEL}\0{encodable(text)}".encode()).digest() for text in texts]
    with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as database:
        database.execute("PRAGMA synchronous = OFF")
        database.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")
        rows = [database.execute("SELECT vector FROM vectors WHERE key = ?", (k,)).fetchone() for k in keys]
        if (missing := rows.count(None)) > 500:
            _logger.warning("Embedding %s texts for search. This happens once.", f"{missing:,}")
        for number, row in enumerate(rows):
            if row is None:
                rows[number] = (_embed(texts[number]).tobytes(),)
                database.execute("INSERT OR IGNORE INTO vectors VALUES (?, ?)", (keys[number], *rows[number]))
    return [row[0] for row in rows]


@functools.cache
def _encoder() -> tuple[Any, Any] | None:
    try:
        import onnxruntime
        from tokenizers import Tokenizer

        weights, vocabulary = _files()
        tokenizer = Tokenizer.from_file(str(vocabulary))
        tokenizer.no_padding()
        tokenizer.enable_truncation(_TOKENS)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Its idle threads spin, and a text is too short to share out.
        return tokenizer, onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
    except ImportError as error:
        advice = f"Install the `semantic` extra with `{install_command('semantic')}`"
        _logger.warning("Searching by words only (%s). %s.", error, advice)
    except Exception as error:  # The hub's and the runtime's errors share no base.
        _logger.warning("Searching by words only: %s did not load (%s).", MODEL, one_line(str(error), 200))
    return None


def _files() -> list[Path]:
    folder = home.models() / MODEL.replace("/", "--")
    if not all((folder / name).exists() for name in _FILES):
        from huggingface_hub import hf_hub_download

        _logger.warning("Downloading %s for search (24 MB), to %s.", MODEL, folder)
        for name in _FILES:
            hf_hub_download(MODEL, name, local_dir=folder)
    return [folder / name for name in _FILES]
