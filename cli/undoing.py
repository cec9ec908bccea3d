"""What an undo did, in words."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness.service.undo import Undone

_LISTED = 50


def lines_of(undone: "Undone", command: str) -> Iterator[tuple[str, str | None]]:
    """Each with its colour. `command` is how the person asks for an undo."""
    verbs = ("Would restore", "Would remove") if undone.dry_run else ("Restored", "Removed")
    if undone.redo:
        yield f"This {'would take' if undone.dry_run else 'takes'} back the last undo.", None
    for verb, paths in zip(verbs, (undone.restored, undone.removed), strict=True):
        yield from ((f"{verb} {path}", None) for path in paths[:_LISTED])
        if len(paths) > _LISTED:
            yield f"{verb} {len(paths) - _LISTED:,} more files", None
    for clash in undone.clashes:
        yield f"Clash in {clash.path}: {clash.reason}.", "yellow"
    did = bool(undone.restored or undone.removed)
    if undone.clashes:
        yield f"Your changes are kept. `{command} --to {undone.to} --force` puts those files back too.", None
    elif not did:
        yield "No file needs putting back.", None
    if did and not undone.dry_run:
        yield f"`{command}` again takes this back.", None
    if undone.earlier and not undone.redo:
        yield f"`{command} --to {undone.earlier}` goes back to an earlier message.", None
