"""Everything that is wrong with a harness's files. None of its code is run."""

from dataclasses import replace

from harness.base.settings import Config
from harness.base.text import estimate_tokens
from harness.entries.compile import compile_tree
from harness.entries.documents import Unreadable
from harness.entries.entry import FOLDERS, Compiled, Problem
from harness.entries.lock import LOCK, parse_lock
from harness.entries.prompt import standing_tokens
from harness.entries.repository import CONFIG, Repository


def check_tree(repository: Repository, tree: str) -> tuple[Compiled, list[Problem]]:
    compiled = compile_tree(repository, tree, strict=False)
    problems, budgets = list(compiled.problems), compiled.config.prompt
    if (tokens := standing_tokens(compiled)) > budgets.budget:
        cause = f"Standing entries take {tokens:,} tokens, over the prompt's budget of {budgets.budget:,}."
        problems.append(Problem(CONFIG, None, cause, _budget_advice(compiled)))
    try:
        parse_lock(repository.git.blobs([f"{tree}:{LOCK}"])[0] or b"")
    except Unreadable as error:
        problems.append(Problem(LOCK, error.line, error.cause, error.fix))
    for entry in compiled.entries:
        if entry.kind == "memory" and not entry.pinned and 0 < budgets.recall < estimate_tokens(entry.body):
            cause = f"It is over `prompt.recall` ({budgets.recall:,} tokens), so a run is only pointed to it."
            problems.append(Problem(entry.path, None, cause, "Split it, or pin it.", "warning"))
    return compiled, problems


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
