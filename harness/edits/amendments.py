"""Which adopted edits a person has changed. A clean merge with another edit is no change."""

from collections import Counter
from collections.abc import Mapping, Sequence

from harness.base.errors import UsageError
from harness.edits.edit import EVIDENCE, Edit, evidence_path
from harness.edits.evidence import evidence_of
from harness.entries.repository import Repository
from harness.git.history import Commit, log, patch_text


def amended_among(
    repository: Repository, head: str, suspects: Sequence[Edit], known: Mapping[str, Edit]
) -> set[str]:
    """`suspects` are adopted edits whose files are not as they wrote them, and `known` are all, by id."""
    if not suspects:
        return set()
    prefix, folder = repository.prefix, repository.prefix + EVIDENCE
    paths = sorted({path for edit in suspects for path in _entry_paths(repository, edit)})
    commits = log(repository.git, [head], [*paths, folder], files=True, merges=False, every_side=True)
    by_id = {commit.id: commit for commit in commits}
    # An edit or a revert always adds or removes evidence.
    by_hand = {
        (path, change.before)
        for commit in commits
        if not any(path.startswith(folder) for path in commit.files)
        for path, change in commit.files.items()
    }
    found = set()
    for edit in suspects:
        commit = by_id.get(edit.commit)
        landed = {path: each.after for path, each in commit.files.items()} if commit else {}
        own = _entry_paths(repository, edit)
        if not commit or any((path, landed.get(path)) in by_hand for path in own):
            found.add(edit.id)
        elif any(landed.get(path) != edit.changes[repository.inner(path)] for path in own):
            together = [
                other
                for other in known.values()
                if prefix + evidence_path(other.id) in commit.files and other.changes.keys() & edit.changes
            ]
            if _reworded(repository, commit, together):
                found.add(edit.id)
    return found


def _entry_paths(repository: Repository, edit: Edit) -> list[str]:
    return [repository.outer(path) for path in edit.changes if not path.startswith("evals/")]


def _reworded(repository: Repository, commit: Commit, edits: list[Edit]) -> bool:
    """Whether the commit adds or removes other lines than these edits of one entry do."""
    files = [(repository.outer(p), change) for edit in edits for p, change in edit.header.files.items()]
    merged = len(edits) > 1 or any(p in commit.files and commit.files[p].before != c.before for p, c in files)
    if not (merged and commit.parents):
        return True
    try:
        made = "\n".join(evidence_of(repository, edit).header.patch for edit in edits)
    except UsageError:
        return True
    return _net(made) != _net(patch_text(repository.git, commit.parents[0], commit.id, {p for p, _ in files}))


def _net(patch: str) -> Counter[str]:
    lines = [line for line in patch.split("\n") if not line.startswith(("+++ ", "--- "))]
    net = Counter(line[1:] for line in lines if line.startswith("+"))
    net.subtract(line[1:] for line in lines if line.startswith("-"))
    return net
