"""`harness import`: another tool's files, made into this harness's own entries."""

import os
from pathlib import Path

from harness.base import home
from harness.base.errors import UsageError
from harness.base.text import count
from harness.entries.lock import Pin
from harness.entries.repository import MCP_FILE, Repository
from harness.features.sharing.draft import Draft
from harness.features.sharing.pieces import (
    Item,
    Piece,
    Report,
    digest,
    followed,
    renames_among,
    without_secrets,
)
from harness.features.sharing.recognition import recognise
from harness.features.sharing.servers import join_servers
from harness.features.sharing.shelf import Shelf, exported_under, in_folder
from harness.runtime.secrets import redactor_for


def import_path(repository: Repository, path: Path) -> Report:
    draft, path = Draft(repository), path.resolve()
    root = path if path.is_dir() else path.parent
    shelf = _shelf(repository, root, None if path.is_dir() or path.name.lower() == "skill.md" else path.name)
    haul = recognise(shelf)
    if not haul.pieces and not haul.servers:
        said = f"{path} has no skills, agents, commands, rules, memories or MCP servers to import."
        raise UsageError("\n".join([said, *(f"  {i.origin}: {' '.join(i.notes)}" for i in haul.left[:20])]))
    redactor = redactor_for(draft.config, root, os.environ)
    draft, items = _take_all(draft, [without_secrets(p, redactor) for p in haul.pieces], shelf, root)
    present = draft.files([MCP_FILE])
    joined, servers = join_servers(present.get(MCP_FILE), draft.config.mcp, haul.servers)
    if joined:
        draft.put(present, {MCP_FILE: joined})
    new = sum(item.outcome in ("added", "renamed", "updated") for item in items + servers)
    return draft.commit(f"Import {count(new, 'item')} from {shelf.name}", items + servers + haul.left)


def _shelf(repository: Repository, root: Path, only: str | None) -> Shelf:
    """The harness's own files, and copies that were exported, are nothing to import."""
    if not (root / (only or "")).exists():
        raise UsageError(f"There is no {root / (only or '')}.")
    own = {*repository.paths, home.home(), *exported_under(root)}
    return in_folder(root, own.__contains__, only)


def _take_all(draft: Draft, pieces: list[Piece], shelf: Shelf, root: Path) -> tuple[Draft, list[Item]]:
    known = {(pin.kind, pin.origin): pin.name for pin in draft.imported.values()}
    renames = renames_among((piece, known.get((piece.kind, piece.origin), piece.name)) for piece in pieces)
    taken = [followed(piece, renames) for piece in pieces]
    for _ in range(len(pieces) + 1):  # An entry that follows a renamed one may then clash in its turn.
        items = [_take(draft, piece, shelf, root) for piece in taken]
        renames = renames_among(zip(pieces, (item.name for item in items), strict=True))
        if (again := [followed(piece, renames) for piece in pieces]) == taken:
            return draft, items
        draft, taken = Draft(draft.repository), again
    raise UsageError("The names of these entries cannot be settled. Import a folder at a time.")


def _take(draft: Draft, piece: Piece, shelf: Shelf, root: Path) -> Item:
    # An id of the file's place, because the path itself would name the person's home.
    source = f"file:{home.key_of(root / piece.origin)}"
    kin = [pin for pin in draft.imported.values() if pin.kind == piece.kind]
    pin = next((pin for pin in kin if pin.url == source), None)
    # On a teammate's machine the place differs, and the content tells.
    pin = pin or next(
        (p for p in kin if p.origin == piece.origin and p.hash == digest(piece.files(p.name))), None
    )
    if pin is None:
        item, files, _ = draft.place(piece, shelf.name)
        if item.outcome != "unchanged":
            pin = Pin(piece.kind, item.name, source, piece.origin, digest(files))
            draft.imported[pin.label] = pin
        return item
    ours, theirs = draft.files_of(pin), piece.files(pin.name)
    if ours == theirs or (ours and digest(theirs) == pin.hash):
        return Item("unchanged", piece.origin, pin.kind, pin.name)
    if ours and digest(ours) != pin.hash:
        cause = "It has changed both here and in the source. This harness's version stays."
        return Item("left out", piece.origin, pin.kind, pin.name, (cause,))
    draft.put(ours, theirs)
    draft.imported[pin.label] = Pin(
        pin.kind, pin.name, source, piece.origin, digest(theirs), unknown=pin.unknown
    )
    return Item("updated" if ours else "added", piece.origin, pin.kind, pin.name, piece.notes)
