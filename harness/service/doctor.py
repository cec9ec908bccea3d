"""Checking the set-up. Each finding says how to mend what is wrong."""

import asyncio
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from harness import __version__
from harness.base.conversation import Json
from harness.base.errors import HarnessError
from harness.base.settings import Config
from harness.entries import in_place, layers
from harness.entries.project import Project
from harness.entries.repository import Repository, layers_of
from harness.git.command import version
from harness.kernel import sandbox
from harness.kernel.interface import KernelSetup
from harness.kernel.template import start_template
from harness.models.catalog import Models
from harness.models.interface import ModelChoice, ModelError
from harness.models.trial import converse
from harness.runtime.sandboxes import template_spec
from harness.service.client import greet, shut_down
from harness.service.daemon import launch
from harness.trajectory.events import Terms

Status = Literal["ok", "warning", "failed"]
Verdict = tuple[Status, str]


@dataclass(frozen=True)
class Diagnosis:
    name: str
    status: Status
    detail: str


def examine(
    find: Callable[[], Repository], workspace: Path, model: str | None, base_url: str | None, trusted: bool
) -> list[Diagnosis]:
    usable: list[tuple[Repository, Config]] = []

    def harness() -> Verdict:
        repository = find()
        compiled = layers.on_disk(repository)
        if not trusted:  # Its settings name commands and servers, which the next checks would use.
            layers.require_trust(layers.parts_of(repository, compiled.trees))
        usable.append((repository, compiled.config))
        return "ok", ", ".join(f"{e.folder} ({e.layer})" for e in compiled.layers) or str(repository.folder)

    found = [_check("git", _git), _check("harness", harness)]
    if usable:
        repository, config = usable[0]
        unused = in_place.not_loaded(layers_of(repository), Project.at(workspace), workspace)
        found += [Diagnosis("instructions", "warning", each) for each in unused]
        found += asyncio.run(_model(config, model, base_url))
        found.append(_check("kernel", lambda: asyncio.run(_kernel(repository, config, workspace))))
    else:
        found += [
            Diagnosis(name, "warning", "Not checked: mend the harness.") for name in ("model", "kernel")
        ]
    return [*found, _check("sandbox", _sandbox), _check("daemon", _daemon)]


def _check(name: str, check: Callable[[], Verdict]) -> Diagnosis:
    try:
        return Diagnosis(name, *check())
    except (HarnessError, OSError) as error:
        return Diagnosis(name, "failed", str(error))


def _git() -> Verdict:
    number, said = version()
    if number < (2, 38):
        return "failed", f"{said}. Install Git 2.38 or later."
    return "ok", said


async def _model(config: Config, name: str | None, base_url: str | None) -> list[Diagnosis]:
    """Only a model that was named is called."""
    downloads: list[str] = []
    notices: list[str] = []

    def decline(question: str) -> bool:
        downloads.append(question.removesuffix(" Download it?"))
        return False

    models = Models(notices.append, decline)
    choice = ModelChoice(name or config.model, os.environ, base_url, None, config.models)
    try:
        info = (await models.open(choice)).info
        if (url := info.settings.base_url) and info.local and not await _listens(url):
            raise ModelError(f"Nothing answers at {url}. Start that server, or correct `base_url`.")
        because = f" ({info.chosen_because})" if info.chosen_because else ""
        words = [f"{info.name}{because}.", *notices]
        if not name:
            return [Diagnosis("model", "ok", " ".join([*words, "It was not called. --model tries it."]))]
        if "reasoning" in info.traits and not info.settings.thinking:
            choice = replace(choice, thinking="medium")
        tried = [Diagnosis(*each) async for each in converse(await models.open(choice))]
        return [Diagnosis("model", "ok", " ".join(words)), *tried]
    except (HarnessError, OSError) as error:
        if downloads:
            return [Diagnosis("model", "warning", f"{downloads[0]} The first run offers to get it.")]
        return [Diagnosis("model", "failed", str(error))]
    finally:
        await models.close()


async def _listens(url: str) -> bool:
    from urllib.parse import urlsplit

    parts = urlsplit(url)
    try:
        port = parts.port or (443 if parts.scheme == "https" else 80)
        (await asyncio.wait_for(asyncio.open_connection(parts.hostname, port), 5))[1].close()
    except OSError:
        return False
    return True


async def _kernel(repository: Repository, config: Config, workspace: Path) -> Verdict:
    async def refuse(name: str, args: dict[str, Json]) -> Json:
        raise HarnessError(f"{name} needs a run.")

    terms = Terms(sandbox=config.sandbox.profile)
    spec = template_spec(repository, config, Project.at(workspace), workspace, terms, os.environ, 1)
    template = await start_template(spec)
    try:
        kernel = await template.kernel(KernelSetup(workspace, 1), refuse)
        cell = await kernel.execute("import platform; print(platform.python_version())", 60)
    finally:
        await template.close()
    if cell.status != "ok":
        return "failed", f"A cell ended as {cell.status}. Check `kernel.python`. {cell.output}"
    return "ok", f"Python {cell.output.strip()} ran a cell (isolation: {template.isolation})."


def _sandbox() -> Verdict:
    isolation, fault = sandbox.best()
    if fault:
        return "warning", f"{fault} Cells run only with `--sandbox off` or a `sandbox.wrapper`."
    return "ok", f"This machine has one: {isolation}."


def _daemon() -> Verdict:
    if not launch.wanted():
        return "warning", "HARNESS_NO_DAEMON is set, so a run ends with its command. Unset it for long runs."
    if not (said := greet()):
        greet(start=True)
        shut_down(if_idle=True)
        return "ok", "None is running, and one starts when needed."
    if said["version"] != __version__:
        return "warning", f"It is version {said['version']}, not {__version__}. Run `harness shutdown`."
    return "ok", f"Process {said['pid']}."
