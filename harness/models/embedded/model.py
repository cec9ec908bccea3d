"""The embedded model as a `Model`: the direct client, pointed at a server that comes and goes.

Left to itself, it guesses an answer, writes on after its code and invents the output, replaces its input
with made-up data, repeats a cell for ever, or finishes with a variable that it never made.
"""

import ast
import asyncio
import fcntl
import json
import re
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.base.conversation import Answered, Json, Observed, Turn
from harness.base.errors import UsageError
from harness.base.home import folder, key_of
from harness.base.settings import ModelSettings, Price
from harness.base.text import instructions, printable
from harness.models.direct import Connections, Direct
from harness.models.embedded import weights
from harness.models.formats.chat import CHAT
from harness.models.interface import ModelError, ModelInfo, Request
from harness.models.prices import Listing, describe
from harness.models.providers import Key
from harness.models.replies import parse_python
from harness.models.served import ServedModel
from harness.models.wire import Body, Reply

_IDLE_SECONDS = "300"
_INHERITED = ("PATH", "HOME", "PYTHON", "LD_", "DYLD_", "CUDA_", "HIP_", "GGML_")  # It outlives us: no keys.
# `other` is any line that does not start with `context =` or a comment, which costs seconds on a CPU.
_RULES = r"""
cell ::= "```python\n" line+ "```"
line ::= other? "\n"
other ::= [^`#c\n] rest | "c" ([^o\n] rest | "o" ([^n\n] rest | "n" ([^t\n] rest | "t" after-cont)?)?)?
after-cont ::= ([^e\n] rest | "e" ([^x\n] rest | "x" ([^t\n] rest | "t" (" "? [^ =\n] rest)?)?)?)?
another ::= "```python\n" opening rest "\n" line* "```"
ending ::= "```python\nfinish(" (result | ["'[{] rest) ")\n```"
rest ::= [^\n]*
words ::= [^`]+
"""
_TRUTH = ("True", "False")
_ASSIGNED = re.compile(r"^([A-Za-z_]\w*) *=(?!=)", re.MULTILINE | re.ASCII)
_FIGURE, _NUMBER = re.compile(r"[\w.-]{1,40}", re.ASCII), re.compile(r"-?(0|[1-9]\d*)(\.\d+)?")
_LISTING = Listing(context_window=8192, max_output_tokens=512, price=Price(0, 0))


@dataclass(frozen=True)
class Address:
    url: str
    key: str = field(repr=False)


async def address(weights: Path, window: int, environ: Mapping[str, str]) -> Address:
    stem = folder("cache", "servers") / f"{key_of(weights.resolve())}-{window}"
    started = False
    while True:
        with stem.with_suffix(".lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if found := _published(stem):
                    return found
            else:
                if started:
                    log = stem.with_suffix(".log").read_text(errors="replace").strip()[-600:]
                    raise ModelError(
                        f"llama.cpp could not serve {weights}. If the file is damaged, delete it; if memory "
                        f"is short, lower `context_window`. Its log ends:\n{printable(log)}"
                    )
                _start(stem, weights, window, environ, lock.fileno())
                started = True
        await asyncio.sleep(0.1)


def _published(stem: Path) -> Address | None:
    try:
        found = json.loads(stem.with_suffix(".json").read_bytes())
    except FileNotFoundError:
        return None
    return Address(found["url"], found["key"])


def _start(stem: Path, weights: Path, window: int, environ: Mapping[str, str], lock: int) -> None:
    published = stem.with_suffix(".json")
    published.unlink(missing_ok=True)
    idle = environ.get("HARNESS_MODEL_IDLE", "").strip() or _IDLE_SECONDS
    if not idle.isdecimal() or not int(idle):
        raise UsageError(f"HARNESS_MODEL_IDLE is {idle!r}. Give a whole number of seconds, 1 or more.")
    module = "harness.models.embedded.server"
    with stem.with_suffix(".log").open("wb") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, str(weights), str(window), str(published), idle],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd="/",
            env={name: value for name, value in environ.items() if name.startswith(_INHERITED)},
            pass_fds=(lock,),
            start_new_session=True,
        )
    threading.Thread(target=process.wait, daemon=True).start()  # or a daemon would collect zombies


def grammar_for(turns: Sequence[Turn]) -> str:
    cells = [call.code for turn in turns if isinstance(turn, Answered) for call in turn.calls]
    outputs = [turn.text.strip() for turn in turns if isinstance(turn, Observed)]
    told = bool(turns) and not isinstance(turns[-1], Observed)
    root = "cell | words" if cells and told else _allowed(cells, outputs)
    if told and instructions("files-read") in turns[-1].text:
        root = "words"
    elif told and instructions("files-open") in turns[-1].text:
        root = "cell"
    return (
        f"root ::= {root}\n"
        f"opening ::= {_opening(cells[-1] if cells else '')}\n"
        f"result ::= {_results(cells, outputs[-1] if outputs else '')}{_RULES}"
    )


def _allowed(cells: list[str], outputs: list[str]) -> str:
    """Code first. At temperature 0, a cell that is begun as the last one was is that same cell again."""
    if not cells:
        return "cell"
    repeated = cells[-1] in cells[:-1]
    if re.search(r"\w(Error|Exception)\b|Traceback", outputs[-1]):
        return "another | words" if repeated or cells[-1].startswith("answer") else "cell | words"
    nothing_new = repeated or (_FIGURE.fullmatch(outputs[-1]) and outputs[-1] in outputs[:-1])
    return "ending | words" if nothing_new else "another | ending | words"


def _results(cells: list[str], output: str) -> str:
    """The variables that it has made, and what it has just printed, as the figure or the expression.

    Offered a truth value beside a figure, it takes `finish(True)` to mean "done", and drops the answer.
    """
    names = [name for cell in cells for name in _ASSIGNED.findall(cell)]
    if _FIGURE.fullmatch(output) and output not in _TRUTH:
        names.append(output if _NUMBER.fullmatch(output) else f"'{output}'")
    else:
        names += _TRUTH
    names += _printed(cells[-1]) if cells else []
    return " | ".join(json.dumps(name, ensure_ascii=False) for name in dict.fromkeys(names))


def _printed(cell: str) -> list[str]:
    tree = parse_python(cell)
    match tree.body if tree else []:
        case [*_, ast.Expr(ast.Call(ast.Name("print"), [value], []))] if not isinstance(value, ast.Starred):
            return [text] if (text := ast.unparse(value)).isprintable() else []
    return []


def _opening(previous: str) -> str:
    """Any first two letters but the previous cell's, and those of `context` and `finish`."""
    barred: dict[str, str] = {}
    for start in ("co", "fi", previous[:2]):
        if re.fullmatch(r"\w\w", start, re.ASCII):
            barred[start[0]] = barred.get(start[0], "") + start[1]
    pairs = (f'"{first}" [^{seconds}\\n]' for first, seconds in barred.items())
    return " | ".join([f"[^`# \\n{''.join(barred)}]", *pairs])


@dataclass(frozen=True)
class _Embedded:
    connections: Connections
    path: Path
    window: int
    key: Key
    environ: Mapping[str, str] = field(repr=False)

    async def send(self, body: dict[str, Json], on_text: Callable[[str], None] | None) -> Reply:
        found = await address(self.path, self.window, self.environ)
        self.key.value = found.key
        return await Direct(self.connections, found.url, "local", self.key).send(body, on_text)


async def connect(
    settings: ModelSettings,
    environ: Mapping[str, str],
    connections: Connections,
    notice: Callable[[str], None],
    confirm: Callable[[str], bool] | None,
) -> ServedModel:
    weights.require("xllamacpp")
    name, path = await weights.obtain(settings.name.partition("/")[2], environ, notice, confirm)
    settings = replace(
        settings,
        name=f"local/{name}",
        small=settings.small is not False,
        actions=settings.actions or "fenced",
        temperature=settings.temperature or 0,
    )
    info = describe(settings, _LISTING, local=True)
    await address(path, info.context_window, environ)
    key = Key(ModelSettings(settings.name), "local", {})
    return ServedModel(
        info, _Embedded(connections, path, info.context_window, key, environ), key, replace(CHAT, build=_body)
    )


def _body(request: Request, info: ModelInfo) -> Body:
    body = CHAT.build(request, info) | {"cache_prompt": True}
    body["chat_template_kwargs"] = {"enable_thinking": info.settings.thinking not in (None, "off")}
    if request.tool and info.fenced and info.small:
        body["grammar"] = grammar_for(request.turns)
    return body
