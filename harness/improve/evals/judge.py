"""A model's reading of an answer against a criterion."""

import json

from harness.conversation import Said, Usage
from harness.errors import HarnessError
from harness.models.interface import Model, Request
from harness.runtime.answers import fit
from harness.runtime.ledger import Claim
from harness.text import byte_length, clip, instructions

_SCHEMA = {
    "type": "object",
    "properties": {"reason": {"type": "string"}, "passed": {"type": "boolean"}},
    "required": ["reason", "passed"],
    "additionalProperties": False,
}
_TRIES = 2
_OUTPUT_TOKENS = 2000
_FRAMING = 600  # tokens: the schema, and what a provider adds


class Unaffordable(HarnessError):
    """The judge's call could pass what is left of the cost cap."""


class Judge:
    def __init__(self, model: Model, allowance: float | None) -> None:
        self.model, self._allowance = model, allowance
        self.usage = Usage()

    async def read(self, task: str, criterion: str, answer: str) -> tuple[bool, str]:
        info, system = self.model.info, instructions("judge")
        room = info.context_window  # in characters, so each part takes about a quarter of the window
        given = {"task": clip(task, room), "criterion": criterion, "answer": clip(answer, room)}
        prompt, limit = json.dumps(given, ensure_ascii=False), min(_OUTPUT_TOKENS, info.max_output_tokens)
        most = Claim(byte_length(system + prompt) + _FRAMING, info, 0).cost(limit)
        for _ in range(_TRIES):
            if self._allowance is not None and most and (self.usage.cost_usd or 0) + most > self._allowance:
                raise Unaffordable("The judge's call could pass the cost cap.")
            done = await self.model.complete(Request((system,), [Said(prompt)], False, _SCHEMA, limit))
            self.usage += done.usage
            verdict, problem = fit(done.turn.text, {**_SCHEMA, "additionalProperties": True})
            if problem is None:
                return verdict["passed"], verdict["reason"]
        raise HarnessError(
            f"The judge, {info.name}, gave no verdict ({problem}). Set another in `roles.judge`."
        )
