"""Everything that is wrong with a harness's files. None of its code is run."""

from contextlib import suppress
from dataclasses import replace

import msgspec

from harness.base.conversation import Json
from harness.base.settings import Config
from harness.base.text import estimate_tokens
from harness.entries.compile import compile_tree
from harness.entries.config import Values
from harness.entries.documents import Document, Unreadable, load_yaml, read_text
from harness.entries.entry import Compiled, Entry, Problem
from harness.entries.frontmatter import KEYS, read_parts
from harness.entries.lock import LOCK, parse_lock
from harness.entries.names import FOLDERS
from harness.entries.prompt import standing_tokens
from harness.entries.repository import CONFIG, Repository
from harness.entries.validation import misfits


class OverBudget(Problem):
    """The standing entries take more than `prompt.budget`."""


def check_tree(repository: Repository, tree: str) -> tuple[Compiled, list[Problem]]:
    compiled = compile_tree(repository, tree, strict=False)
    problems, budgets = list(compiled.problems), compiled.config.prompt
    if (tokens := standing_tokens(compiled)) > budgets.budget:
        cause = f"Standing entries take {tokens:,} tokens, over the prompt's budget of {budgets.budget:,}."
        problems.append(OverBudget(CONFIG, None, cause, _budget_advice(compiled)))
    try:
        parse_lock(repository.git.blobs([f"{tree}:{LOCK}"])[0] or b"")
    except Unreadable as error:
        problems.append(Problem(LOCK, error.line, error.cause, error.fix))
    for entry in compiled.entries:
        if entry.kind == "memory" and not entry.pinned and 0 < budgets.recall < estimate_tokens(entry.body):
            cause = f"It is over `prompt.recall` ({budgets.recall:,} tokens), so a run is only pointed to it."
            problems.append(Problem(entry.path, None, cause, "Split it, or pin it.", "warning"))
    return compiled, problems


def schema_problems(
    repository: Repository, compiled: Compiled, earlier: Compiled | None = None
) -> list[Problem]:
    """Where files do not fit the published schemas. Entries that `earlier` has unchanged are passed over."""

    def text(path: str) -> str:
        return read_text(repository.git.blobs([f"{compiled.tree}:{path}"])[0] or b"")

    problems: list[Problem] = []
    if not any(problem.path == CONFIG and problem.severity == "error" for problem in compiled.problems):
        document = load_yaml(text(CONFIG))
        Values(CONFIG, document).record(Config, document.value or {}, ())  # which puts keys in lower case
        problems += misfits("harness", CONFIG, document)
    with suppress(Unreadable):  # `check_tree` reports that.
        if lock := text(LOCK):
            parse_lock(lock.encode())
            problems += misfits("lock", LOCK, load_yaml(lock))
    unchanged = {(entry.path, entry.oid) for entry in earlier.entries} if earlier else set()
    for entry in (entry for entry in compiled.entries if not entry.in_place):
        header = _as_read(entry)
        if (entry.path, entry.oid) not in unchanged and misfits(entry.kind, entry.path, Document(header)):
            document = read_parts(entry.path, text(entry.path))[0]  # Read again only now, for its lines.
            problems += misfits(entry.kind, entry.path, replace(document, value=header))
    return problems


def _as_read(entry: Entry) -> dict[str, Json]:
    """Front matter may be written loosely, so the keys that we read are validated as they were understood."""
    read = {key: msgspec.to_builtins(getattr(entry, key)) for key in ("description", *KEYS[entry.kind])}
    lists = {key: list(value) for key, value in read.items() if isinstance(value, tuple)}
    return {key: (read | lists).get(key, value) for key, value in entry.front_matter.items()}


def _budget_advice(compiled: Compiled) -> str:
    def cost(kind: str) -> int:
        entries = tuple(entry for entry in compiled.entries if entry.kind == kind)
        return standing_tokens(replace(compiled, config=Config(), entries=entries))

    costs = sorted(((cost(kind), folder) for kind, folder in FOLDERS.items()), reverse=True)
    shares = ", ".join(f"{folder}/ {tokens:,}" for tokens, folder in costs if tokens) or "none but the rules"
    return (
        f"By folder: {shares}. Runs still work, but list only the skills and agents that fit. "
        "Delete, shorten or unpin some, or raise `prompt.budget`."
    )
