"""The harness's packages: its `requirements`, which cells can only read, and what `%pip` adds."""

import asyncio
import hashlib
import os
import signal
import sys
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from harness.base import home
from harness.base.errors import HarnessError, UsageError
from harness.base.text import clip, printable
from harness.kernel.access import INJECTED, named_readable
from harness.kernel.interface import Isolation, TemplateSpec
from harness.kernel.sandbox import confine, interpreter, remove_caches
from harness.kernel.scratch import Scratch, remove_tree


def _root(spec: TemplateSpec, isolation: Isolation) -> Path:
    """What was installed inside a sandbox is never imported outside one."""
    root = spec.packages or home.folder("cache", "packages")
    root = root / ("unconfined" if isolation == "none" else "confined")
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    return root.resolve()


def added_folder(spec: TemplateSpec, isolation: Isolation, scratch: Scratch) -> Path:
    shared = spec.packages and spec.keeps_added
    folder = _root(spec, isolation) / "added" if shared else scratch.tmp / "packages"
    folder.mkdir(exist_ok=True)
    return folder


async def required_folders(spec: TemplateSpec, isolation: Isolation) -> tuple[Path, ...]:
    if not spec.requirements:
        return ()
    if option := next((name for name in spec.requirements if name.startswith("-")), None):
        raise UsageError(f"requirements lists {option!r}, which is an option. List only packages.")
    python = interpreter(spec)
    identity = "\n".join([str(Path(python).resolve()), sys.version, *sorted(spec.requirements)])
    folder = _root(spec, isolation) / f"required-{hashlib.sha256(identity.encode()).hexdigest()[:16]}"
    if not folder.is_dir():
        staging = Path(tempfile.mkdtemp(prefix="installing-", dir=folder.parent))
        try:
            await _install(spec, isolation, python, staging)
            with suppress(OSError):  # Another run has finished the same work first.
                staging.rename(folder)
        finally:
            remove_tree(staging)
    return (folder,)


def _local_packages(spec: TemplateSpec) -> list[Path]:
    """Requirements that are given as absolute paths."""
    named = (name.rpartition("file://")[2] for name in spec.requirements)
    return [Path(name) for name in named if name.startswith("/")]


async def _install(spec: TemplateSpec, isolation: Isolation, python: str, target: Path) -> None:
    """In a sandbox of its own, which has the network but neither a cell's caches nor a writable project."""
    installer = replace(
        spec,
        workspace=target,
        writable=(),
        git_service=None,
        loopback=None,
        proxy_port=None,
        python=spec.python and python,
        readable=(*spec.readable, spec.workspace, *_local_packages(spec), *named_readable(spec)),
        sandbox=structs.replace(spec.sandbox, profile="network", writable=(), readable=()),
    )
    scratch = Scratch()
    try:
        confinement = confine(installer, isolation, scratch, spec.workspace)
        process = await asyncio.create_subprocess_exec(
            *confinement.prefix,
            *(python, "-I", str(INJECTED / "boot.py"), "install", str(target), *spec.requirements),
            env=confinement.environ,
            cwd=spec.workspace,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            output, _ = await process.communicate()
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
    finally:
        scratch.remove()
        remove_caches(target)
    if process.returncode:
        said = clip(printable(output.decode(errors="replace")).strip(), 2000)
        raise HarnessError(f"The `requirements` of harness.yaml could not be installed:\n{said}")
