"""Keeping newcomers pointed at each other when a clash renames one: the old name is another entry's here."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from harness.conversation import Json
from harness.repo.documents import decode, decode_loosely, load_yaml, read_text
from harness.repo.frontmatter import read_entry
from harness.repo.names import python_name
from harness.repo.splice import splice
from harness.sharing.pieces import Piece

Renames = Mapping[tuple[str, str], str]  # the name here, by the kind and the name in the source
_MENTION = re.compile(r"""(?<![\w./-])(skill|agent)s(?:\.(\w+)(?![\w-])|\[\\?["']([^"'\\\n]+))""")


def renames_among(named: Iterable[tuple[Piece, str]]) -> Renames:
    """From each piece and its name here. A name that the source itself has twice points to neither."""
    pairs = [((piece.kind, piece.name), name) for piece, name in named if piece.kind in ("skill", "agent")]
    uses = Counter(key for key, _ in pairs)
    return {key: name for key, name in pairs if name != key[1] and uses[key] == 1}


def followed(piece: Piece, renames: Renames) -> Piece:
    """The piece with the new names in its keys and its text. A skill's or case's other files stay."""
    if not renames:
        return piece
    attributes = {(kind, python_name(old)): python_name(new) for (kind, old), new in renames.items()}

    def mention(found: re.Match[str]) -> str:
        old = found[2] or found[3]
        return found[0].removesuffix(old) + (attributes if found[2] else renames).get((found[1], old), old)

    text, mark, encoding = decode(piece.text)
    data = mark + _MENTION.sub(mention, text).encode(encoding)
    if fields := _fields(piece, renames):
        data = splice(data, _path(piece), fields=fields)
    notes = ["It now uses the new names of the entries that were renamed."] if data != piece.text else []
    for path, file in piece.extra.items():
        if _MENTION.sub(mention, said := decode_loosely(file.data)) != said:
            notes.append(f"{path} still uses the old name of an entry that was renamed. Change it.")
    return replace(piece, text=data, notes=(*piece.notes, *notes))


def needs(piece: Piece) -> list[tuple[str, str]]:
    """The kind and name of each entry that its keys name."""
    return [(kind, name) for kind, names in _named(piece).values() for name in names]


def _fields(piece: Piece, renames: Renames) -> dict[str, Json]:
    fields: dict[str, Json] = {}
    for key, (kind, names) in _named(piece).items():
        if (new := [renames.get((kind, name), name) for name in names]) != list(names):
            fields[key] = new[0] if piece.kind == "case" else new
    return fields


def _named(piece: Piece) -> dict[str, tuple[str, tuple[str, ...]]]:
    if piece.kind != "case":
        entry = read_entry(piece.kind, _path(piece), piece.text)[0]
        return {"skills": ("skill", entry.skills or ()), "agents": ("agent", entry.agents)} if entry else {}
    agent = load_yaml(read_text(piece.text)).value.get("agent")
    return {"agent": ("agent", (agent,))} if isinstance(agent, str) else {}


def _path(piece: Piece) -> str:
    return f"skills/{piece.name}/SKILL.md" if piece.kind == "skill" else piece.name + piece.suffix
