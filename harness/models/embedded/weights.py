"""Which file holds a model's weights, and getting it when it is not there yet."""

import asyncio
import contextlib
import json
import re
import sys
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from pathlib import Path

from harness.base import home
from harness.base.errors import UsageError
from harness.base.source import install_command
from harness.models.interface import ModelError

DEFAULT = "unsloth/Qwen3-4B-Instruct-2507-GGUF"
FALLBACK = "HuggingFaceTB/SmolLM3-3B"
_SMALLEST = "HuggingFaceTB/SmolLM2-1.7B-Instruct"  # It serves if it is here, which saves a download.


def require(*modules: str) -> None:
    if missing := [module for module in modules if not find_spec(module)]:
        raise ModelError(
            f"The embedded model needs the `local` extra ({missing[0]} is missing). Install it with:\n"
            f"  {install_command('local')}\n"
            "Or set a provider's key, or give --base-url."
        )


def stored(folder: Path, name: str) -> Path:
    return folder / f"{name.replace('/', '--').replace(':', '--')}.gguf"


async def obtain(
    name: str,
    environ: Mapping[str, str],
    notice: Callable[[str], None],
    confirm: Callable[[str], bool] | None,
) -> tuple[str, Path]:
    """The full name and the file of a hub model, a .gguf path or, for "", the default."""
    if name.lower().endswith(".gguf"):
        path = Path(name).expanduser().absolute()
        await asyncio.to_thread(_check_file, path)
        return str(path), path
    if name and not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(:\w+)?", name):
        raise UsageError(f"local/{name} is neither local/OWNER/MODEL on the hub nor local/PATH.gguf.")
    folder = home.models(environ)
    names = [name] if name else [DEFAULT, FALLBACK]
    usable = names if name else [*names, _SMALLEST]
    found = next((name for name in usable if stored(folder, name).exists()), None)
    if not found:
        require("huggingface_hub", "gguf", "numpy")
        found = await _fetch(folder, names, environ, notice, confirm)
    return found, stored(folder, found)


def _check_file(path: Path) -> None:
    try:
        with path.open("rb") as file:
            start = file.read(4)
    except OSError as error:
        raise UsageError(f"Cannot read the model {path}: {error.strerror}. Check --model.") from error
    if start != b"GGUF":
        raise UsageError(f"{path} is not a GGUF file; it may be a Git LFS pointer. Download it again.")


async def _fetch(
    folder: Path,
    names: list[str],
    environ: Mapping[str, str],
    notice: Callable[[str], None],
    confirm: Callable[[str], bool] | None,
) -> str:
    """In a process of its own, which has the caller's hub variables, can be stopped, and frees its memory."""
    pipe = asyncio.subprocess.PIPE
    command = [sys.executable, "-P", "-m", "harness.models.embedded.fetch", str(folder), *names]
    process = await asyncio.create_subprocess_exec(
        *command, env=dict(environ), stdin=pipe, stdout=pipe, stderr=asyncio.subprocess.DEVNULL
    )
    assert process.stdin and process.stdout
    try:
        async for line in process.stdout:
            kind, text = json.loads(line)
            if kind == "done":
                await process.wait()
                return str(text)
            if kind == "error":
                raise ModelError(text)
            if kind == "notice":
                notice(text)
                continue
            if not confirm:
                notice(text)
            elif not await asyncio.to_thread(confirm, f"{text} Download it?"):
                raise ModelError("Nothing was downloaded. Set a provider's key, or give --base-url.")
            process.stdin.write(b"yes\n")
        raise ModelError(f"Getting {names[0]} stopped with status {await process.wait()}. Try again.")
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.terminate()
        process.stdin.close()
        await process.wait()
