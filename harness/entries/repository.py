"""Where a harness is: its folder, and the Git repository around it."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from harness.base.errors import UsageError
from harness.base.home import home
from harness.entries.entry import FOLDERS
from harness.git.command import Git

CONFIG = "harness.yaml"
MCP_FILE = ".mcp.json"
NESTED = ".harness"
COMPILED_PATHS = (CONFIG, "harness.lock", MCP_FILE, *FOLDERS.values())


def personal_folder() -> Path:
    return home() / "personal"


def locate(folder: Path) -> tuple[Path, Path, Path] | None:
    """The top, Git folder and common folder of the work tree around `folder`, if there is one."""
    done = Git(folder).attempt(
        "rev-parse", "--path-format=absolute", "--show-toplevel", "--git-dir", "--git-common-dir"
    )
    said = os.fsdecode(done.stderr).strip()
    if done.returncode and "not a git repository" not in said and "work tree" not in said:
        raise UsageError(f"Git cannot read {folder}: {said}")
    if done.returncode:
        return None
    top, git_dir, common_dir = (Path(os.fsdecode(line)).resolve() for line in done.stdout.splitlines())
    return top, git_dir, common_dir


def _exclude_runs(common_dir: Path, prefix: str) -> None:
    """Keep logs out of `git add` on every branch. The tracked `runs/.gitignore` is gone on an older one."""
    runs, path = re.sub(r"[\\*?\[]", r"\\\g<0>", f"/{prefix}runs"), common_dir / "info" / "exclude"
    lines = os.fsencode("".join(f"{runs}/{name}/\n" for name in ("r-*", "evals", "evolve")))
    with suppress(OSError):  # Nobody can stage files in a repository that cannot be written.
        path.parent.mkdir(exist_ok=True)
        if not path.exists() or lines not in path.read_bytes():
            with path.open("ab") as file:
                file.write(b"\n# Git Harness: run logs stay on this machine.\n" + lines)


@dataclass(frozen=True)
class Repository:
    folder: Path
    top: Path
    prefix: str  # from `top` to `folder`: "" or, say, ".harness/"
    git: Git  # runs at `top`
    git_dir: Path
    common_dir: Path
    personal: bool = False

    @classmethod
    def open(cls, folder: Path | str) -> "Repository":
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
        _exclude_runs(common_dir, prefix)
        return cls(folder, top, prefix, Git(top), git_dir, common_dir, folder == personal_folder())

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
        return self.git.resolve("HEAD^{commit}")
