"""`llm`: plain model calls."""

import asyncio
from collections.abc import Iterable
from typing import Any

from ..channel import HostError, call

_IN_FLIGHT = 64  # Prompts wait here, in the kernel, so that the host holds few at a time.


class Llm:
    """Ask a model that has no tools and sees only the prompt.

        verdict = await llm(f"Is this a complaint?\\n{text}", schema={"type": "boolean"})
        notes = await llm.map(f"Note each date in:\\n{chunk}" for chunk in chunks)

    It returns text, or with `schema` a value that fits it. It also takes `model`, `system` and `max_tokens`.
    """

    async def __call__(self, prompt: str, schema: dict[str, Any] | None = None, **options: Any) -> Any:
        return await call("llm", prompt=prompt, schema=schema, **options)

    async def map(
        self, prompts: Iterable[str], schema: dict[str, Any] | None = None, **options: Any
    ) -> list[Any]:
        """Ask many at once. The answers are in order, with the exception in a failed one's place."""
        if isinstance(prompts, str):
            raise TypeError("llm.map takes a list of prompts. For one prompt, use llm(prompt).")
        answers: dict[int, Any] = {}
        numbered = enumerate(prompts)

        async def work() -> None:
            for number, prompt in numbered:
                try:
                    answers[number] = await self(prompt, schema, **options)
                except (HostError, ValueError) as error:
                    answers[number] = error

        workers = [asyncio.ensure_future(work()) for _ in range(_IN_FLIGHT)]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
        return [answers[number] for number in range(len(answers))]

    def __repr__(self) -> str:
        return "<llm: see help(llm)>"


NAMES: dict[str, object] = {"llm": Llm()}
