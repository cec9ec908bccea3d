"""Moving a lesson to another layer: a new edit there, with the same files and the same evidence.

An adopted entry stays where it is until that edit is adopted, so a rejection loses nothing.
"""

import dataclasses
import unicodedata
from collections.abc import Mapping, Sequence

from harness.base import home
from harness.base.errors import HarnessError, UsageError
from harness.base.layer import Layer
from harness.edits.decisions import accept, own_commits, reject
from harness.edits.edit import MOVED, Citation, Draft, Edit, Moved, Refused, cite_tool, evidence_path
from harness.edits.evidence import evidence_of, verify_evidence
from harness.edits.making import make_edit
from harness.edits.preparing import Author, prepare_edit
from harness.edits.states import all_edits, pending_edits
from harness.entries import trees
from harness.entries.entry import Entry
from harness.entries.frontmatter import read_entry
from harness.entries.layers import on_disk, parts_of, to_write_in
from harness.entries.names import kind_of, root_of
from harness.entries.project import Project
from harness.entries.repository import Repository, layers_of
from harness.entries.splice import splice
from harness.git.objects import Blob, listed

_NARROWER: dict[Layer, tuple[Layer, ...]] = {"project": ("personal",), "team": ("project", "personal")}
_MISSING = {
    "project": "This project has no harness. Make one with `harness init`.",
    "team": "You have no team harness. Choose one with `harness use`.",
}


def promote(repository: Repository, reference: str, to: Layer, project: Project) -> Edit:
    """A pending edit in `to`, for the entry that a narrower layer has. `reference` is a name or kind/name."""
    target = _destination(repository, to)
    source, entry = _find(repository, reference, to)
    key = f"{entry.kind}/{entry.name}"
    own = [edit for edit in all_edits(source) if edit.header.entry == key]
    if waiting := [edit.id for edit in own if edit.state == "pending"]:
        raise Refused(f"{key} has a pending edit, {waiting[0]}. Accept or reject that first.")
    try:
        prepare_edit(_author(source), Draft("delete", entry.kind, entry.name))
    except Refused as error:
        raise Refused(f"{key} cannot leave the {source.layer} layer: {error}") from error
    adopted = [edit for edit in own if edit.state == "adopted"]
    began = max((number for number, edit in enumerate(adopted) if edit.header.action == "create"), default=0)
    root = root_of(entry.path)
    files = listed(source.git, trees.snapshot(source), [root])
    return _copy(source, target, files, adopted[began:], project, entry.oid)


def redirect(source: Repository, edit: Edit, to: Layer, project: Project) -> Edit:
    """A pending edit that adds an entry becomes one in `to`, and is withdrawn where it was."""
    if to == edit.layer:
        return edit
    if edit.state != "pending" or edit.header.action != "create":
        raise Refused(
            f"{edit.id} stays in the {edit.layer} layer: only a pending edit that adds an entry can move. "
            f"`harness promote {edit.header.entry}` moves an entry."
        )
    if later := [each.id for each in pending_edits(source) if each.header.follows == edit.id]:
        raise Refused(f"{later[0]} builds on {edit.id}. Accept both, then use `harness promote`.")
    paths = set(own_commits(source, edit).paths) - {source.prefix + evidence_path(edit.id)}
    files = {source.inner(path): blob for path, blob in listed(source.git, edit.commit, paths).items()}
    made = _copy(source, _destination(source, to), files, [edit], project, None)
    reject(source, edit, f"It moved to the {to} layer, as {made.id}.", by=MOVED)
    return made


def finish_promotions(repository: Repository) -> list[str]:
    """Take each entry whose promotion was adopted out of the layer that it came from. Says what was done."""
    layers = {home.key_of(each.folder): each for each in layers_of(repository)}
    said: list[str] = []
    for target in layers.values() if len(layers) > 1 else ():
        for edit in all_edits(target):
            moved = edit.header.moved
            if edit.state == "adopted" and moved and moved.version and moved.source in layers:
                try:
                    said += filter(None, [_retire(layers[moved.source], target, edit, moved.version)])
                except HarnessError as error:
                    said.append(f"{edit.header.entry} is still in the {moved.layer} layer too: {error}")
    return said


def _retire(source: Repository, target: Repository, edit: Edit, version: str) -> str | None:
    author, header, origin = _author(source), edit.header, f"promote {edit.id}"
    entry = author.compiled.find(header.kind, header.name)
    if not entry or entry.oid != version or not _author(target).compiled.find(header.kind, header.name):
        return None
    if any(each.header.origin == origin for each in all_edits(source)):
        return None
    draft = Draft("delete", header.kind, header.name, reason=f"The {target.layer} layer has it now.")
    removal = make_edit(author, draft, cite_tool(origin))
    if author.config.adopt.get(header.kind) == "pr":
        return f"`harness propose {removal.id}` takes {header.entry} out of the {source.layer} layer."
    accept(source, removal, sign=author.config.sign)
    return f"{header.entry} has left the {source.layer} layer ({removal.id})."


def _author(layer: Repository) -> Author:
    """It sees that layer's entries alone, under the settings of all."""
    joined = on_disk(layer)
    return Author(layer, parts_of(layer, joined.trees)[layer], trusted_config=joined.config)


def _destination(repository: Repository, to: Layer) -> Repository:
    if not repository.layers:
        raise UsageError(
            "-H and HARNESS_DIR use one harness alone, so it has no other layer. Leave them out."
        )
    if to not in repository.layers:
        raise UsageError(_MISSING[to])
    return to_write_in(repository, to)


def _find(repository: Repository, reference: str, to: Layer) -> tuple[Repository, Entry]:
    wanted = unicodedata.normalize("NFC", reference.strip())
    parts = parts_of(repository, on_disk(repository).trees)
    found = {
        each.layer: (each, entries)
        for each, part in parts.items()
        if (entries := [e for e in part.entries if wanted in (e.name, f"{e.kind}/{e.name}", e.path)])
    }
    if layer := next((layer for layer in _NARROWER[to] if layer in found), None):
        source, entries = found[layer]
        if len(entries) > 1:
            raise UsageError(
                f"{reference!r} fits {' and '.join(f'{e.kind}/{e.name}' for e in entries)}. Give one."
            )
        if entries[0].in_place:
            raise UsageError(
                f"Other agents read {entries[0].path} where it is. Copy it with `harness import`."
            )
        return source, entries[0]
    if found:
        raise UsageError(f"{reference!r} is in the {next(iter(found))} layer already.")
    raise UsageError(
        f"No layer has an entry {reference!r}. `harness search` finds entries. "
        f"For one that is still pending, use `harness accept ID --to {to}`."
    )


def _copy(
    source: Repository,
    target: Repository,
    blobs: Mapping[str, Blob],
    edits: Sequence[Edit],
    project: Project,
    version: str | None,
) -> Edit:
    contents = source.git.blobs(oid for _, oid in blobs.values())
    files = {
        path: (mode, data or b"") for (path, (mode, _)), data in zip(blobs.items(), contents, strict=True)
    }
    path, kind = next((path, kind) for path in files if (kind := kind_of(path)))
    mode, data = files[path]
    if (entry := read_entry(kind, path, data)[0]) is None:
        raise Refused(f"{path} does not load. `harness check -H {source.folder}` says why.")
    if target.layer == "project" and entry.repos:
        if not project.matches(entry.repos):
            raise Refused(f"{kind}/{entry.name} is meant for {', '.join(entry.repos)}. Move it from there.")
        files[path] = mode, splice(data, path, body=None, fields={"repos": None})
    reason = " ".join(dict.fromkeys(edit.header.reason for edit in edits)).strip()
    earlier = (each for edit in edits if edit.header.moved for each in edit.header.moved.edits)
    moved = Moved(source.layer, home.key_of(source.folder), version, (*earlier, *(edit.id for edit in edits)))
    draft = Draft(
        "create",
        kind,
        entry.name,
        entry.body or entry.description,
        reason=reason or f"A person moved it from the {source.layer} layer.",
        expect=edits[-1].header.expect if edits else "",
        copy=files,
        moved=moved,
    )
    author = dataclasses.replace(_author(target), project=project)
    return make_edit(author, draft, _citation(source, edits))


def _citation(source: Repository, edits: Sequence[Edit]) -> Citation:
    """The events of all the edits, under the run of the first that has one."""
    for edit in edits:  # A new checksum must not vouch for what was altered under the old one.
        if problems := verify_evidence(source.git.blobs([edit.evidence])[0] or b"", edit.id):
            raise Refused(f"{problems[0]} Restore it from Git's history first.")
    if (first := next((edit.header for edit in edits if edit.header.run), None)) is None:
        return cite_tool("promote")
    events = {(e.header.run, event.seq): event for e in edits for event in evidence_of(source, e).events}
    return Citation(
        first.run, first.span, tuple(events.values()), first.log_sha256, first.model, first.origin
    )
