"""The embedded model as a `Model`: the direct client, pointed at a server that comes and goes."""

import asyncio
import fcntl
import json
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from msgspec import structs

from harness.base.conversation import Json
from harness.base.errors import UsageError
from harness.base.home import folder, key_of
from harness.base.run_settings import ModelSettings, Price
from harness.base.text import printable
from harness.models.direct import Connections, Direct
from harness.models.embedded import weights
from harness.models.embedded.grammar import grammar_for, is_retry
from harness.models.formats.chat import CHAT
from harness.models.interface import ModelError, ModelInfo, Request
from harness.models.prices import Listing, describe
from harness.models.providers import Key
from harness.models.served import ServedModel
from harness.models.wire import Body, RawReply

_INHERITED = ("PATH", "HOME", "PYTHON", "LD_", "DYLD_", "CUDA_", "HIP_", "GGML_")  # It outlives us: no keys.
_LISTING = Listing(context_window=8192, max_output_tokens=512, price=Price(0, 0))


@dataclass(frozen=True)
class Endpoint:
    url: str
    key: str = field(repr=False)


async def address(weights: Path, window: int, environ: Mapping[str, str]) -> Endpoint:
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


def _published(stem: Path) -> Endpoint | None:
    try:
        found = json.loads(stem.with_suffix(".json").read_bytes())
    except FileNotFoundError:
        return None
    return Endpoint(found["url"], found["key"])


def _start(stem: Path, weights: Path, window: int, environ: Mapping[str, str], lock: int) -> None:
    published = stem.with_suffix(".json")
    published.unlink(missing_ok=True)
    numbers = _number(environ, "HARNESS_MODEL_IDLE", 300), _number(environ, "HARNESS_MODEL_SLOTS", 1)
    module = "harness.models.embedded.server"
    with stem.with_suffix(".log").open("wb") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, str(weights), str(window), str(published), *numbers],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd="/",
            env={name: value for name, value in environ.items() if name.startswith(_INHERITED)},
            pass_fds=(lock,),
            start_new_session=True,
        )
    threading.Thread(target=process.wait, daemon=True).start()  # or a daemon would collect zombies


def _number(environ: Mapping[str, str], name: str, default: int) -> str:
    text = environ.get(name, "").strip() or str(default)
    if not text.isdecimal() or not int(text):
        raise UsageError(f"{name} is {text!r}. Give a whole number, 1 or more.")
    return text


@dataclass(frozen=True)
class _Embedded:
    connections: Connections
    path: Path
    window: int
    key: Key
    environ: Mapping[str, str] = field(repr=False)

    async def send(self, body: dict[str, Json], on_text: Callable[[str], None] | None) -> RawReply:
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
    await asyncio.to_thread(_require_loadable)
    name, path = await weights.obtain(settings.name.partition("/")[2], environ, notice, confirm)
    settings = structs.replace(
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


@cache
def _require_loadable() -> None:
    """Before gigabytes are downloaded. Its wheel relies on a library that a minimal Linux lacks."""
    tried = subprocess.run([sys.executable, "-P", "-c", "import xllamacpp"], capture_output=True, check=False)
    if tried.returncode:
        said = tried.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"exit {tried.returncode}"
        package = "Install OpenMP: `sudo apt install libgomp1`, or `libgomp` elsewhere. " * (
            "libgomp" in said
        )
        raise ModelError(
            f"llama.cpp cannot be loaded on this machine ({printable(said)}). {package}"
            "A provider's key, or --base-url, works without it."
        )


def _body(request: Request, info: ModelInfo) -> Body:
    body = CHAT.build(request, info) | {"cache_prompt": True}
    body["chat_template_kwargs"] = {"enable_thinking": info.settings.thinking not in (None, "off")}
    if request.tool and info.fenced and info.small:
        body["grammar"] = grammar_for(request.turns)
        if is_retry(request.turns) and not body.get("temperature"):
            body |= {"temperature": 0.8, "seed": len(request.turns)}
    return body
