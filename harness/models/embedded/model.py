"""The embedded model as a `Model`: the direct client, pointed at a server that comes and goes."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.conversation import Answered, Json, Observed, Turn
from harness.models import bodies
from harness.models.connections import Connections
from harness.models.describe import describe
from harness.models.direct import Direct
from harness.models.embedded import launch, weights
from harness.models.interface import ModelInfo, Request
from harness.models.keys import Key
from harness.models.prices import Listing
from harness.models.served import ServedModel
from harness.models.wire import Reply
from harness.settings import ModelSettings, Price

_LISTING = Listing(context_window=8192, max_output_tokens=512, price=Price(0, 0))

# Left to itself, a small model guesses an answer, writes on after its code and invents the output, or
# replaces its input with made-up data. `other` is any line that does not start with `context =` or a
# comment, which costs seconds on a CPU and does nothing.
_GRAMMAR = r"""
cell ::= "```python\n" line+ "```"
line ::= other? "\n"
other ::= [^`#c\n] rest | "c" ([^o\n] rest | "o" ([^n\n] rest | "n" ([^t\n] rest | "t" after-cont)?)?)?
after-cont ::= ([^e\n] rest | "e" ([^x\n] rest | "x" ([^t\n] rest | "t" (" "? [^ =\n] rest)?)?)?)?
another ::= "```python\n" [^`#ac \n] rest "\n" line* "```"
ending ::= "```python\nfinish(" rest ")\n```"
rest ::= [^\n]*
words ::= [^`]+
"""


@dataclass(frozen=True)
class _Embedded:
    connections: Connections
    path: Path
    window: int
    key: Key
    environ: Mapping[str, str] = field(repr=False)

    async def send(self, body: dict[str, Json], on_text: Callable[[str], None] | None) -> Reply:
        found = await launch.address(self.path, self.window, self.environ)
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
    await launch.address(path, info.context_window, environ)
    key = Key(ModelSettings(settings.name), "local", {})
    return ServedModel(
        info, _Embedded(connections, path, info.context_window, key, environ), key, build=_body
    )


def _body(request: Request, info: ModelInfo) -> bodies.Body:
    body = bodies.build(request, info) | {"cache_prompt": True}
    body["chat_template_kwargs"] = {"enable_thinking": info.settings.thinking not in (None, "off")}
    if request.tool and info.fenced and info.small:
        body["grammar"] = f"root ::= {allowed_reply(request.turns)}{_GRAMMAR}"
    return body


def allowed_reply(turns: Sequence[Turn]) -> str:
    """Code first. Then anything, until a cell is repeated: at temperature 0 it would be so for ever."""
    cells = [call.code for turn in turns if isinstance(turn, Answered) for call in turn.calls]
    if not cells:
        return "cell"
    last = turns[-1]
    worked = isinstance(last, Observed) and not re.search(r"\w(Error|Exception)\b|Traceback", last.text)
    if worked and cells[-2:-1] == cells[-1:]:
        return "ending | words"
    # Once it has begun a cell as the prompt's example does, it tends to write that same cell again.
    return "another | words" if cells[-1].startswith("answer") else "cell | words"
