"""Importing litellm, and closing its clients. Both are matters of the whole process."""

import asyncio
import contextlib
import gc
import inspect
import logging
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from importlib import import_module
from typing import Any, cast
from weakref import WeakKeyDictionary

GUEST = ContextVar("guest", default=False)  # The process is a caller's, and must be left as it was.

# Without these it goes online for its tables, and loads any `.env` that it finds.
_VARIABLES = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_MODE": "PRODUCTION",
}
_importing = threading.Lock()
_library: Any = None
_users: WeakKeyDictionary[asyncio.AbstractEventLoop, set[object]] = WeakKeyDictionary()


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
    # Its first request imports these, which would stall the event loop for a second.
    for late in ("proxy.openai_files_endpoints.common_utils", "litellm_core_utils.default_encoding"):
        with contextlib.suppress(ImportError):
            import_module(f"litellm.{late}")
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
