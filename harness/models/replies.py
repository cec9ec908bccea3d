"""A provider's reply as a turn: its calls, as tool calls or in fences, and what is wrong with it."""

import ast
import json
import os
import re
import textwrap
from enum import Enum

from harness.base import syntax
from harness.base.conversation import Answered, Call, Json, Observed
from harness.base.text import encodable, one_line
from harness.models.interface import ModelInfo, Request
from harness.models.wire import RawReply

_OPENING = re.compile(r"[ \t]*(`{3,})[ \t]*([\w+-]*)[^`]*")
_PYTHON = ("python", "python3", "py", "ipython")
_ACTS = (ast.Call, ast.Assign, ast.AugAssign, ast.Import, ast.ImportFrom, ast.FunctionDef)
LOOPING = "repetition"  # the finish reason of a reply that was stopped for repeating itself
MALFORMED = "malformed_function_call"
# Finish reasons of a generation that broke on the provider's side, so that asking again may work.
BROKEN = (
    *("error", "network_error", "abort", "aborted"),
    *("insufficient_system_resource", "malformed_response", "schema_enforcement_failed"),
)
_CARRIED = ("thinking_blocks", "reasoning_details", "reasoning_items", "extra_content")
_TIDY_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_THOUGHT = re.compile(r"\s*<think>(.*?)(?:</think>\s*|\Z)", re.DOTALL)
_REPEATS = 100


class Unusable(Enum):
    """Why a reply is no answer: what the model is told, and a clause for a person."""

    CUT = (
        "Your reply reached the output limit and was cut, so none of it ran. Write less at a time.",
        "it was cut at the output limit",
    )
    FILTERED = (
        "The provider's content filter stopped your reply, so none of it ran.",
        "the provider's content filter stopped it",
    )
    MALFORMED = (
        "Your tool call was malformed, so it did not run. Send it again.",
        "its tool call was malformed",
    )
    LOOPS = (
        "Your reply kept repeating itself, so none of it ran. Try again, briefly.",
        "it kept repeating itself",
    )
    EMPTY = "Your reply was empty. Go on with the task, or give your answer.", "it was empty"

    def __init__(self, advice: str, clause: str) -> None:
        self.advice, self.clause = advice, clause


_BY_FINISH_REASON = {
    "length": Unusable.CUT,
    "content_filter": Unusable.FILTERED,
    "model_armor": Unusable.FILTERED,
    "pup_limited_disabled": Unusable.FILTERED,
    "model_length": Unusable.CUT,
    MALFORMED: Unusable.MALFORMED,
    "unexpected_tool_call": Unusable.MALFORMED,
    "too_many_tool_calls": Unusable.MALFORMED,
    "missing_thought_signature": Unusable.MALFORMED,
}


def is_abnormal(finish_reason: str | None) -> bool:
    reason = str(finish_reason).lower()
    return reason in BROKEN or reason in _BY_FINISH_REASON


def retold(problem: str | None) -> str:
    """A problem as a clause for a person. A log stores only the advice, so that is what is given."""
    return next((each.clause for each in Unusable if each.advice == problem), (problem or "").rstrip("."))


def fence(code: str) -> str:
    ticks = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`{3,}", code))])
    return f"{ticks}python\n{code}\n{ticks}"


def split(text: str, *, bare: bool) -> tuple[str, list[str]]:
    """A reply's prose and its cells. With `bare`, Python that lacks its label or its fence counts too."""
    lines = text.replace("\r\n", "\n").split("\n")
    prose: list[str] = []
    cells: list[str] = []
    at = 0
    while at < len(lines):
        if not (opening := _OPENING.fullmatch(lines[at])):
            prose.append(lines[at])
            at += 1
            continue
        label = opening[2].lower()
        end = _closing(lines, at, opening[1], python=label in _PYTHON)
        code = textwrap.dedent("\n".join(lines[at + 1 : end])).strip("\n")
        if label in _PYTHON or (bare and not label and _acts(code)):
            cells += [code] if code.strip() else []
        else:
            prose += lines[at : end + 1]
        at = end + 1
    if not cells and bare and _acts(code := text.strip().strip("`").strip()):
        return "", [code]
    return "\n".join(prose).strip(), cells


def _closing(lines: list[str], start: int, ticks: str, *, python: bool) -> int:
    """The line that ends a block. A fence inside one of the code's own strings does not."""
    ends = [
        at
        for at in range(start + 1, len(lines))
        if (line := lines[at].strip()).startswith(ticks) and not line.strip("`")
    ]
    if python and len(ends) > 1:
        for end in ends[:20]:
            if parse_python(textwrap.dedent("\n".join(lines[start + 1 : end]))):
                return end
    return ends[0] if ends else len(lines)


def parse_python(code: str) -> ast.Module | None:
    try:
        return syntax.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _acts(code: str) -> bool:
    """`42`, `Paris` and `Paris (France)` parse too, but they are answers."""
    tree = parse_python(code)
    if not tree or re.fullmatch(r"[\w.]+ \(.*\)", code):
        return False
    return any(isinstance(node, _ACTS) for node in ast.walk(tree))


def new_call_id() -> str:
    return f"call_{os.urandom(8).hex()}"


def interpret(reply: RawReply, request: Request, info: ModelInfo) -> tuple[Answered, str, Unusable | None]:
    """The turn, the thinking behind it, and its problem."""
    text, thinking = _words(reply.message)
    carried = _carried(reply.message, text)
    native: dict[str, Json] = {"message": carried} if carried else {}
    if _loops(text) or reply.finish_reason == LOOPING:
        return Answered(text[:200], (), info.name), thinking, Unusable.LOOPS
    if problem := _BY_FINISH_REASON.get(str(reply.finish_reason).lower()):
        return Answered(text, (), info.name), thinking, problem
    calls: list[Call] = []
    if request.tool and info.fenced:
        text, cells = split(text, bare=info.small)
        calls = [Call(new_call_id(), code) for code in cells]
    if request.tool and (listed := reply.message.get("tool_calls")):
        made, kept = _calls(listed, {turn.call for turn in request.turns if isinstance(turn, Observed)})
        calls += made
        native |= {"calls": kept} if kept else {}
    if not calls and not text.strip():
        return Answered("", (), info.name), thinking, Unusable.EMPTY
    native = {} if info.fenced else reply.native or native
    return Answered(text, tuple(calls), info.name, native), thinking, None


def _words(message: dict[str, Json]) -> tuple[str, str]:
    content = message.get("content") or message.get("refusal") or ""
    if isinstance(content, list):
        content = "".join(str(part.get("text") or "") for part in content if isinstance(part, dict))
    text = str(content)
    thinking = str(message.get("reasoning_content") or message.get("reasoning") or "")
    if thought := _THOUGHT.match(text):  # Code that a model only thought about must not run.
        text, thinking = text[thought.end() :], thinking + thought[1].strip()
    return encodable(text), encodable(thinking)


def _carried(message: dict[str, Json], text: str) -> dict[str, Json]:
    """All of a chat message that its text and its calls do not hold."""
    carried = {key: message[key] for key in _CARRIED if message.get(key)}
    if not carried.keys() & {"thinking_blocks", "reasoning_items"}:  # litellm repeats their words here.
        plain = ("reasoning_content", "reasoning")
        carried |= {key: message[key] for key in plain if isinstance(message.get(key), str)}
    if message.get("content") and message["content"] != text:
        carried["content"] = message["content"]
    signatures = (message.get("provider_specific_fields") or {}).get("thought_signatures")
    if signatures and not message.get("tool_calls"):  # A call holds its own.
        carried["provider_specific_fields"] = {"thought_signatures": signatures}
    return carried


def _loops(text: str) -> bool:
    """Whether the text ends in one phrase said a hundred times. Rules and rows of digits are not phrases."""
    for size in range(2, min(len(text) // _REPEATS, 200) + 1):
        unit = text[-size:]
        if text.endswith(unit, 0, -size) and text.endswith(unit * _REPEATS):
            return len(set(unit)) > 1 and any(character.isalpha() for character in unit)
    return False


def _calls(listed: Json, used: set[str]) -> tuple[list[Call], dict[str, Json]]:
    """Our ids are unique and suit every provider. Where the model's own differs, it is kept to send back."""
    calls, in_reply = [], set()
    kept: dict[str, Json] = {}
    for raw in listed:
        raw = raw if isinstance(raw, dict) else {}
        theirs = str(raw.get("id") or "")
        ours = theirs if _TIDY_ID.fullmatch(theirs) and theirs not in used else new_call_id()
        extra = {key: raw[key] for key in ("extra_content", "provider_specific_fields") if raw.get(key)}
        if theirs and theirs != ours and theirs not in in_reply:
            extra["id"] = theirs
        used.add(ours)
        in_reply.add(theirs)
        function = raw.get("function") or {}
        name, arguments = str(function.get("name") or "unnamed"), function.get("arguments") or "{}"
        arguments = encodable(arguments) if isinstance(arguments, str) else json.dumps(arguments)
        code, problem = _code(name, arguments)
        if problem:
            extra["function"] = {"name": name, "arguments": arguments}
        calls.append(Call(ours, code, problem))
        kept |= {ours: extra} if extra else {}
    return calls, kept


def _code(name: str, arguments: str) -> tuple[str, str | None]:
    if name != "ipython":
        return "", f"There is no tool named {one_line(name)!r}. The only tool is `ipython`."
    try:
        parsed = json.loads(arguments, strict=False)
    except (ValueError, RecursionError) as error:
        return "", f'The arguments are not valid JSON ({error}), so nothing ran. Send {{"code": "..."}}.'
    if not isinstance(parsed, dict) or not isinstance(parsed.get("code"), str):
        return "", 'The arguments have no string `code`, so nothing ran. Send {"code": "..."}.'
    return encodable(parsed["code"]), None
