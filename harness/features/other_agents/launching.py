"""Another agent's program in our sandbox, from its start until it ends or meets a limit."""

import asyncio
import contextlib
import os
import shutil
import signal
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from harness.base import home
from harness.base.conversation import Usage
from harness.base.errors import HarnessError
from harness.base.hosts import PRESETS
from harness.base.ids import new_id
from harness.base.run_settings import Limits
from harness.base.text import one_line
from harness.features.other_agents.adapters.interface import Adapter, Errand, Launch, Progress
from harness.kernel import sandbox
from harness.kernel.interface import TemplateSpec
from harness.kernel.scratch import Scratch, remove
from harness.kernel.template import start_template
from harness.kernel.toolchains import user_home
from harness.models import prices
from harness.trajectory import events as ev
from harness.trajectory.event import Event

_LONGEST_LINE = 64 << 20
_LOOK = 0.05  # seconds between looks at what it has spent


@dataclass(frozen=True)
class AgentResult:
    events: tuple[Event, ...]  # numbered from 2, with each reply's cost
    usage: Usage
    answer: str | None
    limit: str | None = None  # the one that ended it: cost, tokens, turns or seconds
    fault: str | None = None


def adapter_for(agent: str) -> type[Adapter]:
    if agent.startswith("acp:"):
        from harness.features.other_agents.adapters.acp import Acp

        return Acp
    from harness.features.other_agents.adapters.claude import Claude
    from harness.features.other_agents.adapters.codex import Codex

    return Claude if agent == "claude" else Codex


async def carry_out(errand: Errand, spec: TemplateSpec) -> AgentResult:
    """`spec` is the sandbox of its workspace. It is widened by the program, its login and its provider."""
    state = home.folder("attempts", new_id("a")).resolve()
    try:
        adapter = adapter_for(errand.agent)(errand, (own := state / "home"))
        own.mkdir()
        launch = await asyncio.to_thread(adapter.launch)
        if not (program := shutil.which(launch.command[0], path=errand.environ.get("PATH"))):
            raise HarnessError(
                f"{adapter.title} is not installed: there is no `{launch.command[0]}` on the PATH."
            )
        spec = await asyncio.to_thread(_widened, spec, launch, Path(program))
        for name in (name for name in spec.sandbox.readable if launch.unknown and name.startswith("~/")):
            (link := own / name[2:]).parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(user_home(errand.environ) / name[2:])
        template, scratch = await start_template(spec), Scratch()  # The template has the proxy.
        try:
            confined = await asyncio.to_thread(
                sandbox.confine,
                template.beside(spec),
                template.isolation,
                scratch,
                errand.folder,
                (own, *launch.logins),
            )
            with (state / "errors").open("wb") as errors:
                process = await asyncio.create_subprocess_exec(
                    *(*confined.prefix, program, *launch.command[1:]),
                    stdin=asyncio.subprocess.PIPE,
                    stdout=asyncio.subprocess.PIPE,
                    stderr=errors,
                    cwd=errand.folder,
                    env={**confined.environ, **launch.variables},
                    start_new_session=True,
                    limit=_LONGEST_LINE,
                )
            limit = await _follow(adapter, process, errand.limits)
        finally:
            await template.close()
            scratch.remove()
        return await asyncio.to_thread(_outcome, adapter, limit, errand.limits, state / "errors")
    finally:
        await asyncio.to_thread(remove, state)


def _widened(spec: TemplateSpec, launch: Launch, program: Path) -> TemplateSpec:
    settings = msgspec.structs.replace(spec.sandbox, env=(*spec.sandbox.env, *launch.keys))
    # A package index may have a release with the fix.
    listed = [host for host in spec.sandbox.hosts if host not in PRESETS] if launch.unknown else []
    named = [Path(word) for word in launch.command[1:] if os.path.isabs(word) and os.path.isfile(word)]  # noqa: PTH113, PTH117
    readable = (*spec.readable, *_installation(program), *named)
    return replace(spec, sandbox=settings, hosts=(*launch.hosts, *listed), readable=readable, kernels=False)


def _installation(program: Path) -> Iterator[Path]:
    real = program.resolve()
    yield program
    yield next((each for each in real.parents[::-1] if each.name == "node_modules"), real)
    if (program.parent.parent / "pyvenv.cfg").is_file():
        yield program.parent.parent


async def _follow(adapter: Adapter, process: asyncio.subprocess.Process, limits: Limits) -> str | None:
    """The limit at which it was ended, if any. Nothing that it started outlives this."""
    talking, began, pause = asyncio.ensure_future(adapter.talk(process)), time.monotonic(), _LOOK
    try:
        while not (await asyncio.wait([talking], timeout=pause))[0]:
            if limits.seconds is not None and time.monotonic() - began > limits.seconds:
                return "seconds"
            looked = time.monotonic()
            if limit := _passed(await asyncio.to_thread(adapter.progress), limits):
                return limit
            pause = min(max(_LOOK, 20 * (time.monotonic() - looked)), 1.0)
        talking.result()
        return None
    finally:
        talking.cancel()
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        await asyncio.gather(talking, process.wait(), return_exceptions=True)


def _priced(progress: Progress) -> tuple[list[Event], Usage]:
    """The last reply takes what the agent's own total has beyond the sum."""
    events, total, price = list(progress.log.events), progress.total, prices.listing(progress.log.model).price
    places = [n for n, event in enumerate(events) if isinstance(event, ev.Reply)]
    used = [event.usage for event in events if isinstance(event, ev.Reply)]
    used = [replace(each, cost_usd=prices.cost(each, 0, price) if price else None) for each in used]
    if total and used:
        known = [replace(each, cost_usd=each.cost_usd or 0.0) for each in used[:-1]]
        before = sum(known, Usage())
        less = Usage(
            -before.input_tokens, -before.output_tokens, -before.cached_tokens, -(before.cost_usd or 0)
        )
        used = [*known, total + less]
    for place, usage in zip(places, used, strict=True):
        events[place] = msgspec.structs.replace(events[place], usage=usage)
    return events, total or sum(used, Usage())


def _passed(progress: Progress, limits: Limits) -> str | None:
    events, usage = _priced(progress)
    replies = [event for event in events if isinstance(event, ev.Reply)]
    turns = sum(bool(each.usage.tokens) for each in replies) or len(replies)  # One request may give several.
    spent = {"cost": usage.cost_usd or 0, "tokens": usage.tokens, "turns": turns}
    most = {name: getattr(limits, name) for name in spent}
    return next((name for name in spent if most[name] is not None and spent[name] > most[name]), None)


def _outcome(adapter: Adapter, limit: str | None, limits: Limits, errors: Path) -> AgentResult:
    progress = adapter.progress()
    events, usage = _priced(progress)
    limit, fault = limit or progress.limit or _passed(progress, limits), progress.fault
    if limit == "seconds" and not any(isinstance(event, ev.Reply) for event in events):
        limit, fault = None, "its model gave no reply within the time limit"
    elif not (limit or fault) and progress.answer is None:
        fault = f"it ended with no answer. {errors.read_bytes()[-600:].decode(errors='replace')}"
    said = fault and f"{adapter.title} could not work: {one_line(fault, 700)}"
    return AgentResult(tuple(events), usage, progress.answer, limit, said)
