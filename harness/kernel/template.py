"""The warm process inside a sandbox, from which kernels are forked."""

import asyncio
import importlib
import importlib.util
import json
import os
import resource
import shutil
import sys
import weakref
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from harness.base.errors import HarnessError, UsageError
from harness.base.source import install_command
from harness.base.text import printable
from harness.git.vetting import Guarded
from harness.kernel import requirements, sandbox
from harness.kernel.access import INJECTED, Boundary, named_readable, spared
from harness.kernel.advice import Advice, ask_for
from harness.kernel.interface import (
    BUILT_IN,
    CommandResult,
    HostHandler,
    Isolation,
    Kernel,
    KernelSetup,
    Template,
    TemplateSpec,
)
from harness.kernel.network.loopback import Ledger, Loopback, Namespace, Shared
from harness.kernel.network.proxy import Proxy
from harness.kernel.output import Printed
from harness.kernel.processes import LINE_LIMIT, Line, TemplateEvent
from harness.kernel.repository import GitService
from harness.kernel.scratch import Scratch, sweep
from harness.kernel.toolchains import cache_home, cached_tools

BOOT = str(INJECTED / "boot.py")
START_SECONDS = 300  # A wrapper may have an image to fetch.
COMMAND_OUTPUT_LIMIT = 10_000


class WarmTemplate:
    def __init__(
        self,
        spec: TemplateSpec,
        line: Line,
        scratch: Scratch,
        isolation: Isolation,
        warning: str | None,
        boundary: Boundary | None,
        loopback: Loopback,
        git: GitService | None,
    ) -> None:
        self._loopback, self.git = loopback, git
        self.proxy = Proxy(spec.hosts or (), spec.environ, loopback) if spec.proxy_port else None
        self._spec, self._line, self._scratch, self._boundary = spec, line, scratch, boundary
        self.isolation, self.warning, self.scratch = isolation, warning, scratch.root
        self.outputs = spec.outputs
        self._kernels: weakref.WeakSet[Kernel] = weakref.WeakSet()
        self._closing: asyncio.Task[None] | None = None

    @property
    def alive(self) -> bool:
        return self._line.alive

    def beside(self, spec: TemplateSpec) -> TemplateSpec:
        own = self._spec
        return replace(
            spec, loopback=self._loopback.path, proxy_port=own.proxy_port, git_service=own.git_service
        )

    def _advise(self, code: str, output: str, failed: bool) -> str | None:
        if self.git and self.git.discard_hooks():
            return "[sandbox: Git's hooks stay as they were. What was written to .git/hooks is discarded.]"
        if self.proxy and (refusals := self.proxy.take_refusals()):
            ask = ask_for(next(iter(refusals)))
            return f"[sandbox: {'; '.join([*refusals.values()][:5])}. If you need it, ask with {ask}.]"
        if self.isolation == "none":
            return None
        return Advice(self._spec, self._boundary, code, output, failed).line()

    async def _read(self, limit: int, event: TemplateEvent) -> str:
        outputs, start = self.outputs, None
        if outputs.shown is None or self.isolation == "wrapper":  # A wrapper need not show any other folder.
            outputs = replace(outputs, shown=self._scratch.shared)
        if event.file:
            with suppress(HarnessError):  # The head and the tail are still worth having.
                start = await asyncio.to_thread(self._scratch.read, event.file)
        return await outputs.text(Printed(event.total, event.text, event.tail, start), limit)

    async def kernel(self, setup: KernelSetup, host: HostHandler) -> Kernel:
        from harness.kernel.forked import Calls, ForkedKernel, Wire  # slow: see `_meanwhile`

        if not self.alive or self._closing:
            raise HarnessError("The kernel did not start: its sandbox has ended.")
        process = self._line.new_process(partial(self._read, setup.output_limit))
        shell, channel = (self._scratch.shared / f"{process.number}.{end}" for end in ("shell", "calls"))
        kernel = ForkedKernel(process, Wire(shell), Calls(channel, host), self._scratch, self._advise)
        self._kernels.add(kernel)
        self._line.order(
            process.number,
            "start",
            folder=str(setup.folder.resolve()),
            seed=setup.seed,
            output_limit=setup.output_limit,
            shell=str(shell),
            channel=str(channel),
        )
        try:
            await kernel.begin(setup.context)
        except BaseException:
            await kernel.close()
            raise
        return kernel

    async def command(self, command: str, folder: Path, seconds: float) -> CommandResult:
        if not self.alive:
            raise HarnessError("The command did not start: its sandbox has ended.")
        process = self._line.new_process(partial(self._read, COMMAND_OUTPUT_LIMIT))
        try:
            where = str(folder.resolve())
            self._line.order(process.number, "start", folder=where, command=command)
            ended, _ = await asyncio.wait([process.exited], timeout=seconds)
            await process.kill()
            return CommandResult(process.exited.result() if ended else None, await process.output())
        finally:
            process.forget()

    def share(self, path: Path) -> Path:
        return self._scratch.share(path)

    def has(self, name: str) -> bool:
        return os.path.lexists(self._scratch.outbox / name)

    def take(self, name: str, destination: Path) -> None:
        self._scratch.take(name, destination)

    async def close(self) -> None:
        self._closing = self._closing or asyncio.create_task(self._close())
        await asyncio.shield(self._closing)

    async def _close(self) -> None:
        await self._line.close()
        if self.proxy:
            self.proxy.close()
        self._loopback.close()
        if self.git:
            await self.git.close()
        await asyncio.gather(*(kernel.close() for kernel in list(self._kernels)))
        await asyncio.to_thread(self._scratch.remove)


def _allow_many_descriptors() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (65_536, 10_240):  # macOS refuses the first, whatever its hard limit says.
        wanted = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        with suppress(ValueError, OSError):
            if 0 <= soft < wanted:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return


def _library(name: str) -> Path:
    found = importlib.util.find_spec(name)
    if found is None or found.origin is None:
        raise HarnessError(f"{name} is not installed. Install it with `{install_command()}`.")
    return Path(found.origin).parent


async def _compile_once() -> None:
    """Some installers write no bytecode, and a sandbox cannot: every start would compile IPython."""
    source = _library("IPython") / "core" / "interactiveshell.py"
    if not Path(importlib.util.cache_from_source(str(source))).exists() and os.access(source.parent, os.W_OK):
        quiet = asyncio.subprocess.DEVNULL
        command = (sys.executable, "-I", BOOT, "compile")
        await (await asyncio.create_subprocess_exec(*command, env={}, stdout=quiet, stderr=quiet)).wait()


def _loopback_for(spec: TemplateSpec, isolation: Isolation, scratch: Scratch) -> Loopback:
    if isolation not in BUILT_IN or spec.sandbox.profile == "network":
        return Loopback()
    if isolation == "sandbox-exec":
        return Shared()
    if isolation == "landlock":
        return Ledger(spec.loopback, scratch.root / "loopback")
    return Namespace(spec.loopback)


def _git_for(spec: TemplateSpec, isolation: Isolation, folder: Path) -> GitService | None:
    if spec.checkout is None or spec.sandbox.profile == "readonly":
        return None
    if any(map(spec.checkout.common_dir.is_relative_to, spec.hidden)):
        return None
    top, git_dir, common_dir = (sandbox.source_of(path, spec.stand_ins) for path in spec.checkout)
    if spec.stand_ins and (common_dir == spec.checkout.common_dir or common_dir.is_symlink()):
        return None  # A replay must not change the real repository.
    guarded = Guarded(top, git_dir, common_dir, spared(spec, spec.checkout.top))
    if isolation == "wrapper":  # Its programs are found inside it.
        return GitService(guarded, spec.checkout, folder, "git", sandbox.interpreter(spec))
    git = shutil.which("git", path=spec.environ.get("PATH")) or "/usr/bin/git"
    return GitService(guarded, spec.checkout, folder, git, sys.executable)


def _tools(spec: TemplateSpec, confinement: sandbox.Confinement) -> dict[str, str]:
    """Where each tool of the person's cache folder belongs in the sandbox's own."""
    theirs, own = cache_home(spec.environ), cache_home(confinement.environ)
    found = (*cached_tools(spec.environ), *named_readable(spec)) if confinement.boundary else ()
    return {str(own / path.relative_to(theirs)): str(path) for path in found if theirs in path.parents}


async def _spawn(
    spec: TemplateSpec, isolation: Isolation, scratch: Scratch, hatch: int | None
) -> tuple[Line, Boundary | None]:
    required = await requirements.required_folders(spec, isolation)
    added = requirements.added_folder(spec, isolation, scratch)
    libraries = _library("dill").parent
    spec = replace(spec, readable=(*spec.readable, *required, added, libraries))
    own = () if spec.sandbox.profile == "readonly" else (added,)
    confinement = sandbox.confine(spec, isolation, scratch, spec.workspace, own)
    environ = dict(confinement.environ)
    settings = {
        "pythonpath": environ.pop("PYTHONPATH", ""),  # It is for cells, not for our own imports.
        "kernels": spec.kernels,
        "packages": str(added),
        "required": list(map(str, required)),
        "libraries": str(libraries),
        "tag": sys.implementation.cache_tag,
        "ipython": str(scratch.output / ".ipython"),
        "outbox": str(scratch.outbox),
        "memory": spec.sandbox.memory,
        "processes": spec.sandbox.processes,
        "hatch": hatch,
        "tools": _tools(spec, confinement),
    }
    with (scratch.root / "log").open("wb") as log:
        process = await asyncio.create_subprocess_exec(
            *confinement.prefix,
            *(sandbox.interpreter(spec), "-u", BOOT, "serve", json.dumps(settings)),
            env=environ,
            cwd=spec.workspace,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=log,
            limit=LINE_LIMIT,
            pass_fds=() if hatch is None else (hatch,),
            start_new_session=True,  # With no terminal, a password prompt fails at once.
        )
    return Line(process), confinement.boundary


def _meanwhile(scratch: Scratch) -> None:
    """What the host can do while the template starts."""
    importlib.import_module("harness.kernel.forked")
    sweep(scratch.root.parent)


def _failure(spec: TemplateSpec, scratch: Scratch) -> HarnessError:
    with (scratch.root / "log").open("rb") as log:
        said = printable(log.read(2**16).decode(errors="replace")).strip()[-2000:]
    python = f" with kernel.python ({spec.python})" if spec.python else ""
    wrapper = " under sandbox.wrapper" if spec.sandbox.wrapper else ""
    return HarnessError(f"The kernel did not start{python}{wrapper}. {said or 'It printed nothing.'}")


async def start_template(spec: TemplateSpec) -> Template:
    if not spec.workspace.is_dir():
        raise UsageError(f"The workspace {spec.workspace} is not a folder.")
    _allow_many_descriptors()
    isolation, warning = sandbox.choose(spec)
    if isolation != "none":
        await _compile_once()
    scratch = Scratch()
    loopback = _loopback_for(spec, isolation, scratch)
    proxied = spec.hosts is not None and spec.sandbox.profile == "workspace"
    spec = replace(spec, loopback=loopback.path, proxy_port=loopback.proxy_port if proxied else None)
    try:
        if git := _git_for(spec, isolation, scratch.shared / "git"):
            spec = replace(spec, git_service=scratch.shared / "git")
        line, boundary = await _spawn(spec, isolation, scratch, loopback.hatch)
    except BaseException as error:
        loopback.close()
        scratch.remove()
        if isinstance(error, OSError):
            raise HarnessError(f"The kernel did not start: {error}") from error
        raise
    template = WarmTemplate(spec, line, scratch, isolation, warning, boundary, loopback, git)
    try:
        await asyncio.to_thread(_meanwhile, scratch)
        await asyncio.wait([line.ready], timeout=START_SECONDS)
        if not (line.ready.done() and line.ready.result()):
            raise _failure(spec, scratch)
        await loopback.started()
        if git:
            await git.start()
        if template.proxy:
            await template.proxy.start()
    except BaseException:
        await template.close()
        raise
    return template
