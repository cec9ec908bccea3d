"""`recorded/<path.jsonl>`: not a model but a file of replies, of which the request selects one."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import msgspec

from harness.base.conversation import Answered, Call, Usage
from harness.base.errors import UsageError
from harness.base.run_settings import ModelSettings, Price
from harness.base.text import estimate_tokens, one_line, printable
from harness.models.interface import Completion, ModelError, ModelInfo, Request
from harness.models.prices import Listing, describe
from harness.models.replies import new_call_id

PREFIX = "recorded/"
_MOST_BYTES = 50_000_000


class NotRecorded(ModelError):
    """No line fits the request."""


class Line(msgspec.Struct, frozen=True):
    format: int = 1
    text: str | None = None
    code: str | tuple[str, ...] = ()
    when: str | tuple[str, ...] = ()
    unless: str | tuple[str, ...] = ()
    turn: Annotated[int, msgspec.Meta(ge=0)] | None = None  # how many replies came before

    def fits(self, asked: str, turn: int, tool: bool) -> bool:
        return (
            self.turn in (None, turn)
            and (tool or not self.code)
            and all(words in asked for words in _several(self.when))
            and not any(words in asked for words in _several(self.unless))
        )


class RecordedModel(msgspec.Struct, frozen=True):
    info: ModelInfo
    lines: tuple[Line, ...]

    async def complete(self, request: Request) -> Completion:
        parts, turn = list(request.system), 0
        for past in request.turns:
            parts.append(past.text)
            if isinstance(past, Answered):
                parts += [call.code for call in past.calls]
                turn += 1
        asked = "\n".join(parts)
        line = next((line for line in self.lines if line.fits(asked, turn, request.tool)), None)
        if line is None:
            raise NotRecorded(
                f"{self.info.name} is a recording, and none of its lines fits turn {turn}, which ends: "
                f"{printable(one_line(asked[-120:], 120))!r}. Choose a real model with --model."
            )
        text, cells = line.text or "", _several(line.code)
        if request.on_text and text:
            request.on_text(text)
        answer = Answered(text, tuple(Call(new_call_id(), code) for code in cells), self.info.name)
        usage = Usage(estimate_tokens(asked), estimate_tokens(text + "".join(cells)))
        return Completion(answer, usage, 0.0, "tool_calls" if cells else "stop")


def load(settings: ModelSettings) -> RecordedModel:
    path = Path(settings.name.removeprefix(PREFIX)).expanduser().absolute()
    rows = enumerate(_text(path).split("\n"), 1)
    lines = [_line(row, f"{path}:{number}") for number, row in rows if row.strip()]
    replies = tuple(line for line in lines if line)
    if not replies:
        raise UsageError(f'{path} holds no reply. Write one to a line, like {{"text": "Hello"}}.')
    info = describe(
        msgspec.structs.replace(settings, name=f"{PREFIX}{path}"), Listing(price=Price(0, 0)), local=True
    )
    because = "it is a recording: its replies were written beforehand, and no model runs"
    return RecordedModel(replace(info, chosen_because=because), replies)


def _text(path: Path) -> str:
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise UsageError(f"{path} is over the 50 MB that a recording may take. Shorten it.")
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise UsageError(f"Cannot read the recording {path}: {error.strerror}. Check --model.") from error
    except UnicodeError as error:
        raise UsageError(f"{path} is not UTF-8 ({error}). Save it as UTF-8.") from error
    return text.replace("\r", "\n") if "\n" not in text else text


def _line(row: str, where: str) -> Line | None:
    """None for a heading: a line that has only `format`, and perhaps a note."""
    try:
        fields = msgspec.json.decode(row.strip().lstrip("\ufeff"), type=dict[str, object])
        if (found := fields.get("format", 1)) != 1:
            raise UsageError(f"{where}: `format` is {found!r}, and this version reads only the number 1.")
        line = msgspec.convert(fields, Line)
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"{where}: {error}. Each line must be one JSON object.") from error
    if line.text is not None or line.code:
        return line
    if "format" in fields and not fields.keys() & {"when", "unless", "turn"}:
        return None
    raise UsageError(f"{where}: the line has no reply. Give it `text` or `code`.")


def _several(value: str | tuple[str, ...]) -> tuple[str, ...]:
    return ((value,) if value else ()) if isinstance(value, str) else value
