"""The files that a project keeps for Claude Code and Codex, as entries of its harness where they lie.

They are in the harness's tree under their own paths, so edits, the gate and evals treat them as any entry.
They never stop a run: one that cannot be read or is not trusted is left out, and named.
"""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness.entries import authorship, trees, trust
from harness.entries.compile import compile_tree
from harness.entries.entry import Problem
from harness.entries.guides import NAMES, RULES, find_guides
from harness.entries.names import IN_PLACE, place_of, root_of
from harness.entries.project import Project
from harness.entries.repository import Repository
from harness.git.objects import LINK, Blob, blob_id, write_blob

_FOLDERS = [place for place in IN_PLACE if not place.endswith(".md") and place != RULES]


def vetted(repository: Repository, tree: str, trusted: bool = False) -> tuple[str, list[str]]:
    """The tree from disk without what a person has yet to read or trust, and warnings of that."""
    entries = [e for e in compile_tree(repository, tree, strict=False).entries if e.in_place]
    if not entries:
        return tree, []
    changes = {} if authorship.tree_mark(repository.folder, tree).exists() else written(repository, tree)
    warnings = [
        authorship.warning(path, bool(kept)) for path, kept in changes.items() if place_of(path) in _FOLDERS
    ]
    code = [root_of(entry.path) for entry in entries if entry.code]
    if code and not (trusted or trust.allows_code_in_place(repository)):
        changes = {path: kept for path, kept in changes.items() if root_of(path) not in code}
        changes |= dict.fromkeys(code)
        named = ", ".join(code[:5]) + (f" and {len(code) - 5} more" if len(code) > 5 else "")
        warnings.append(f"Not loaded until `harness trust`, since they hold code: {named}.")
    return trees.overlay(repository, tree, changes), warnings


def written(repository: Repository, tree: str) -> dict[str, Blob | None]:
    """For each file that a cell may have written, the version to use in its place."""
    changes: dict[str, Blob | None] = {}
    for path, (mode, oid) in trees.files(repository, tree).items():
        if place_of(path) and mode != LINK:
            try:
                data = (file := repository.file(path)).read_bytes()
                used = authorship.reviewed_version(repository.top, [repository.common_dir], file, data)
            except OSError:  # It went after the tree was made.
                used = b""
            if blob_id(used, oid) != oid:
                changes[path] = (mode, write_blob(repository.git, used)) if used else None
    if not changes:
        authorship.tree_mark(repository.folder, tree).touch()
    return changes


def not_loaded(layers: Sequence[Repository], project: Project, workspace: Path) -> list[str]:
    """Each of the project's files for another agent that a run in `workspace` does not get, and why."""
    guides = find_guides(project, workspace, folders_with_guides(project))
    found, read = [guide.warning for guide in guides if guide.warning], {}
    for layer in (layer for layer in layers if layer.beside):
        tree, warnings = vetted(layer, trees.snapshot(layer))
        compiled = compile_tree(layer, tree, strict=False)
        found += [*warnings, *map(str, filter(is_about, compiled.problems))]
        read[layer.folder.parent] = {layer.file(root_of(e.path)) for e in compiled.entries if e.in_place}
    if not project.git_dirs:
        cause = "it is not in a Git repository. Run `git init`, or `harness import` it"
    elif not layers[0].layers:
        cause = "-H and HARNESS_DIR use one harness alone"
    else:
        cause = "only what is beside `.harness/`, or else at the top, is read in place. `harness import` it"
    tracked = (
        name.partition(f"/{place}/")[0]
        for name in project.files
        for place in _FOLDERS
        if f"/{place}/" in name
    )
    for folder in dict.fromkeys((project.root, workspace.resolve(), *map(project.root.joinpath, tracked))):
        others = ((folder / place, cause) for place in _FOLDERS if (folder / place).is_dir())
        for path, why in (*(_links(folder, read[folder]) if folder in read else others), *_settings(folder)):
            found.append(f"{os.path.relpath(path, project.root)} is not loaded: {why}.")
    return found


def is_about(problem: Problem) -> bool:
    """Whether it is about a file in place. Its path is absolute if it is not the nearest layer's."""
    return any(f"/{place}/" in f"/{problem.path}/" for place in IN_PLACE)


def folders_with_guides(project: Project) -> list[Path]:
    names = {name.rpartition("/")[2] for name in NAMES}
    return [(project.root / path).parent for path in project.files if path.rpartition("/")[2] in names]


def _settings(folder: Path) -> Iterator[tuple[Path, str]]:
    if (folder / ".claude/settings.json").is_file():
        yield folder / ".claude/settings.json", "its hooks and permissions belong under `hooks` and `sandbox`"


def _links(folder: Path, loaded: set[Path]) -> Iterator[tuple[Path, str]]:
    """A link to what is loaded anyway, as from `.claude/skills` to `.agents/skills`, is no loss."""
    above = {parent for path in loaded for parent in (path, *path.parents)}
    places = [folder / place for place in _FOLDERS]
    inside = (
        Path(at, name) for place in places for at, *names in os.walk(place) for name in (*names[0], *names[1])
    )
    for path in (*dict.fromkeys(place.parent for place in places), *places, *inside):
        if path.is_symlink() and path.resolve() not in above:
            yield path, "it is a link, which is not followed. Put the files themselves there"
