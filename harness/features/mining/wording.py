"""A model words a change as a task. It reads the message and the tests, and never sees the fix."""

import asyncio
import json

from harness.base.conversation import Said, Usage
from harness.base.redaction import Redactor
from harness.base.text import clip, instructions
from harness.features.mining.candidates import Candidate, is_code
from harness.git.command import Git
from harness.git.history import patch_text
from harness.models.interface import Model, Request

_OUTPUT_TOKENS = 2000
_ROOM = 24_000  # characters for the tests; the message gets a quarter as many
_TELLING = 16  # characters, from which a line of the fix is no common phrase


class Writer:
    """`usage` holds all that it has spent."""

    def __init__(self, model: Model, git: Git, redactor: Redactor) -> None:
        self.name, self.usage = model.info.name, Usage()
        self._model, self._git, self._redactor = model, git, redactor

    async def task(self, candidate: Candidate) -> str | None:
        """None if two replies were empty, cut short, or quoted the fix, as they can from the message."""
        tests, fix = await asyncio.to_thread(self._patches, candidate)
        info = self._model.info
        room, limit = min(_ROOM, info.context_window), min(_OUTPUT_TOKENS, info.max_output_tokens)
        material = {"message": clip(candidate.message, room // 4), "tests": clip(tests, room)}
        prompt = json.dumps(self._redactor.json(material), ensure_ascii=False)
        for _ in range(2):
            done = await self._model.complete(
                Request((instructions("mine"),), [Said(prompt)], False, None, limit)
            )
            self.usage += done.usage
            text = done.turn.text.strip()
            if text and not done.problem and not any(line in text for line in _telling(fix, tests)):
                return text
        return None

    def _patches(self, candidate: Candidate) -> tuple[str, str]:
        sides = self._git, candidate.parent, candidate.commit
        return patch_text(*sides, candidate.tests), patch_text(*sides, filter(is_code, candidate.fix))


def _telling(fix: str, tests: str) -> list[str]:
    """The lines that the fix adds, but for what the tests show too, such as a name or a message."""
    added = (line[1:].strip() for line in fix.splitlines() if line[:1] == "+" and line[:3] != "+++")
    return [line for line in added if len(line) >= _TELLING and line not in tests and set(line) & set("=([")]
