"""Skills as files that kernels import: a copy named for its content, never the working tree."""

import os
import shutil
from pathlib import Path

from harness.base.errors import HarnessError
from harness.base.layer import Layer
from harness.entries.entry import Compiled, Entry
from harness.entries.layers import repositories_of
from harness.entries.names import root_of
from harness.entries.repository import Repository, cache_folder
from harness.entries.trees import files
from harness.git import lfs


def exports_folder(repository: Repository) -> Path:
    return cache_folder(repository, "skills")


def export_skills(repository: Repository, compiled: Compiled) -> dict[str, Path]:
    """Each skill's folder, by name. A folder appears whole or not at all."""
    root, folders = exports_folder(repository), dict[str, Path]()
    layers: list[Layer | None] = [each.layer for each in compiled.layers] or [None]
    for layer, (source, tree) in zip(
        layers, repositories_of(repository, compiled.trees).items(), strict=True
    ):
        skills = [entry for entry in compiled.entries if entry.kind == "skill" and entry.layer == layer]
        folders |= _export_all(source, tree, skills, root)
    return folders


def _export_all(repository: Repository, tree: str, skills: list[Entry], root: Path) -> dict[str, Path]:
    absent = {root_of(os.fsdecode(e.path.encode())): e.oid for e in skills if not (root / e.oid).is_dir()}
    names = {entry.oid: entry.oid for entry in skills}
    if absent:
        content: dict[str, dict[str, tuple[str, str]]] = {folder: {} for folder in absent}
        for path, item in files(repository, tree).items():
            if (folder := root_of(path)) in absent:
                content[folder][path.removeprefix(f"{folder}/")] = item
        oids = list({oid for items in content.values() for _, oid in items.values()})
        blobs = {
            oid: data and lfs.content_of(repository.git, repository.common_dir, data)
            for oid, data in zip(oids, repository.git.blobs(oids), strict=True)
        }
        for folder, oid in absent.items():
            # A file that LFS has not fetched stays a pointer, as in a checkout, but not for ever.
            if any(lfs.is_pointer(blobs[file] or b"") for _, file in content[folder].values()):
                names[oid] = f"{oid}-pointers"
            _export(root / names[oid], content[folder], blobs)
    return {entry.name: root / names[entry.oid] for entry in skills}


def _export(target: Path, items: dict[str, tuple[str, str]], blobs: dict[str, bytes | None]) -> None:
    draft = target.with_name(f".draft-{os.urandom(8).hex()}")
    try:
        for name, (mode, oid) in items.items():
            if (data := blobs[oid]) is None:
                raise HarnessError(f"Git lacks the object {oid} of a skill's {name}. Run `git fetch`.")
            path = draft / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
            path.chmod(0o555 if mode == "100755" else 0o444)
        draft.rename(target)
    except OSError:
        if not target.is_dir():  # else another process exported it first
            raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)
