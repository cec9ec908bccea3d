"""`harness use`: the user's default harness."""

import hashlib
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
from harness.features.sharing.upstream import Address, is_remote, parse
from harness.git import remotes
from harness.git.remotes import TransferFailed
from harness.git.scratch import is_bare


def use(source: str, workspace: Path) -> tuple[Repository, list[str]]:
    """The harness, and what it asks for that the user has not trusted it with."""
    address = parse(source, workspace)
    folder = Path(address.given)
    bare = is_bare(folder)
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
        try:
            remotes.clone(address.given, clone, address.ref, remembered_as=address.url)
        except TransferFailed as failure:  # Its own words may hold a password.
            raise HarnessError(f"Could not clone {address.url}: {address.scrub(str(failure))}") from None
        if not (clone / CONFIG).is_file() and not (clone / NESTED / CONFIG).is_file():
            raise UsageError(
                f"{address.url} has no {CONFIG}. `harness add` takes entries from any repository."
            )
        clone.rename(target)
    return target
