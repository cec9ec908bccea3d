"""Giving a scratch workspace its environment. The set-up runs in a sandbox that reaches the registries."""

import asyncio
import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from harness.base import home
from harness.base.settings import Config
from harness.base.text import clip
from harness.entries.project import Project
from harness.entries.repository import Repository
from harness.kernel import sandbox
from harness.kernel.interface import TemplateSpec
from harness.kernel.template import start_template
from harness.proof import workspaces
from harness.runtime.sandboxes import template_spec
from harness.trajectory.events import Terms
from harness.workspace import environments
from harness.workspace.environments import SetupFailed
from harness.workspace.recipes import Recipe, recipe_for

# With these, `uv run`, `poetry run` and `yarn` use what is installed and ask no registry.
_SETTLED = {"UV_NO_SYNC": "1", "POETRY_VIRTUALENVS_IN_PROJECT": "true", "YARN_ENABLE_GLOBAL_CACHE": "false"}
_INSTALLING = _SETTLED | {
    "UV_NO_SYNC": "0",
    "UV_LINK_MODE": "copy",  # A link would share its file with the installer's cache.
    "UV_PROJECT_ENVIRONMENT": ".venv",
    "POETRY_KEYRING_ENABLED": "false",
    "HUSKY": "0",
    "NODE_ENV": "development",
}


async def furnish(
    repository: Repository,
    config: Config,
    workspace: Path,
    environ: Mapping[str, str],
    *,
    setup: Sequence[str] | None = None,
    inside: str = "",
    commands: Iterable[str] = (),
    seen_as: Path | None = None,
) -> dict[str, str]:
    """Returns the variables that work there needs. Raises `SetupFailed`.

    `setup` stands in for what `recipe_for` works out from the files, `inside` and `commands`.
    `seen_as` is the path at which cells will see the workspace, if that is not its own.
    """
    recipe = recipe_for(workspace, inside, commands) if setup is None else Recipe(tuple(setup))
    if recipe is None or not recipe.commands:
        return {}
    spec = await asyncio.to_thread(_installer, repository, config, workspace, {**environ, **_INSTALLING})

    async def build() -> None:
        template = await start_template(spec)
        try:
            for command in recipe.commands:
                done = await template.command(command, workspace, config.limits.cell_seconds)
                if done.exit_code != 0:
                    ending = "timed out" if done.exit_code is None else f"ended with {done.exit_code}"
                    advice = "\nIt was worked out from the project's files. A case's `setup` replaces it."
                    said = f"The setup `{command}` {ending}. {clip(done.output.strip(), 1000)}".strip()
                    raise SetupFailed(said + (advice if recipe.detected else ""))
        finally:
            await template.close()

    # What one harness built, or a sandbox did, is never run by another, or outside one.
    facts = [str(repository.folder), sandbox.choose(spec)[0], *_toolchain(environ)]
    await environments.provide(workspace, recipe, build, home.folder("cache", "environments"), facts, seen_as)
    return _SETTLED


def _installer(
    repository: Repository, config: Config, workspace: Path, environ: Mapping[str, str]
) -> TemplateSpec:
    spec = command_spec(repository, config, workspace, environ, workspaces.out_of_sight(repository))
    # The first writable folder names the installers' caches, which all set-ups of a harness then share.
    shared = home.folder("cache", "setups", home.key_of(repository.folder))
    settings = structs.replace(spec.sandbox, writable=config.sandbox.writable)  # Attempts only read these.
    hosts = tuple(dict.fromkeys((*config.sandbox.hosts, "python", "node")))
    return replace(spec, sandbox=settings, hosts=hosts, writable=(shared, *spec.writable))


def command_spec(
    repository: Repository, config: Config, workspace: Path, environ: Mapping[str, str], hide: tuple[str, ...]
) -> TemplateSpec:
    """A sandbox for a set-up or a check, which may write in the workspace whatever the profile."""
    profile = config.sandbox.profile
    terms = Terms(sandbox="workspace" if profile == "readonly" else profile, hide=hide)
    spec = template_spec(repository, config, Project.at(workspace), workspace, terms, environ, 1)
    return replace(spec, kernels=False)


def _toolchain(environ: Mapping[str, str]) -> list[str]:
    found = filter(None, (shutil.which(name, path=environ.get("PATH")) for name in ("python3", "node")))
    return [f"{path} {path.stat().st_mtime_ns}" for path in (Path(each).resolve() for each in found)]


def without_project(environ: Mapping[str, str], top: Path) -> dict[str, str]:
    """An active environment of the real checkout would run today's code in place of the workspace's."""
    kept = dict(environ)
    for name in ("PATH", "PYTHONPATH", "NODE_PATH", "VIRTUAL_ENV"):
        paths = kept.pop(name, "").split(os.pathsep)
        if outside := [path for path in paths if path and not Path(path).is_relative_to(top)]:
            kept[name] = os.pathsep.join(outside)
    return kept
