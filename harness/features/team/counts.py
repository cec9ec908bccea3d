"""`share_use`: exchanging counts of how entries are used, so that nobody prunes what another relies on."""

import hashlib

import msgspec

from harness.base.errors import HarnessError
from harness.base.text import count
from harness.edits.usage import SHARED, machine_file, own_counts
from harness.entries.compile import compile_tree
from harness.entries.repository import Repository
from harness.entries.trees import tree_at
from harness.features.team.branches import Remote, explained
from harness.git import remotes
from harness.git.commits import Content, write_commit
from harness.git.objects import FILE, blob_id, listed
from harness.git.refs import RefUpdate, update_refs


def exchange(repository: Repository, remote: Remote) -> str | None:
    """Says what was done. The remote's harness decides, so no name that the team lacks is sent."""
    agreed = compile_tree(repository, tree_at(repository, remote.base), strict=False)
    if not agreed.config.share_use:
        return None
    git = repository.git
    person = (git.setting("user.email") or machine_file(repository)).strip().lower()
    ref = SHARED + hashlib.sha256(person.encode(errors="replace")).hexdigest()[:16]
    counts = own_counts(repository, (f"{entry.kind}/{entry.name}" for entry in agreed.entries))
    data = msgspec.json.encode(counts)
    try:
        with explained("Counts of use were not exchanged"):
            update_refs(git, RefUpdate(ref, None))  # The remote may have dropped it.
            remotes.fetch(git, remote.name, [(f"{SHARED}*", f"{SHARED}*")])
            before = git.resolve(ref)
            files = listed(git, before) if before else {}
            if files.get(machine_file(repository)) != (FILE, blob_id(data, remote.base)):
                # With no parent, so that the ref shows no history of when the person worked.
                contents: dict[str, Content] = {**files, machine_file(repository): (FILE, data)}
                remotes.push(git, remote.name, write_commit(git, None, contents, "Count uses\n"), ref, before)
    except HarnessError as error:
        return str(error)
    return f"Shared counts of use from {count(counts.runs, 'run')}, with no text, as `share_use` asks."
