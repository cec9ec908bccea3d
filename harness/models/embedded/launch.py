"""Finding a model's server, or starting it. A lock that the OS releases says whether one is alive."""

import asyncio
import fcntl
import json
import subprocess
import sys
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from harness.errors import UsageError
from harness.home import folder, key_of
from harness.models.interface import ModelError
from harness.text import printable

_IDLE_SECONDS = "300"
_INHERITED = ("PATH", "HOME", "PYTHON", "LD_", "DYLD_", "CUDA_", "HIP_", "GGML_")  # It outlives us: no keys.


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
