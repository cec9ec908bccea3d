"""A foreign log as records whose shape nothing vouches for, and the events that they become."""

import codecs
import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, TypeAlias

from msgspec.structs import replace

from harness.base.conversation import Call, Json, Usage
from harness.base.errors import UsageError
from harness.base.run_settings import ModelSettings
from harness.base.text import as_text, encodable, one_line
from harness.trajectory import events as ev
from harness.trajectory.event import FORMAT, Event, moment

Record: TypeAlias = dict[str, Json]
LARGEST = 256 << 20
_LINE = re.compile(r"[^\r\n]+")  # Not `splitlines`: JSON strings may hold U+2028 as it is.
Source = Literal["user", "agent", "runner"]
UNCOUNTED = Usage(cost_usd=None)
# Agents put context of their own into the user's turn, between these tags.
_INJECTED = re.compile(
    r"<(system-reminder|local-command-[a-z]+|command-message|bash-std(?:out|err)|task-notification"
    r"|teammate-message|user-prompt-submit-hook|ide_[a-z_]+|environment_context|user_instructions"
    r"|user_shell_command|turn_aborted|subagent_notification|agent_message|skill)(?: [^<>]{0,500})?>"
)
_INJECTED_OPENINGS = ("# AGENTS.md instructions", "[Request interrupted by user", "Caveat: The messages")


def load(path: Path) -> tuple[str, list[Record], Counter[str]]:
    """The file's hash, its records, and a count of the lines that are not records."""
    try:
        with path.open("rb") as file:
            data = b"" if (large := path.stat().st_size > LARGEST) else file.read(LARGEST + 1)
    except OSError as error:
        raise UsageError(f"Cannot read the log {path}: {error.strerror}.") from error
    if large or len(data) > LARGEST:
        raise UsageError(f"{path} is larger than {LARGEST >> 20} MB. Give a part of it, in whole lines.")
    content = _decoded(data, path).strip()
    if not content:
        raise UsageError(f"{path} is empty. Choose another log.")
    values = _document(content, path)
    if values is None:
        values = [_parsed(line) for found in _LINE.finditer(content) if (line := found[0].strip())]
    records = [value for value in values if isinstance(value, dict)]
    return hashlib.sha256(data).hexdigest(), records, +Counter(damaged=len(values) - len(records))


def table(value: Json) -> Record:
    return value if isinstance(value, dict) else {}


def tables(value: Json) -> list[Record]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def string(value: Json) -> str:
    return encodable(value) if isinstance(value, str) else ""


def number(value: Json) -> int:
    try:
        return min(max(int(float(value)), 0), 2**53)
    except (TypeError, ValueError, OverflowError):
        return 0


def texts(content: Json) -> list[str]:
    """A string, or the text of each part. A part that is not text is only named."""
    if isinstance(content, list):
        return [text for part in content for text in texts(part)]
    if isinstance(content, dict) and "text" not in content:
        return [f"[{string(content.get('type')) or 'data'}]"]
    return [text] if (text := string(content["text"] if isinstance(content, dict) else content)) else []


def text_of(content: Json) -> str:
    return "\n".join(texts(content))


def stringified(value: Json) -> str:
    return encodable(as_text(value))


def _decoded(data: bytes, path: Path) -> str:
    if data.startswith(b"\x1f\x8b"):
        raise UsageError(f"{path} is compressed. Unpack it first.")
    encoding = json.detect_encoding(data)
    try:
        # As a part of a stream, since a log that is being written may end inside a character.
        return codecs.getincrementaldecoder(encoding)().decode(data)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}, is not {encoding.upper()}. Save it as UTF-8.") from error


def _document(content: str, path: Path) -> list[Json] | None:
    """None if it is not one document."""
    try:
        whole = json.loads(content)
    except json.JSONDecodeError as error:
        if re.match(r"[{\[]\s*[\r\n]", content):
            raise UsageError(
                f"{path}, line {error.lineno}, is not valid JSON ({error.msg}). Mend it, or export it again."
            ) from error
        return None
    except (ValueError, RecursionError):
        return None
    return whole if isinstance(whole, list) else [whole]


def _parsed(line: str) -> Json:
    try:
        return json.loads(line.lstrip("\ufeff"))
    except (ValueError, RecursionError):
        return None


class Translation:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self.skipped: Counter[str] = Counter()
        self.run = self.workspace = self.model = ""
        self._time = ""

    def at(self, stamp: Json) -> None:
        """The time of the events that follow. Without a valid one, the last holds."""
        try:
            self._time = f"{datetime.fromtimestamp(moment(string(stamp)), UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
        except (ValueError, OverflowError, OSError):
            return

    def skip(self, kind: Json) -> None:
        self.skipped[one_line(string(kind), 60) or "untyped"] += 1

    def add(self, event: Event) -> None:
        self.events.append(replace(event, seq=len(self.events) + 2, time=self._time))

    def message(self, source: Source, text: str) -> None:
        if text.strip():
            self.add(ev.Message(source=source, text=text.strip()))
            self.add(ev.Delivered(messages=(self.events[-1].seq,)))

    def user_turn(self, content: Json, source: Source = "user") -> None:
        """What stands in the user's turn. Only the part that the agent did not put there is theirs."""
        for text in texts(content):
            for injected, part in _parts(text):
                self.message("runner" if injected else source, part)

    def reply(self, text: str, thinking: str = "", *calls: Call, usage: Usage = UNCOUNTED) -> None:
        if text or thinking or calls:
            self.add(ev.Reply(model=self.model, text=text, thinking=thinking, calls=calls, usage=usage))
        for call in calls:
            self.add(ev.CellStarted(call=call.id, code=call.code))

    def charge(self, usage: Usage) -> None:
        """To the latest reply."""
        for place in reversed(range(len(self.events))):
            if isinstance(event := self.events[place], ev.Reply):
                self.events[place] = replace(event, usage=event.usage + usage)
                return

    def result(self, call: Json, output: str, failed: bool = False) -> None:
        self.add(ev.CellFinished(call=string(call), status="error" if failed else "ok", output=output))

    def finish(self, run: str) -> tuple[Event, ...]:
        if isinstance(self.events[0], ev.RunStarted):
            return tuple(self.events)
        asked = (e.text for e in self.events if isinstance(e, ev.Message) and e.source != "runner")
        began = next((event.time for event in self.events if event.time), "1970-01-01T00:00:00.000000Z")
        start = ev.RunStarted(
            seq=1,
            time=began,
            format=FORMAT,
            version="",
            run=run,
            root=run,
            title=one_line(next(asked, ""), 120),
            workspace=self.workspace,
            tree="",
            model=ModelSettings(self.model or "unknown"),
            system_prompt=(),
            terms=ev.Terms(),
            hash_seed=0,
        )
        return (start, *(event if event.time else replace(event, time=began) for event in self.events))


def call(identity: Json, tool: Json, arguments: Json) -> Call:
    """Another agent's tool call, written as code."""
    if not isinstance(arguments, dict):
        return Call(string(identity), f"{string(tool)}({stringified(arguments or '')})")
    if tool == "ipython" and "code" in arguments:
        return Call(string(identity), stringified(arguments["code"]))
    listed = ", ".join(f"{string(key)}={value!r}" for key, value in arguments.items())
    return Call(string(identity), f"{string(tool)}({listed})")


def _parts(text: str) -> Iterator[tuple[bool, str]]:
    """Each stretch, and whether it was injected. It ends at its last closing tag, as it may quote one."""
    if text.lstrip().startswith(_INJECTED_OPENINGS):
        yield True, text
        return
    position = 0
    unclosed: set[str] = set()
    for found in _INJECTED.finditer(text):
        if found.start() < position or found[1] in unclosed:
            continue
        closing = f"</{found[1]}>"
        if (end := _end(text, found.end(), f"<{found[1]}", closing)) < 0:
            unclosed.add(found[1])
            continue
        yield False, text[position : found.start()]
        position = end + len(closing)
        yield True, text[found.start() : position]
    yield False, text[position:]


def _end(text: str, start: int, opening: str, closing: str) -> int:
    """The last closing tag before the next block of the same kind."""
    if (first := text.find(closing, start)) < 0:
        return -1
    following = text.find(opening, first)
    return text.rfind(closing, first, following if following >= 0 else len(text))
