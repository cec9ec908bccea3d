"""What a family of runs works with: its harness, project, settings, keys and models."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path

from harness.base.layer import LAYERS
from harness.base.redaction import Redactor
from harness.base.run_settings import ModelSettings
from harness.base.settings import Adoption, Config
from harness.entries.entry import Compiled
from harness.entries.project import Project
from harness.entries.repository import Repository
from harness.models.catalog import Models
from harness.models.interface import Model, ModelChoice
from harness.runtime.secrets import Secrets
from harness.trajectory.store import Store


@dataclasses.dataclass(eq=False)
class Setup:
    repository: Repository  # the nearest layer, which keeps the logs
    parts: dict[Repository, Compiled]  # each layer by itself, as it was trusted
    config: Config  # as it was trusted when the family opened; only entries reload
    project: Project
    workspace: Path  # the root run's
    environ: Mapping[str, str] = dataclasses.field(repr=False)  # its client's, with that client's keys
    trusted: bool  # by --trust, whatever the harness asks for
    secrets: Secrets
    _catalog: Models

    def __post_init__(self) -> None:
        self.store = Store(self.repository.runs)
        self.key_variables = frozenset[str]()  # of the models that its runs have used
        self.left_out: list[str] = []  # a warning for each file in place that waits for a person
        self.tools: dict[Path, tuple[object, str]] = {}  # what was last said of a workspace's, and for whom
        self._models: dict[ModelSettings | str, Model] = {}
        self._projects = {self.workspace: self.project}

    @property
    def redactor(self) -> Redactor:
        """It knows the workspace's `.env` files as they stand now, so ask again after a cell."""
        return self.secrets.redactor(self.environ, self.key_variables)

    @property
    def adoptions(self) -> set[Adoption]:
        """The ways in which any layer asks for edits to be adopted."""
        modes = {mode for part in self.parts.values() for mode in part.config.adopt.values()}
        # A personal harness that is made during the run starts with this for memories.
        return modes | {"auto"} if len(self.repository.layers) > len(self.parts) else modes

    def source_of(self, has: Callable[[Config], bool]) -> Repository:
        """The layer that a setting came from. Its commands were trusted to run in that layer's folder."""
        by_precedence = sorted(self.parts, key=lambda each: LAYERS.index(each.layer))
        return next((each for each in by_precedence if has(self.parts[each].config)), self.repository)

    def project_at(self, workspace: Path) -> Project:
        if workspace not in self._projects:
            self._projects[workspace] = Project.at(workspace)
        return self._projects[workspace]

    async def model(self, settings: ModelSettings) -> Model:
        if settings not in self._models:
            known = {**self.config.models, settings.name: settings}
            self._models[settings] = await self._catalog.open(
                ModelChoice(settings.name, self.environ, known=known)
            )
        return self._models[settings]

    async def model_named(self, name: str) -> Model:
        if name not in self._models:
            choice = ModelChoice(name, self.environ, known=self.config.models)
            self._models[name] = await self._catalog.open(choice)
        return self._models[name]

    def set_environ(self, environ: Mapping[str, str]) -> None:
        """Use another client's keys from now on."""
        self.environ = environ
        self._models.clear()
