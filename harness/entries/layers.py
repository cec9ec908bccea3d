"""The project's, the team's and the person's harness as one.

Each layer is a harness in a repository of its own, and is compiled and trusted by itself. The nearest is the
one that a command finds: it keeps the run's log. No layer's files are copied into another's repository.
"""

import functools
from collections.abc import Mapping
from dataclasses import replace

from msgspec import structs

from harness.base.layer import LAYERS, Layer, LayerTree, Trees
from harness.base.run_settings import KINDS
from harness.base.settings import Config
from harness.entries import in_place, layered_settings, trust
from harness.entries.compile import compile_tree
from harness.entries.entry import Compiled, Entry, Problem
from harness.entries.names import python_name
from harness.entries.project import Project
from harness.entries.repository import Repository, layer_named, layers_of
from harness.entries.trees import snapshot


def to_write_in(repository: Repository, layer: Layer | None) -> Repository:
    """As `layer_named`, but the personal harness is made if this is its first use."""
    if layer == "personal" and layer in repository.layers:
        from harness.entries.discovery import personal_harness

        personal_harness()
    return layer_named(repository, layer)


def on_disk(repository: Repository, project: Project | None = None, tree: str | None = None) -> Compiled:
    """Every layer as it is now. `tree` stands in for this harness's own files.

    Its settings are those under which an edit to `repository` is made and adopted.
    """
    found = {
        each: (each is repository and tree) or in_place.vetted(each, snapshot(each))[0]
        for each in layers_of(repository)
    }
    return compile_layers(repository, trees_of(found), project)


def trees_of(found: Mapping[Repository, str]) -> Trees:
    """From each layer's tree, the nearest first."""
    layers = (LayerTree(each.layer, str(each.folder), tree) for each, tree in found.items() if each.layers)
    return Trees(next(iter(found.values())), tuple(layers))


def repositories_of(repository: Repository, trees: Trees) -> dict[Repository, str]:
    """The reverse of `trees_of`. The nearest is `repository`, wherever that has moved since."""
    folders = {**repository.layers, **{each.layer: each.folder for each in trees.layers}}
    others = {Repository.open(each.folder, folders): each.tree for each in trees.layers[1:]}
    return {repository: trees.tree, **others}


def parts_of(repository: Repository, trees: Trees) -> dict[Repository, Compiled]:
    """Each layer by itself."""
    return {each: compile_tree(each, tree) for each, tree in repositories_of(repository, trees).items()}


def compile_layers(repository: Repository, trees: Trees, project: Project | None = None) -> Compiled:
    """In `project`, an entry that is meant for another project hides none that applies."""
    return _joined(repository, trees, project) if trees.layers else compile_tree(repository, trees.tree)


@functools.lru_cache(maxsize=16)
def _joined(repository: Repository, trees: Trees, project: Project | None) -> Compiled:
    layers = (structs.replace(trees.layers[0], tree=trees.tree), *trees.layers[1:])
    sources = parts_of(repository, trees)
    parts = dict(zip(layers, sources.values(), strict=True))
    config, overruled = _settings(sources, repository)
    entries = [replace(entry, layer=each.layer) for each, part in parts.items() for entry in part.entries]
    problems = [
        replace(problem, path=problem.path if each == layers[0] else str(source.file(problem.path)))
        for source, (each, part) in zip(sources, parts.items(), strict=True)
        for problem in (*part.problems, *overruled.get(each.layer, ()))
    ]
    return Compiled(layers[0].tree, config, _winners(entries, project), tuple(problems), layers=layers)


def _winners(entries: list[Entry], project: Project | None) -> tuple[Entry, ...]:
    def rank(entry: Entry) -> tuple[bool, bool, bool, int]:
        elsewhere = project is not None and not project.matches(entry.repos)
        teams_lock = entry.locked and entry.layer == "team"  # A lock of the project's must not undo it.
        return elsewhere, not teams_lock, not entry.locked, LAYERS.index(entry.layer or "project")

    rivals: dict[tuple[str, str], list[Entry]] = {}
    for entry in entries:
        name = python_name(entry.name) if entry.kind in ("skill", "agent") else entry.name
        rivals.setdefault((entry.kind, name.casefold()), []).append(entry)
    best = {key: found[0] if len(found) == 1 else min(found, key=rank) for key, found in rivals.items()}
    kept = (entry for key, found in rivals.items() for entry in found if entry.layer == best[key].layer)
    return tuple(sorted(kept, key=lambda entry: (KINDS.index(entry.kind), entry.name)))


def hidden_entries(repository: Repository, compiled: Compiled) -> list[Entry]:
    """Those that gave way to a different entry of the same name in another layer."""
    used = {(entry.path, entry.oid) for entry in compiled.entries}
    return [
        replace(entry, layer=each.layer)
        for each, part in parts_of(repository, compiled.trees).items()
        for entry in part.entries
        if (entry.path, entry.oid) not in used
    ]


def require_trust(parts: Mapping[Repository, Compiled], trusted: bool = False) -> None:
    """Of each layer for all that it asks, even what another layer overrules."""
    for repository, part in parts.items():
        trust.require(repository, part, trusted)


def settings_for_edits(parts: Mapping[Repository, Compiled], target: Repository) -> Config:
    """Those under which an edit to that layer is made and adopted."""
    return _settings(parts, target)[0]


def _settings(
    parts: Mapping[Repository, Compiled], first: Repository
) -> tuple[Config, dict[Layer, list[Problem]]]:
    """A project that has no harness.yaml has no say, and so bounds nothing that the person sets."""
    heard = (each for each in parts if not each.unmade)
    return layered_settings.join({each.layer: parts[each] for each in (first, *heard)})
