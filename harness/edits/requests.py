"""What this clone knows of the team's side of an edit, without asking the remote."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from harness.base.files import write_whole
from harness.edits.edit import Edit, evidence_path
from harness.entries.repository import Repository
from harness.git.history import is_ancestor
from harness.git.refs import list_refs

PROPOSED = "refs/harness/proposed/"  # each edit's own commit, as it was when last pushed


@dataclass(frozen=True)
class Offered:
    """An edit was pushed, on this branch."""

    branch: str
    url: str | None = None  # of its request, or of the page that opens one


def note_offered(repository: Repository, edit: str, offered: Offered) -> None:
    with suppress(OSError):  # It has been sent all the same.
        _path(repository, edit).parent.mkdir(exist_ok=True)
        write_whole(_path(repository, edit), msgspec.json.encode(offered))


def offered(repository: Repository, edit: str) -> Offered | None:
    try:
        return msgspec.json.decode(_path(repository, edit).read_bytes(), type=Offered)
    except (OSError, msgspec.MsgspecError):
        return None


def unshared(repository: Repository, edit: Edit) -> str:
    """What to do about a revert that the team does not have yet, if this is one."""
    if edit.state != "reverted":
        return ""
    git, evidence = repository.git, repository.prefix + evidence_path(edit.id)
    for ref in list_refs(git, *(f"refs/remotes/*/{name}" for name in ("HEAD", "main", "master")))[::-1]:
        if git.resolve(f"{ref.commit}:{evidence}") and not is_ancestor(git, "HEAD", ref.commit):
            where = ref.name.removeprefix("refs/remotes/").removesuffix("/HEAD")
            return f"{where} still has this edit. Push the revert's commit, or open a request for it."
    return ""


def _path(repository: Repository, edit: str) -> Path:
    return repository.common_dir / "harness-requests" / f"{edit}.json"
