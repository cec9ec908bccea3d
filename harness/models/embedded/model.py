"""The embedded model as a `Model`: the direct client, pointed at a server that comes and goes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.conversation import Json
from harness.models import bodies
from harness.models.connections import Connections
from harness.models.describe import describe
from harness.models.direct import Direct
from harness.models.embedded import launch, weights
from harness.models.embedded.grammar import grammar_for
from harness.models.interface import ModelInfo, Request
from harness.models.keys import Key
from harness.models.prices import Listing
from harness.models.served import ServedModel
from harness.models.wire import Reply
from harness.settings import ModelSettings, Price

_LISTING = Listing(context_window=8192, max_output_tokens=512, price=Price(0, 0))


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
        body["grammar"] = grammar_for(request.turns)
    return body
