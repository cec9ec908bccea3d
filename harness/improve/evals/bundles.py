"""Moving trees between machines as Git bundles, with no history and nothing written to their repository."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from harness.git.commits import whole, write_commit
from harness.improve.evals.case import File
from harness.repo.git import Git

_REF = "refs/heads/parcel"


def pack(sources: Sequence[Git], files: Sequence[File]) -> bytes:
    with tempfile.TemporaryDirectory(prefix="harness-bundle-") as scratch:
        git = Git(Path(scratch))
        git("init", "-q", "--bare", "--template=", f"--object-format={object_format(files[0].oid)}")
        stores = (
            source("rev-parse", "--path-format=absolute", "--git-path", "objects") for source in sources
        )
        Path(scratch, "objects/info/alternates").write_bytes(os.fsencode("\n".join(stores)))
        rows = (f"{f.mode} {'tree' if f.is_folder else 'blob'} {f.oid}\t{n}\n" for n, f in enumerate(files))
        tree = git("mktree", stdin="".join(rows).encode())
        write_commit(git, None, whole(tree), "Parcel\n", ref=_REF)
        return git.raw("bundle", "create", "-q", "-", _REF)


def unpack(git: Git, bundle: bytes) -> None:
    with tempfile.NamedTemporaryFile(dir=git.folder, suffix=".bundle") as file:
        file.write(bundle)
        file.flush()
        git("bundle", "unbundle", file.name)


def object_format(oid: str) -> str:
    return "sha256" if len(oid) == 64 else "sha1"
