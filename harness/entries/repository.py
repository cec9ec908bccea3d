"""Where a harness is: its folder, and the Git repository around it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from harness.base import home
from harness.base.errors import UsageError
from harness.base.layer import Layer
from harness.entries.exported import MANIFEST
from harness.entries.names import FOLDERS, IN_PLACE, place_of
from harness.git.command import Git, locate
from harness.git.worktree import exclude_folders

CONFIG = "harness.yaml"
MCP_FILE = ".mcp.json"
NESTED = ".harness"
COMPILED_PATHS = (CONFIG, "harness.lock", MCP_FILE, *FOLDERS.values())
MANIFESTS = (f".claude/{MANIFEST}", f".agents/{MANIFEST}")


def personal_folder() -> Path:
    return home.home() / "personal"


def has_files_in_place(folder: Path) -> bool:
    return any(os.path.lexists(folder / place) for place in IN_PLACE)


@dataclass(frozen=True)
class Repository:
    folder: Path
    top: Path
    prefix: str  # from `top` to `folder`: "" or, say, ".harness/"
    git: Git  # runs at `top`
    git_dir: Path
    common_dir: Path
    personal: bool = False
    # The folder of each layer that it is used with, its own too. Empty if it is used alone.
    layers: Mapping[Layer, str] = field(default_factory=dict, compare=False)
    unmade: bool = (
        False  # It has no harness.yaml, and is only the files that a project keeps for other agents.
    )

    @classmethod
    def open(cls, folder: Path | str, layers: Mapping[Layer, str] | None = None) -> "Repository":
        """The harness in `folder`, or in its `.harness`."""
        folder = Path(folder).expanduser().resolve()
        given, unmade = folder, False
        if not (folder / CONFIG).is_file():
            folder = folder if folder.name == NESTED else (folder / NESTED).resolve()
            unmade = not (folder / CONFIG).is_file()
        if unmade and not (has_files_in_place(folder.parent) or (folder.name == NESTED and layers)):
            raise UsageError(f"{given} has no {CONFIG}. Make a harness with `harness init {given}`.")
        found = locate(folder.parent if unmade else folder)
        if found is None:
            raise UsageError(f"{folder} is not in a Git repository. Run `harness init {folder}` to make one.")
        top, git_dir, common_dir = found
        prefix = "".join(f"{part}/" for part in folder.parts[len(top.parts) :])
        # The tracked `runs/.gitignore` is gone on an older branch.
        reason = "Git Harness: run logs stay on this machine."
        if not (unmade and layers):  # Then another layer keeps the logs.
            exclude_folders(common_dir, f"{prefix}runs", ("r-*", "evals", "evolve"), reason)
        personal = folder == personal_folder()
        return cls(folder, top, prefix, Git(top), git_dir, common_dir, personal, layers or {}, unmade)

    @property
    def layer(self) -> Layer:
        """One that is used alone is called by what it looks like."""
        alone: Layer = "personal" if self.personal else "project" if self.folder.name == NESTED else "team"
        return next((layer for layer, folder in self.layers.items() if folder == str(self.folder)), alone)

    @property
    def runs(self) -> Path:
        return self.folder / "runs"

    @property
    def paths(self) -> tuple[Path, ...]:
        """Every file and folder that makes up the harness, whether or not it exists yet."""
        whole = (self.folder,) if self.folder.name == NESTED else ()
        return (*whole, *(self.folder / name for name in (*COMPILED_PATHS, "evals", "runs")))

    @property
    def own(self) -> tuple[str, ...]:
        """The names in its folder that its tree holds."""
        return () if self.unmade else COMPILED_PATHS

    @property
    def beside(self) -> tuple[str, ...]:
        """The paths beside a project's `.harness/` that its tree holds too."""
        return (*IN_PLACE, *MANIFESTS) if self.folder.name == NESTED and self.prefix else ()

    def outer(self, path: str) -> str:
        """A path of the harness's tree, as one from the top of the repository."""
        in_place = self.beside and (place_of(path) or path in MANIFESTS)
        return (self.prefix.removesuffix(f"{NESTED}/") if in_place else self.prefix) + path

    def inner(self, path: str) -> str:
        """The reverse of `outer`. It is empty for a path that is no part of the harness."""
        for prefix in (self.prefix, self.prefix.removesuffix(f"{NESTED}/")):
            if self.outer(name := path.removeprefix(prefix)) == path:
                return name
        return ""

    def file(self, path: str) -> Path:
        return self.top / self.outer(path)

    @property
    def entry_paths(self) -> list[str]:
        """From the top, each file or folder that may hold entries."""
        return [self.outer(name) for name in (*FOLDERS.values(), *self.beside)]

    @property
    def tree_paths(self) -> list[str]:
        """From the top, all that its tree is made of."""
        return [self.outer(name) for name in (*self.own, *self.beside)]

    def head(self) -> str | None:
        """HEAD's commit; None while the branch is unborn."""
        return self.git.commit_of("HEAD")


def layers_of(repository: Repository) -> list[Repository]:
    """This harness, then those beside it. The personal one is absent until it has been made."""
    others = (
        layer_named(repository, layer)
        for layer, folder in repository.layers.items()
        if layer != repository.layer and (layer != "personal" or Path(folder, CONFIG).is_file())
    )
    return [repository, *others]


def layer_named(repository: Repository, layer: Layer | None) -> Repository:
    """Where an entry or an edit of that layer is. With no such layer beside it, that is this harness."""
    if layer is None or layer == repository.layer or layer not in repository.layers:
        return repository
    try:
        return Repository.open(repository.layers[layer], repository.layers)
    except UsageError as error:
        advice = " Or choose another with `harness use`." if layer == "team" else ""
        raise UsageError(f"The {layer} layer: {error}{advice}") from error


def cache_folder(repository: Repository, purpose: str) -> Path:
    """For files that can be made again."""
    return home.folder("cache", purpose, home.key_of(repository.folder))
