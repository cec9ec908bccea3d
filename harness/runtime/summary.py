"""Summarising turns that may not fit in one request."""

import json
from collections.abc import Sequence

from harness.conversation import Answered, Said, Turn
from harness.models.interface import ContextOverflow
from harness.runtime.policy import Ending
from harness.runtime.voice import Voice
from harness.text import clip, estimate_tokens, instructions

_SMALLEST_CHUNK = 250  # tokens


async def summarise(voice: Voice, turns: Sequence[Turn], focus: str, window: int) -> str:
    """A summary that suits a conversation with this window. Each chunk updates the one before."""
    model = await voice.model("compact")
    length = min(window, model.info.context_window) // 10
    chunk = model.info.context_window * 6 // 10
    remaining, summary = list(turns), ""
    while remaining:
        lines: list[str] = []
        used = 0
        for turn in remaining:
            line = _as_data(turn, chunk * 2)
            if (used := used + estimate_tokens(line)) > chunk and lines:
                break
            lines.append(line)
        parts = [
            summary and f"Summary of the earlier part:\n{summary}",
            "The transcript, one JSON object to a line:\n" + "\n".join(lines),
            focus and f"Give most room to: {focus}",
            f"Write the updated summary, in at most {length // 2} words.",
        ]
        prompt = "\n\n".join(filter(None, parts))
        try:
            done = await voice.ask(
                "compact", prompt, system=instructions("compact"), model=model, max_output_tokens=length * 2
            )
        except ContextOverflow as error:
            if (chunk := min(chunk, used) // 2) < _SMALLEST_CHUNK:
                raise Ending("failed", f"Even a short request for a summary does not fit: {error}") from error
            continue
        summary = clip(done.turn.text.strip() or summary, length * 4)
        del remaining[: len(lines)]
    return summary or "(The model wrote none.)"


def _as_data(turn: Turn, limit: int) -> str:
    """As JSON, so that nothing in the history can pass for an instruction to the summariser."""
    if isinstance(turn, Answered):
        code = "\n".join(call.code for call in turn.calls)
        record = {"agent": clip(turn.text, limit // 2), "code": clip(code, limit // 2)}
    else:
        record = {"message" if isinstance(turn, Said) else "output": clip(turn.text, limit)}
    return json.dumps({key: text for key, text in record.items() if text}, ensure_ascii=False)
