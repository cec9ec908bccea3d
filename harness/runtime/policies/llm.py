"""`llm(prompt)`: a plain model call from a cell."""

import asyncio
import json
from typing import TYPE_CHECKING

from harness.conversation import Json
from harness.kernel.interface import Refusal
from harness.models.replies import retold
from harness.runtime.answers import check_schema, fit
from harness.runtime.policy import Policy, host_call

if TYPE_CHECKING:
    from harness.runtime.tree import Tree

_TRIES = 3


def _turnstile(tree: "Tree") -> asyncio.Semaphore:
    return asyncio.Semaphore(tree.config.limits.concurrent)


class PlainCalls(Policy):
    @host_call("llm")
    async def llm(
        self,
        prompt: str,
        schema: Json = None,
        model: str | None = None,
        system: str = "",
        max_tokens: int | None = None,
    ) -> Json:
        if not prompt.strip():
            raise Refusal("The prompt is empty.", "ValueError")
        prompt, system, schema = self.run.tree.redactor.mask_json([prompt, system, schema])
        if schema is not None:
            await asyncio.to_thread(check_schema, schema)
            prompt += f"\n\nAnswer only with JSON that fits this schema: {json.dumps(schema)}"
        voice, correction = self.run.voice, ""
        chosen = await voice.model("llm", model)
        with self.run.excused():
            async with self.run.tree.shared(_turnstile):
                for _ in range(_TRIES):
                    done = await voice.ask(
                        "llm",
                        prompt + correction,
                        system=system,
                        schema=schema,
                        model=chosen,
                        max_output_tokens=max_tokens,
                    )
                    value, problem = done.turn.text, done.problem
                    if schema is None and value and max_tokens:
                        return value  # Cut short or not: the caller set that limit.
                    if schema is not None and not problem:
                        value, problem = await asyncio.to_thread(fit, value, schema)
                    if not problem:
                        return value
                    correction = f"\n\nYour previous answer could not be used: {problem}"
        raise Refusal(f"The model gave no usable answer in {_TRIES} tries: {retold(problem)}.")
