"""Where a harness is: its folder, and the Git repository around it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from harness.base import home
from harness.base.errors import UsageError
from harness.base.layer import Layer
from harness.entries.entry import FOLDERS
from harness.git.command import Git, locate
from harness.git.worktree import exclude_folders

CONFIG = "harness.yaml"
MCP_FILE = ".mcp.json"
NESTED = ".harness"
COMPILED_PATHS = (CONFIG, "harness.lock", MCP_FILE, *FOLDERS.values())


def personal_folder() -> Path:
    return home.home() / "personal"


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

    @classmethod
    def open(cls, folder: Path | str, layers: Mapping[Layer, str] | None = None) -> "Repository":
        """The harness in `folder`, or in its `.harness`."""
        folder = Path(folder).expanduser().resolve()
        if not (folder / CONFIG).is_file():
            if not (folder / NESTED / CONFIG).is_file():
                raise UsageError(f"{folder} has no {CONFIG}. Make a harness with `harness init {folder}`.")
            folder = (folder / NESTED).resolve()
        found = locate(folder)
        if found is None:
            raise UsageError(f"{folder} is not in a Git repository. Run `harness init {folder}` to make one.")
        top, git_dir, common_dir = found
        prefix = "".join(f"{part}/" for part in folder.parts[len(top.parts) :])
        # The tracked `runs/.gitignore` is gone on an older branch.
        reason = "Git Harness: run logs stay on this machine."
        exclude_folders(common_dir, f"{prefix}runs", ("r-*", "evals", "evolve"), reason)
        personal = folder == personal_folder()
        return cls(folder, top, prefix, Git(top), git_dir, common_dir, personal, layers or {})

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

    def head(self) -> str | None:
        """HEAD's commit; None while the branch is unborn."""
        return self.git.commit_of("HEAD")


def cache_folder(repository: Repository, purpose: str) -> Path:
    """For files that can be made again."""
    return home.folder("cache", purpose, home.key_of(repository.folder))
