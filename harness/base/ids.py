"""Opaque ids: a letter for the kind of thing, and 64 random bits."""

import os


def new_id(kind: str) -> str:
    """`new_id("r")` names a run, `"e"` an edit, `"a"` an approval."""
    return f"{kind}-{os.urandom(8).hex()}"


def key_mark(salt: str, key: str) -> str:
    """Sixteen bits: enough to tell a person's keys apart, and too few to help find a random one."""
    import hashlib

    return hashlib.sha256(os.fsencode(salt + key)).hexdigest()[:4]
