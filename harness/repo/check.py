"""Everything that is wrong with a harness's files. None of its code is run."""

from harness.repo.compile import compile_tree
from harness.repo.entry import Compiled, Problem
from harness.repo.prompt import standing_tokens
from harness.repo.repository import CONFIG, Repository
from harness.text import estimate_tokens


def check_tree(repository: Repository, tree: str) -> tuple[Compiled, list[Problem]]:
    compiled = compile_tree(repository, tree, strict=False)
    problems, budgets = list(compiled.problems), compiled.config.prompt
    if (tokens := standing_tokens(compiled)) > budgets.budget:
        cause = f"Standing entries take {tokens:,} tokens, over the prompt's budget of {budgets.budget:,}."
        problems.append(Problem(CONFIG, None, cause, "Shorten or unpin some, or raise `prompt.budget`."))
    for entry in compiled.entries:
        if entry.kind == "memory" and not entry.pinned and 0 < budgets.recall < estimate_tokens(entry.body):
            cause = f"It is over `prompt.recall` ({budgets.recall:,} tokens), so only a search finds it."
            problems.append(Problem(entry.path, None, cause, "Split it, or pin it.", "warning"))
    return compiled, problems
