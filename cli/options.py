"""Options that many commands share."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

if TYPE_CHECKING:
    from harness.entries.repository import Repository

Handler = Callable[..., Any]


class Place(msgspec.Struct, frozen=True):
    """Where a command works: `-H` and `-C`."""

    harness: Path | None
    workspace: Path

    def repository(self) -> "Repository":
        from harness.entries.discovery import find_harness

        return find_harness(self.harness, self.workspace)

    def under_test(self, always: bool = False) -> "Repository":
        """A project with only files for other agents means those, if they have cases or `always`."""
        from harness.entries.repository import layer_named

        project = layer_named(repository := self.repository(), "project")
        meant = project.unmade and (always or (project.folder / "evals").is_dir())
        return project.open(project.folder) if meant else repository

    def run(self, reference: str) -> "tuple[Repository, str]":
        """The harness, and the id of the run that an id, a prefix, a name or `last` refers to."""
        from harness.trajectory.store import Store

        repository = self.repository()
        return repository, Store(repository.runs).resolve(reference, self.workspace)


def located(handler: Handler) -> Handler:
    """Adds `-H`, `-C` and `--json`. The handler gets `place` and `as_json`."""
    folder = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)

    @click.option("-H", "--harness", "harness_dir", type=folder, metavar="DIR", help="The harness to use.")
    @click.option("-C", "--workspace", type=folder, metavar="DIR", help="Work here, not in this folder.")
    @click.option("--json", "as_json", is_flag=True, help="Print JSON.")
    @functools.wraps(handler)
    def wrapper(harness_dir: Path | None, workspace: Path | None, **rest: Any) -> Any:
        return handler(place=Place(harness_dir, workspace or Path.cwd()), **rest)

    return wrapper


def with_model(handler: Handler) -> Handler:
    """Adds `--model` and `--base-url`."""
    handler = click.option("--base-url", metavar="URL", help="An OpenAI-compatible server.")(handler)
    return click.option("--model", metavar="NAME", help="A litellm name, `local`, or a key of `models`.")(
        handler
    )


def with_trust(handler: Handler) -> Handler:
    """Adds `--trust`, for a command that runs a harness's code or uses its settings."""
    return click.option("--trust", is_flag=True, help="Trust this harness for this command.")(handler)
