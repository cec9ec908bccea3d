"""An imported file's place said which project it was for. As an entry, it says so with `repos`."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from harness.entries.frontmatter import read_entry
from harness.entries.project import Project
from harness.entries.repository import NESTED, Repository
from harness.entries.splice import splice
from harness.features.sharing.copies import Copy, Transferred, left_out, slug

_HOMES = (".claude", ".codex", ".cursor", ".agents", ".config/opencode")
_TOOLS = frozenset({".claude", ".cursor", ".opencode", ".agents", ".codex", ".cursorrules"})
_MEMORY = re.compile(r"(?:^|/)projects/(-[^/]+|[A-Za-z]--[^/]+)/memory/")


def is_the_persons(path: Path) -> bool:
    """Their own settings, in their home or wherever a link there leads. `path` is not resolved."""
    homes = [Path.home() / name for name in _HOMES]
    if any(path.is_relative_to(home) or path.resolve().is_relative_to(home.resolve()) for home in homes):
        return True
    linked = (each for home in homes for each in (home, *home.glob("*")) if each.is_symlink())
    return any(e.resolve().is_relative_to(path.resolve()) for e in linked)


def project_of(path: Path, workspace: Path) -> Project | None:
    """The project whose files these are, if they are not the person's own or a loose collection."""
    if is_the_persons(path) or any("dotfiles" in part.lower() for part in path.parts):
        return None
    above = next((each.parent for each in (path, *path.parents) if each.name in _TOOLS), path)
    project = Project.at(above if above.is_dir() else above.parent)
    in_use = project.git_dirs or workspace.resolve().is_relative_to(project.root)
    return project if in_use and project.root != Path.home().resolve() else None


def scoped(copy: Copy, root: Path, project: Project | None, repository: Repository) -> Copy | Transferred:
    path = root / copy.origin
    if found := _MEMORY.search(path.as_posix()):
        if not (folder := next(_named_by(found[1], Path("/")), None)):
            return left_out(
                copy.origin, "It is for a project that is no longer at that path on this machine."
            )
        project = Project.at(folder)
        if repository.folder.name == NESTED and repository.common_dir not in project.git_dirs:
            return left_out(copy.origin, "It is about another project. Import it into your personal harness.")
        copy = replace(copy, name=slug(f"{copy.name}-{folder.name}")) if copy.name == "memory" else copy
    elif _TOOLS.isdisjoint(path.parts) and path.name not in ("AGENTS.md", "CLAUDE.md"):
        return copy
    if project is None or (repository.folder.name == NESTED and repository.common_dir in project.git_dirs):
        return copy
    name, file = next(iter(copy.files(copy.name).items()))
    entry = read_entry(copy.kind, name, file.data)[0] if copy.kind != "case" else None
    if entry is None or entry.repos:
        return copy
    fields = {"repos": [project.name]} | ({"name": copy.name} if "name" in entry.front_matter else {})
    note = f"It applies only in {project.name}. To use it everywhere, take out its `repos`."
    return replace(copy, text=splice(file.data, name, fields=fields), notes=(*copy.notes, note))


def _named_by(name: str, folder: Path) -> Iterator[Path]:
    """Claude Code names a project by its path, with a hyphen for all but letters and digits."""
    if not name:
        yield folder
    elif os.access(folder, os.R_OK | os.X_OK):
        for child in folder.iterdir():
            step = "-" + re.sub(r"[^A-Za-z0-9]", "-", child.name)
            if f"{name}-".startswith(f"{step}-") and child.is_dir():
                yield from _named_by(name.removeprefix(step), child)
