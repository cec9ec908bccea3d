"""Keeping the conversation inside the model's window. The log and the kernel lose nothing."""

import json
from collections.abc import Sequence

from harness.base.conversation import Answered, Said, Turn
from harness.base.text import clip, estimate_tokens, instructions
from harness.models.interface import ContextOverflow, Model
from harness.models.replies import retold
from harness.runtime.model_calls import ModelCalls, size_of
from harness.runtime.policy import Ending, Policy, host_call
from harness.runtime.run import Run
from harness.trajectory.event import Event
from harness.trajectory.events import Compacted, Delivered, Message, Reply

_SMALLEST_CHUNK = 250  # tokens
_FULL, _TAIL, _VERBATIM = 0.8, 0.15, 0.25  # shares of the window
_OVERFLOWS = 3
_LARGE = 10_000_000  # bytes


async def summarise(models: ModelCalls, turns: Sequence[Turn], focus: str, window: int) -> str:
    """A summary that suits a conversation with this window. Each chunk updates the one before."""
    model = await models.model("compact")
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
            written = await _summary(models, model, prompt, length * 2)
        except ContextOverflow as error:
            if (chunk := min(chunk, used) // 2) < _SMALLEST_CHUNK:
                raise Ending("failed", f"Even a short request for a summary does not fit: {error}") from error
            continue
        summary = clip(written, length * 4)
        del remaining[: len(lines)]
    return summary


async def _summary(models: ModelCalls, model: Model, prompt: str, room: int) -> str:
    """Thinking may use up the room. A cut summary is still of use, but with none the work would be lost."""
    for limit in (room, None):
        done = await models.ask(
            "compact", prompt, system=instructions("compact"), model=model, max_output_tokens=limit
        )
        if text := done.turn.text.strip():
            return text
    raise Ending(
        "failed",
        f"{model.info.name} wrote no summary ({retold(done.problem)}), so nothing was compacted. "
        "Resume the run, or name another model as `roles.compact` in harness.yaml.",
    )


def _as_data(turn: Turn, limit: int) -> str:
    """As JSON, so that nothing in the history can pass for an instruction to the summariser."""
    if isinstance(turn, Answered):
        code = "\n".join(call.code for call in turn.calls)
        record = {"agent": clip(turn.text, limit // 2), "code": clip(code, limit // 2)}
    else:
        record = {"message" if isinstance(turn, Said) else "output": clip(turn.text, limit)}
    return json.dumps({key: text for key, text in record.items() if text}, ensure_ascii=False)


class Compaction(Policy):
    observes = (Message, Delivered, Reply)

    def __init__(self, run: Run) -> None:
        self.run = run
        self._queued: dict[int, str] = {}
        self._said: list[str] = []  # by the person or, to a child, by its parent
        self._focus: str | None = None
        self._refused_at: int | None = None  # the size of a request that the provider found too long
        self._overflows = 0

    def observe(self, event: Event) -> None:
        if isinstance(event, Reply):
            self._overflows = 0
        elif isinstance(event, Delivered):
            self._said += [self._queued.pop(seq) for seq in event.messages if seq in self._queued]
        elif isinstance(event, Message) and (
            event.source == "user" or (event.source == "agent" and event.sender == self.run.start.parent)
        ):
            self._queued[event.seq] = event.text

    @host_call("compact")
    async def request(self, focus: str = "") -> str:
        self._focus = focus
        return "The conversation will be compacted at the end of this turn."

    async def before_turn(self) -> None:
        if self._focus is not None:
            focus, self._focus = self._focus, None
            await self.compact(focus, keep_tail=False)
            return
        info = (await self.run.models.model()).info
        window = await self._window()
        room = min(window * _FULL, max(window - info.max_output_tokens, window / 2))
        coming = sum(estimate_tokens(message.text) for message in self.run.state.inbox)
        if self.run.models.window_used() + coming > room and self._has_replies():
            await self.compact()

    async def recovers(self, error: ContextOverflow) -> bool:
        self._overflows += 1
        if self._overflows > _OVERFLOWS or not self._has_replies():
            raise await self._no_gain(str(error))
        self._refused_at = self.run.models.window_used()
        await self.compact(keep_tail=self._overflows == 1, must_gain=False)
        return True

    async def compact(self, focus: str = "", keep_tail: bool = True, must_gain: bool = True) -> None:
        run, window = self.run, await self._window()
        turns = list(run.state.turns)
        kept = _tail(turns, int(window * _TAIL) if keep_tail else 0)
        if not (old := turns[: len(turns) - kept]):
            return
        summary = await summarise(run.models, old, focus, window)
        parts = [
            "[runner] The conversation so far was compacted. `history.search(pattern)` reaches all of it.",
            self._verbatim(int(window * _VERBATIM)),
            f"Summary of the work so far:\n{summary}",
            await self._variables(),
            *[await policy.recap() for policy in run.policies],
        ]
        text = "\n\n".join(filter(None, parts))
        if must_gain and keep_tail and size_of([Said(text)]) >= size_of(old):
            if run.models.window_used() < window:
                return  # There is still room, and the next turns may make it worth while.
            raise await self._no_gain("its summary is no shorter")
        run.record(Compacted(text=text, kept=kept, summary=summary))

    def _has_replies(self) -> bool:
        return any(isinstance(turn, Answered) for turn in self.run.state.turns)

    async def _window(self) -> int:
        stated = (await self.run.models.model()).info.context_window
        return min(stated, max(self._refused_at or stated, 4000))

    async def _no_gain(self, cause: str) -> Ending:
        info = (await self.run.models.model()).info
        return Ending(
            "failed",
            f"The conversation does not fit {info.name}, and compaction gains nothing: {cause.rstrip('.')}. "
            "Pass long input with --context, or resume with a model that has a larger `context_window`.",
        )

    def _verbatim(self, budget: int) -> str:
        """The first message always; then the latest, as many as there is room for."""
        later: list[str] = []
        budget -= sum(map(estimate_tokens, self._said[:1]))
        for text in reversed(self._said[1:]):
            if (cost := estimate_tokens(text) + 5) <= budget:
                budget -= cost
                later.insert(0, text)
        quoted = [f"<message>\n{text}\n</message>" for text in (*self._said[:1], *later)]
        if (left_out := len(self._said) - len(quoted)) > 0:
            quoted.append(f"({left_out} more are in `history`.)")
        return "\n".join(["What you were asked, word for word:", *quoted])

    async def _variables(self) -> str:
        run = self.run
        lines = [f"`context` is {run.start.context.shape}."] if run.start.context else []
        if run.kernel.live or run.kernel.parked:
            variables = sorted(await (await run.kernel.ready()).variables(), key=lambda each: -each.size)
            if variables:
                names = ", ".join(f"{each.name} ({each.type})" for each in variables[:60])
                lines.append(f"Variables in the kernel: {names}{', …' if len(variables) > 60 else ''}.")
            if large := [
                f"{each.name} ({each.size / 1e6:,.0f} MB)" for each in variables if each.size > _LARGE
            ]:
                lines.append(f"These are large; `del` those you no longer need: {', '.join(large[:10])}.")
        return "\n".join(lines)


def _tail(turns: list[Turn], budget: int) -> int:
    """How many last turns stay as they are. They begin with a reply, so no result loses its call."""
    kept = size = 0
    for number, turn in enumerate(reversed(turns[1:]), 1):
        if (size := size + size_of([turn])) > budget:
            break
        if isinstance(turn, Answered):
            kept = number
    return kept
