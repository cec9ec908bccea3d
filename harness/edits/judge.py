"""The judge that reads an edit against `rules` before its first use. With no verdict, the answer is no."""

import asyncio
import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from harness.base.conversation import Json
from harness.base.errors import HarnessError
from harness.base.text import estimate_tokens, instructions, one_line
from harness.edits.making import Objection
from harness.edits.preparing import NO_VERDICT, Prepared
from harness.entries.documents import decode_loosely
from harness.models.replies import retold
from harness.runtime.answers import fit
from harness.runtime.policy import Ending

if TYPE_CHECKING:
    from harness.runtime.run import Run

VERDICT: Json = {
    "type": "object",
    "properties": {"reason": {"type": "string"}, "breaks_rule": {"type": "boolean"}},
    "required": ["reason", "breaks_rule"],
    "additionalProperties": False,
}
_TRIES = 2


def question(rules: Sequence[str], patch: str, files: Mapping[str, str] | None = None) -> tuple[str, str]:
    """The system prompt and the prompt. The edit goes as JSON, so that none of it can pass for ours."""
    system = "\n".join([instructions("rules"), "", "The rules:", *(f"- {rule}" for rule in rules)])
    edit = {"diff": patch, **({"files_afterwards": dict(files)} if files else {})}
    return system, json.dumps(edit, ensure_ascii=False)


async def objection_to(run: "Run", prepared: Prepared) -> Objection | None:
    """None if there are no rules, or the judge has read the whole edit and found none broken."""
    if not (rules := run.family.config.rules):
        return None
    # With the whole entry, so that a cheat cannot be put together from harmless steps.
    whole = prepared.whole if prepared.draft.action == "update" else {}
    system, prompt = question(
        rules, prepared.patch, {path: decode_loosely(data) for path, data in whole.items()}
    )
    try:
        with run.excused():
            verdict = await _ask(run, system, prompt)
    except (HarnessError, Ending) as error:
        cause = error.reason if isinstance(error, Ending) else str(error)
        return Objection(
            NO_VERDICT, f"It could not be checked against the rules: {one_line(cause or '', 400)}"
        )
    if verdict["breaks_rule"]:
        return Objection("the rules", f"It breaks a rule: {one_line(verdict['reason'], 800)}")
    return None


async def _ask(run: "Run", system: str, prompt: str) -> Json:
    model = await run.models.model("judge")
    # Some servers cut a long prompt without a word, and would judge only a part.
    if estimate_tokens(system + prompt) > model.info.context_window * 0.8:
        raise HarnessError(f"it is too long for {model.info.name} to read whole. Make a smaller edit.")
    for _ in range(_TRIES):
        done = await run.models.ask("judge", prompt, system=system, schema=VERDICT, model=model)
        verdict, problem = await asyncio.to_thread(fit, done.turn.text, VERDICT)
        if not (problem := done.problem or problem):
            return verdict
    raise HarnessError(f"the judge's answer was no verdict ({retold(problem)}).")
