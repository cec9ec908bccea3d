"""`harness use`: the user's default harness."""

import hashlib
import os
import tempfile
from pathlib import Path

from harness.base import home
from harness.base.errors import HarnessError, UsageError
from harness.entries import trust
from harness.entries.compile import compile_tree
from harness.entries.discovery import set_default
from harness.entries.repository import CONFIG, NESTED, Repository
from harness.entries.trees import snapshot
from harness.features.sharing.pieces import slug
from harness.features.sharing.upstream import Address, is_remote, parse, transport
from harness.git.command import Git

_PLAIN = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.symlinks=false")


def use(source: str, workspace: Path) -> tuple[Repository, list[str]]:
    """The harness, and what it asks for that the user has not trusted it with."""
    address = parse(source, workspace)
    folder = Path(address.given)
    bare = (folder / "objects").is_dir() and (folder / "HEAD").is_file()
    repository = Repository.open(
        _clone(address) if is_remote(address.given) or address.ref or bare else folder
    )
    lacking = trust.missing(repository, compile_tree(repository, snapshot(repository)))
    set_default(repository.folder)
    return repository, lacking


def _clone(address: Address) -> Path:
    """A clone that is there already holds runs and pending edits, so it is left as it is."""
    parent = home.folder("harnesses")
    key = hashlib.sha256(f"{address.url}@{address.ref}".encode()).hexdigest()[:8]
    target = parent / slug(address.name, f"-{key}")
    if target.exists():
        return target
    with tempfile.TemporaryDirectory(dir=parent, prefix=".") as scratch:
        clone = Path(scratch, "clone")
        options = [
            "--quiet",
            "--no-local",
            "--no-recurse-submodules",
            *([f"--branch={address.ref}"] if address.ref else []),
        ]
        done = Git(parent).attempt(
            *_PLAIN,
            "clone",
            "--config=core.symlinks=false",
            *options,
            "--",
            address.given,
            str(clone),
            env=transport(),
        )
        if done.returncode:
            said = address.scrub(done.stderr.decode(errors="replace").strip())
            raise HarnessError(f"Could not clone {address.url}: {said}")
        if not (clone / CONFIG).is_file() and not (clone / NESTED / CONFIG).is_file():
            raise UsageError(
                f"{address.url} has no {CONFIG}. `harness add` takes entries from any repository."
            )
        Git(clone)("remote", "set-url", "--", Git(clone)("remote"), address.url)
        clone.rename(target)
    return target
