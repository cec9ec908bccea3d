"""Taking secrets out of files that enter or leave a harness."""

from dataclasses import replace

from harness.repo.documents import Unreadable, decode, decode_loosely
from harness.sharing.pieces import Piece
from harness.trajectory.redaction import Redactor


def redacted(data: bytes, redactor: Redactor) -> bytes:
    try:
        text, mark, encoding = decode(data)
    except Unreadable:  # large, binary or in an old encoding: a key in it is still ASCII
        text, mark, encoding = data.decode("latin-1"), b"", "latin-1"
    return mark + redactor.text(text).encode(encoding)


def without_secrets(piece: Piece, redactor: Redactor) -> Piece:
    """A private file may hold a key, which a commit would keep for ever. Other files keep every byte."""
    notes = []

    def cleaned(name: str, data: bytes) -> bytes:
        if not (secret := redactor.holds_secret(decode_loosely(data))):
            return data
        notes.append(f"{name} held {secret}, which is redacted in this copy.")
        return redacted(data, redactor)

    text = cleaned("It", piece.text)
    extra = {path: replace(file, data=cleaned(path, file.data)) for path, file in piece.extra.items()}
    return replace(piece, text=text, extra=extra, notes=(*piece.notes, *notes))
