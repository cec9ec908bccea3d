"""The litellm client, for every provider that the direct client does not reach.

No other module imports litellm, so every use of its undocumented parts is here.
"""

import asyncio
import contextlib
import gc
import inspect
import logging
import os
import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any, cast
from weakref import WeakKeyDictionary

import msgspec

from harness.base.conversation import Json
from harness.models.formats import chat
from harness.models.interface import ModelInfo
from harness.models.providers import CLOUD_VARIABLES, Key
from harness.models.replies import LOOPING, is_abnormal
from harness.models.wire import Failure, RawReply

GUEST = ContextVar("guest", default=False)  # The process is a caller's, and must be left as it was.
# Without these it goes online for its tables, and loads any `.env` that it finds.
_VARIABLES = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_MODE": "PRODUCTION",
}
# Its first request imports these, which would stall the event loop for a second.
LATE_IMPORTS = (
    "litellm.proxy.openai_files_endpoints.common_utils",
    "litellm.litellm_core_utils.default_encoding",
)
_importing = threading.Lock()
_library: Any = None
_users: WeakKeyDictionary[asyncio.AbstractEventLoop, set[object]] = WeakKeyDictionary()
_LEAST_BUDGET, _MOST_BUDGET = 1024, 4096  # litellm's thinking budgets; the output limit must be larger


async def load() -> Any:
    return _library or await asyncio.to_thread(_load)


def use(user: object) -> None:
    """Keep this event loop's clients open until `release`."""
    _users.setdefault(asyncio.get_running_loop(), set()).add(user)


async def release(user: object) -> None:
    """The last user of an event loop closes its clients. litellm's own clean-up would close every loop's."""
    users = _users.get(asyncio.get_running_loop(), set())
    users.discard(user)
    if users or not _library:
        return
    cache = _library.in_memory_llm_clients_cache
    of_this_loop = cache.update_cache_key_with_event_loop("")
    clients = [
        cache.cache_dict.pop(key, None) for key in list(cache.cache_dict) if key.endswith(of_this_loop)
    ]
    for client in clients:
        if hasattr(client, "close") and inspect.isawaitable(closing := client.close()):
            await closing


def quiet() -> object:
    """Hide what pydantic says of litellm's types, which it builds at any request. Returns the new filter."""
    warnings.filterwarnings("ignore", message=".*`ReadOnly` qualifier", module="pydantic")
    return warnings.filters[0]


def unfilter(added: object) -> None:
    with contextlib.suppress(ValueError):  # Someone has reset the filters.
        cast(list[object], warnings.filters).remove(added)


def _load() -> Any:
    global _library
    with _importing:
        if _library is None and GUEST.get() and "litellm" in sys.modules:
            _library = import_module("litellm")  # The caller uses it too, with settings of their own.
        elif _library is None:
            with _leaving_no_trace() if GUEST.get() else _uncollected():
                _library = _import()
    return _library


def _import() -> Any:
    os.environ.update(_VARIABLES)
    os.environ.setdefault("LITELLM_LOG", "CRITICAL")
    litellm: Any = import_module("litellm")
    litellm.suppress_debug_info = True
    litellm.telemetry = False
    litellm.disable_hf_tokenizer_download = True
    for late in LATE_IMPORTS:
        with contextlib.suppress(ImportError):
            import_module(late)
    if GUEST.get():  # It would load these later, with the variables gone, and so from the network.
        import_module("litellm.anthropic_beta_headers_manager").reload_beta_headers_config()
        import_module("tiktoken").get_encoding("o200k_base")
    return litellm


@contextlib.contextmanager
def _uncollected() -> Iterator[None]:
    """What the import makes lives for good, and searching it for garbage would take a second."""
    if collecting := gc.isenabled():
        gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        if collecting:
            gc.enable()


@contextlib.contextmanager
def _leaving_no_trace() -> Iterator[None]:
    """The import sets variables, filters warnings, and changes the loggers of other libraries."""
    variables = {name: os.environ.get(name) for name in (*_VARIABLES, "LITELLM_LOG", "TIKTOKEN_CACHE_DIR")}
    # These may not exist yet, but a caller can come to use them.
    loggers = [*map(logging.getLogger, ("httpx", "uvicorn.error", "uvicorn.access")), *_loggers()]
    before = [(logger, logger.level, list(logger.filters)) for logger in loggers]
    ignored = list(warnings.filters)
    try:
        yield
    finally:
        for added in [each for each in warnings.filters if each not in ignored]:
            unfilter(added)
        for name, value in variables.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        for logger, level, filters in before:
            logger.setLevel(level)
            logger.filters = filters


def _loggers() -> list[logging.Logger]:
    known = list(logging.root.manager.loggerDict.values())
    return [logging.root, *(logger for logger in known if isinstance(logger, logging.Logger))]


def unlogged() -> contextlib.AbstractContextManager[object]:
    """litellm copies every message for loggers that we do not have, unless a call is one of its own."""
    private = sys.modules.get("litellm._internal_context")  # It only saves time, so it may be missing.
    return getattr(private, "internal_sub_call", contextlib.nullcontext)()


@dataclass(frozen=True)
class ThroughLitellm:
    provider: str
    model: str
    url: str | None
    key: Key
    info: ModelInfo
    environ: Mapping[str, str] = field(repr=False)

    async def send(self, body: dict[str, Json], on_text: Callable[[str], None] | None) -> RawReply:
        litellm = await load()
        try:
            with unlogged():
                response = await litellm.acompletion(**self._arguments(body))
            reply = await _streamed(response, on_text) if on_text else chat.read(_plain(response))
        except Failure:
            raise
        except Exception as error:  # litellm lets through whatever a provider's adapter raises.
            if "repeating the same chunk" in str(error):
                return RawReply({}, LOOPING)
            raise self._failure(error) from error
        # For these, litellm reports `tool_calls` whenever there is a call, even one that the limit cut.
        hides_cuts = self.provider in ("gemini", "vertex_ai", "ollama_chat")
        if hides_cuts and reply.usage.get("completion_tokens", 0) >= body["max_tokens"]:
            return replace(reply, finish_reason="length")
        return reply

    def _arguments(self, body: dict[str, Json]) -> dict[str, Json]:
        copy: dict[str, Json] = msgspec.to_builtins(body)  # litellm changes messages that we keep.
        arguments = copy | {
            "model": f"{self.provider}/{self.model}",
            "api_base": self.url,
            "timeout": self.info.settings.timeout,
            "num_retries": 0,
            "max_retries": 0,
            "drop_params": True,
        }
        if self.key.value or self.provider not in CLOUD_VARIABLES:
            # Given no key, litellm would send the one in the host's own environment.
            arguments["api_key"] = self.key.value or "no-key-given"
        for argument, variable in CLOUD_VARIABLES.get(self.provider, {}).items():
            if value := self.environ.get(variable):
                arguments.setdefault(argument, value)
        if self.provider == "azure" and (version := self.environ.get("AZURE_API_VERSION")):
            arguments["api_version"] = version
        if self.provider == "ollama_chat":
            arguments["num_ctx"] = self.info.context_window
        if "claude" in self.model and body.get("reasoning_effort", "none") != "none":
            if "adaptive_thinking" not in self.info.traits and not _may_think(body):
                del arguments["reasoning_effort"]
            elif body["max_tokens"] <= _MOST_BUDGET:
                arguments["reasoning_effort"] = "low"
            if "reasoning_effort" in arguments:
                arguments.pop("temperature", None)
        return arguments

    def _failure(self, error: Exception) -> Failure:
        headers = getattr(error, "litellm_response_headers", None) or {}
        text = re.sub(r"^(litellm\.\w+: )+", "", str(error)).partition("\nTraceback")[0]
        for argument, variable in CLOUD_VARIABLES.get(self.provider, {}).items():
            if re.search("key|token", argument) and self.environ.get(variable):
                text = text.replace(self.environ[variable], "[key]")
        if type(error).__name__ == "ContextWindowExceededError":
            return Failure(text, 413)
        status = getattr(error, "status_code", None)
        return Failure(text, status if isinstance(status, int) else None, headers.get("retry-after"))


def _plain(part: Any) -> Json:
    return part.model_dump(mode="json", exclude_none=True, warnings=False)


def _may_think(body: dict[str, Json]) -> bool:
    """Claude refuses to think in a tiny reply, or halfway through calls that another model began."""
    if body.get("max_tokens", 0) <= _LEAST_BUDGET:
        return False
    opening = None
    for message in body["messages"]:
        if message["role"] == "assistant":
            opening = (opening or message) if "tool_calls" in message else None
    return opening is None or "thinking_blocks" in opening


async def _streamed(response: Any, on_text: Callable[[str], None]) -> RawReply:
    stream = chat.Chunks(on_text)
    if parse := getattr(response.completion_stream, "chunk_parser", None):

        def noting_the_end(chunk: Json, **more: Json) -> Json:
            """litellm calls a generation that broke `stop`, and in a stream keeps no note of it."""
            for choice in (chunk.get("choices") or ()) if isinstance(chunk, dict) else ():
                if is_abnormal(choice.get("finish_reason")):
                    stream.finish_reason = choice["finish_reason"]
            return parse(chunk, **more)

        response.completion_stream.chunk_parser = noting_the_end
    try:
        async for chunk in response:
            stream.add(_plain(chunk))
    finally:
        await response.aclose()
    if not (response.received_finish_reason or response.intermittent_finish_reason):
        stream.finish_reason = None  # litellm made up the `stop`.
    reply = stream.reply()
    if pieces := reply.message.get("thinking_blocks"):
        reply.message["thinking_blocks"] = _whole_blocks(pieces)
    return reply


def _whole_blocks(pieces: list[dict[str, Json]]) -> list[dict[str, Json]]:
    """A thinking block streams as words and then a signature, which may come with all the words again."""
    blocks, words = [], ""
    for piece in pieces:
        text = piece.get("thinking") or ""
        if piece.get("type") != "thinking":
            blocks.append(piece)
        elif piece.get("signature"):
            blocks.append({**piece, "thinking": words if text == words else words + text})
            words = ""
        else:
            words += text
    return blocks
