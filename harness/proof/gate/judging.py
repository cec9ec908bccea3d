"""A judge's reading of each changed entry against the base's rules. With no verdict, the answer is no."""

import asyncio
from collections.abc import Iterator

from harness.base.conversation import Said, Usage
from harness.base.text import byte_length, estimate_tokens, one_line
from harness.edits.judge import VERDICT, question
from harness.edits.patches import patch_of
from harness.entries.documents import decode_loosely
from harness.git.commits import listed
from harness.models.interface import Model, Request
from harness.models.replies import retold
from harness.proof.gate.change import Change, root_of
from harness.proof.gate.report import Finding
from harness.runtime.answers import fit
from harness.runtime.ledger import Claim

_TRIES = 2
_OUTPUT_TOKENS = 2000
_FRAMING = 600  # tokens: the schema, and what a provider adds


class RulesJudge:
    """What it has found and spent is kept when the model fails part of the way."""

    def __init__(self, model: Model, allowance: float | None) -> None:
        self._model, self._allowance = model, allowance
        self.usage = Usage()
        self.findings: list[Finding] = []

    async def read(self, change: Change) -> None:
        for path, system, prompt in await asyncio.to_thread(lambda: list(_questions(change))):
            self.findings.append(await self.ask(path, system, prompt))

    async def ask(self, path: str, system: str, prompt: str) -> Finding:
        info = self._model.info
        limit = min(_OUTPUT_TOKENS, info.max_output_tokens)
        most = Claim(byte_length(system + prompt) + _FRAMING, info, 0).cost(limit)
        problem: str | None = None
        for _ in range(_TRIES):
            if estimate_tokens(system + prompt) > info.context_window * 0.8:
                problem = f"it is too long for {info.name} to read whole"
            elif self._allowance is not None and (self.usage.cost_usd or 0) + (most or 0) > self._allowance:
                problem = "the judge's call could pass `gate.cost`"
            else:
                done = await self._model.complete(Request((system,), [Said(prompt)], False, VERDICT, limit))
                self.usage += done.usage
                verdict, problem = await asyncio.to_thread(fit, done.turn.text, VERDICT)
                if not (problem := done.problem or problem) and verdict["breaks_rule"]:
                    return Finding("rule", path, f"It breaks a rule: {one_line(verdict['reason'], 800)}")
                if not problem:
                    return Finding("rule", path, f"{info.name} found no rule broken.", "note")
        return Finding("judge", path, f"It could not be checked against the rules: {retold(problem)}.")


def _questions(change: Change) -> Iterator[tuple[str, str, str]]:
    """From the files themselves, whatever any evidence says of them."""
    git, prefix = change.repository.git, change.repository.prefix
    patches: dict[str, str] = {}
    for path, each in change.files.items():
        if change.kind_at(path):
            old, new = change.content(each.before), change.content(each.after)
            root, mode = root_of(change.inside(path)), (each.after or each.before or ("",))[0]
            patches[root] = patches.get(root, "") + patch_of(change.inside(path), mode, old, new)
    for root, patch in patches.items():
        existed = change.base.fork and git.resolve(f"{change.base.fork}:{prefix}{root}")
        files = listed(git, change.head, [prefix + root]) if existed else {}
        texts = (decode_loosely(data or b"") for data in git.blobs(oid for _, oid in files.values()))
        whole = dict(zip(map(change.inside, files), texts, strict=True))
        yield prefix + root, *question(change.policy.rules, patch, whole)
