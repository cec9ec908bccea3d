"""Holding a draft against the repository, and working out its files, before anything is written."""

import dataclasses
import functools
import hashlib
import json
import os
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from harness.base.redaction import Redactor
from harness.base.settings import Config
from harness.edits import contents
from harness.edits.contents import check_new_cases
from harness.edits.edit import Blob, Change, Draft, Edit, Refused
from harness.edits.patches import added_text, patch_of
from harness.edits.states import all_edits
from harness.entries.entry import Compiled, Entry
from harness.entries.frontmatter import read_entry
from harness.entries.layers import to_write_in
from harness.entries.lock import added_entries
from harness.entries.names import entry_path, kind_of, name_of, root_of
from harness.entries.project import Project, applies, without_id
from harness.entries.repository import Repository, layer_named, layers_of
from harness.entries.words import telling, words
from harness.git import lfs
from harness.git.objects import blob_id, listed
from harness.git.worktree import is_known, uncommitted
from harness.runtime.secrets import redactor_for

_NEAR = 0.6  # of their words in common
_NAMED = 3


def near(body: str, entries: Iterable[Entry]) -> list[Entry]:
    """The entries whose words are most like these. Words cannot tell whether they state the same fact."""
    new = _terms(body)
    shares = [(len(new & (old := _terms(e.body))) / (len(new | old) or 1), e) for e in entries]
    close = sorted((pair for pair in shares if pair[0] >= _NEAR), key=lambda pair: -pair[0])
    return [entry for _, entry in close[:_NAMED]]


def digest_of(draft: Draft) -> str:
    """Equal for two edits with the same effect. A new name or spacing does not make a text new."""
    text = " ".join((draft.body or "").casefold().split())
    named = None if text else [draft.action, draft.name, draft.description]
    effect = [draft.kind, named, text, dict(draft.files), dict(draft.fields)]
    return hashlib.sha256(json.dumps(effect, sort_keys=True, default=str).encode()).hexdigest()


@functools.lru_cache(maxsize=20_000)
def _terms(text: str) -> frozenset[str]:
    found = words(text)
    labels = (word for word in found if len(word) == 1 and word not in "ast")
    return frozenset({*labels, *(word.removesuffix("s") for word in telling(found))})


@dataclass(frozen=True)
class Author:
    """What the maker of an edit sees."""

    repository: Repository
    compiled: Compiled
    environ: Mapping[str, str] = dataclasses.field(default_factory=lambda: dict(os.environ), repr=False)
    project: Project | None = None  # a new memory is scoped to it, if the harness lies outside
    pending: Collection[str] = ()  # the edits that `compiled` includes
    trusted_config: Config | None = None  # a run keeps the configuration that it began with
    run_redactor: Redactor | None = dataclasses.field(default=None, repr=False)

    @property
    def config(self) -> Config:
        return self.trusted_config or self.compiled.config

    @functools.cached_property
    def redactor(self) -> Redactor:
        workspace = self.project.root if self.project else self.repository.top
        return self.run_redactor or redactor_for(self.config, workspace, self.environ)


@dataclass(frozen=True)
class Prepared:
    draft: Draft  # as it will be made: redacted, and scoped to its project
    parent: str
    follows: str | None  # the pending edit whose commit `parent` is
    files: Mapping[str, bytes | None]  # those that change, from the harness's folder
    changes: dict[str, Change]
    afterwards: Mapping[str, bytes]  # all the files of an entry that is updated; otherwise none
    patch: str
    summary: str
    digest: str
    needs_person: str | None
    near: tuple[str, ...] = ()  # entries that a new one resembles, as kind/name

    @property
    def advice(self) -> str:
        """For the author, who alone knows whether a near entry is the same lesson."""
        if not self.near:
            return ""
        return (
            f"It is close to {', '.join(self.near)}, which stays as it is. "
            "If both are one lesson, update that and delete this."
        )


def layer_for(repository: Repository, compiled: Compiled, draft: Draft) -> Repository:
    """A change goes to the layer that holds the entry. A new one goes where it says, if it can."""
    if draft.action == "create":
        return to_write_in(repository, draft.layer)
    held = entry.layer if (entry := compiled.find(draft.kind, draft.name)) else None
    if held and draft.layer not in (None, held):
        raise Refused(
            f"The {draft.kind} {draft.name!r} is in the {held} layer, and is changed there. "
            "Leave `layer` out; a person can move it with `harness promote`."
        )
    return layer_named(repository, held)


def prepare_edit(author: Author, draft: Draft) -> Prepared:
    """Raises `Refused` or `UsageError`, with the cause. It writes nothing."""
    repository = author.repository
    if (head := repository.head()) is None:
        raise Refused(f"{repository.top} has no commit yet to make an edit on. Commit the harness first.")
    draft = _scoped(author, _in_place(author, _cleaned(author.redactor, draft)))
    digest, edits = digest_of(draft), all_edits(repository, head)
    # An agent must not take to another layer what one has turned down. A person may.
    elsewhere = [e for each in layers_of(repository)[1:] if not draft.copy for e in all_edits(each)]
    _check_unheard({digest, _digest_by_name(draft)}, [*edits, *elsewhere])
    resembled = _resembled(author, draft)
    entry = _target(author, draft)
    path = entry.path if entry else next(filter(kind_of, draft.copy), entry_path(draft.kind, draft.name))
    if draft.path:
        path, draft = draft.path, dataclasses.replace(draft, name=name_of(draft.kind, draft.path))
    root = root_of(path)
    own = (e for e in reversed(edits) if e.state == "pending" and e.id in author.pending)
    follows = next((e for e in own if e.header.entry == f"{draft.kind}/{draft.name}"), None)
    parent = follows.commit if follows else head
    blobs, present = _present(repository, parent, root, draft, entry, follows)
    before = read_entry(draft.kind, path, present[path])[0] if entry else None
    if before and before.locked:
        raise Refused(f"{path} is locked, so only a person can change it.")
    files = contents.new_contents(draft, path, present)
    if not files:
        raise Refused(f"{path} already says this, so there is nothing to change.")
    _check_new_paths(repository, parent, [name for name in files if name not in present], bool(follows))
    _check_not_lfs(repository, [name for name, data in files.items() if data is not None])
    check_new_cases(repository, parent, files)
    after = contents.loaded(draft, path, {**present, **files})
    modes = {name: blobs[name][0] if name in blobs else _mode(data) for name, data in files.items()}
    modes |= {name: mode for name, (mode, _) in draft.copy.items()}
    patch = "".join(patch_of(name, modes[name], present.get(name), files[name]) for name in sorted(files))
    if secret := author.redactor.holds_secret(added_text(patch)):
        raise Refused(f"The edit holds {secret}. Leave secrets out: name the variable that holds one.")
    changes = {
        name: Change(blobs.get(name), None if data is None else (modes[name], blob_id(data, head)))
        for name, data in files.items()
    }
    kept = {name: data for name, data in {**present, **files}.items() if data is not None}
    return Prepared(
        draft,
        parent,
        follows.id if follows else None,
        files,
        changes,
        kept if draft.action == "update" else {},
        patch,
        after.description if after and not before else f"{draft.action} {draft.name}",
        digest,
        contents.needs_person(before, after, files, author.config),
        tuple(f"{entry.kind}/{entry.name}" for entry in resembled),
    )


def _cleaned(redactor: Redactor, draft: Draft) -> Draft:
    """A secret in the entry refuses it. The home path, and a secret in the reasons, are only taken out."""
    if secret := redactor.holds_secret(f"{draft.description or ''}\n{draft.body or ''}"):
        raise Refused(f"The edit holds {secret}. Leave secrets out: name the variable that holds one.")
    return dataclasses.replace(
        draft,
        name=unicodedata.normalize("NFC", draft.name),
        body=draft.body and redactor.text(draft.body),
        description=draft.description and redactor.text(draft.description),
        reason=redactor.text(draft.reason),
        expect=redactor.text(draft.expect),
    )


def _in_place(author: Author, draft: Draft) -> Draft:
    """A new entry for another agent, or in a project with only such files, goes where that agent looks."""
    repository, named = author.repository, author.config.gate.with_
    if draft.action != "create" or not repository.beside:
        return draft
    reader = draft.reader or (named if named in ("claude", "codex") and not draft.copy else None)
    if not reader and repository.unmade:
        claudes = any(os.path.lexists(repository.folder.parent / name) for name in ("CLAUDE.md", ".claude"))
        reader = "claude" if claudes else "codex"
    if not reader:
        return draft
    if draft.copy:
        raise Refused("This project has no harness of its own to take it. Run `harness init` first.")
    if draft.kind == "skill":
        tool = ".claude" if reader == "claude" else ".agents"
        return dataclasses.replace(draft, path=f"{tool}/skills/{draft.name}/SKILL.md")
    if draft.kind == "agent" or draft.fields.get("command"):
        folder = "agents" if draft.kind == "agent" else "commands"
        return dataclasses.replace(draft, path=f".claude/{folder}/{draft.name}.md")
    note = dataclasses.replace(draft, kind="prompt", fields={})
    if reader == "claude":
        return dataclasses.replace(note, path=f".claude/rules/{draft.name}.md")
    if not (guide := author.compiled.find("prompt", "AGENTS.md")):
        return dataclasses.replace(note, path="AGENTS.md")
    body = f"{guide.body.rstrip()}\n\n{(draft.body or '').strip()}\n"
    return dataclasses.replace(note, action="update", name=guide.name, body=body, description=None)


def _scoped(author: Author, draft: Draft) -> Draft:
    repository, project = author.repository, author.project
    about_it = draft.layer == "project" or (draft.layer is None and draft.kind == "memory")
    if (
        not (project and about_it and draft.action == "create")
        or draft.copy
        or draft.path
        or "repos" in draft.fields
    ):
        return draft
    beneath = repository.folder.is_relative_to(project.root) and not repository.personal
    if beneath or repository.common_dir in project.git_dirs:
        return draft
    return dataclasses.replace(draft, fields={**draft.fields, "repos": [project.name]})


def _resembled(author: Author, draft: Draft) -> list[Entry]:
    """A create replaces nothing. It is refused only if a memory with its very text already serves."""
    if draft.action != "create":
        return []
    project, body = author.project, (draft.body or "").strip()
    kin = [e for e in author.compiled.entries if e.kind == draft.kind]
    kin = [e for e in kin if not project or applies(e, project, next(iter(e.agents), None))]
    for entry in kin if draft.kind == "memory" else ():
        if entry.body.strip() == body and (draft.fields.get("repos") or not entry.repos):
            raise Refused(f"{entry.path} already says this. To change its other fields, update it.")
    return near(body, kin)


def _digest_by_name(draft: Draft) -> str:
    """An edit that 0.1.0 stored names a project with no remote by its folder alone."""
    if not isinstance(repos := draft.fields.get("repos"), list):
        return digest_of(draft)
    named = [without_id(str(repo)) for repo in repos]
    return digest_of(dataclasses.replace(draft, fields={**draft.fields, "repos": named}))


def _check_unheard(digests: Collection[str], edits: list[Edit]) -> None:
    for edit in edits:
        if edit.turned_down and edit.header.digest in digests:
            why = f": {edit.verdict.rstrip('.')}" if edit.verdict else ""
            raise Refused(f"The same edit, {edit.id}, was {edit.state}{why}. Do not propose it again.")
        if edit.state == "pending" and edit.header.action == "create" and edit.header.digest in digests:
            raise Refused(f"The same edit is already waiting for review, as {edit.id}.")


def _target(author: Author, draft: Draft) -> Entry | None:
    named = author.compiled.find(draft.kind, draft.name)
    if named and author.project and not author.project.matches(named.repos) and not draft.read:
        raise Refused(
            f"The {draft.kind} {draft.name!r} is another project's. Save this lesson under another name. "
            "To change that one, read it first."
        )
    if draft.action == "create":
        contents.check_new_name(draft, author.compiled)
        entry = None
    elif (entry := named) is None:
        raise Refused(f"There is no {draft.kind} {draft.name!r} that loads. Create it, or check the name.")
    elif entry.locked:
        raise Refused(f"{entry.path} is locked, so only a person can change it.")
    if not author.config.refine.added and (draft.kind, draft.name) in _added(
        author.repository, author.compiled.tree
    ):
        raise Refused(
            f"The {draft.kind} {draft.name!r} comes from another repository (harness.lock). "
            "Write an entry of your own; a person can allow such edits with `refine: {added: true}`."
        )
    return entry


@functools.lru_cache(maxsize=16)
def _added(repository: Repository, tree: str) -> Collection[tuple[str, str]]:
    return added_entries(repository, tree)


def _check_clean(repository: Repository, root: str) -> None:
    for path in uncommitted(repository.git, [repository.outer(root)]):
        if "__pycache__" not in path:
            raise Refused(f"{path} has a person's uncommitted change. They must commit or undo it first.")


def _present(
    repository: Repository, parent: str, root: str, draft: Draft, entry: Entry | None, follows: Edit | None
) -> tuple[dict[str, Blob], dict[str, bytes]]:
    """The entry's files in `parent`, which must be what the author read."""
    git = repository.git
    if not (entry or os.path.lexists(repository.file(root)) or is_known(git, parent, repository.outer(root))):
        return {}, {}
    _check_clean(repository, root)
    found = {
        repository.inner(path): blob
        for path, blob in listed(git, parent, [repository.outer(root)], folders=True).items()
    }
    if entry is None:
        if root in found:
            raise Refused(f"{root} exists already, and is never overwritten. Choose another name.")
        return {}, {}
    if entry.in_place and root not in found:
        raise Refused(f"{root} is not in Git, so no commit can change it. A person must commit it first.")
    if found.get(root, ("", ""))[1] != (draft.read or entry.oid):
        if follows and follows.amended:
            raise Refused(f"A person is rewording {root} in {follows.id}. Leave it until that is decided.")
        raise Refused(f"{root} has changed since you read it. Read it again, then redo the edit.")
    blobs = {path: blob for path, blob in found.items() if blob[0].startswith("100")}
    data = git.blobs(oid for _, oid in blobs.values())
    return blobs, {path: content or b"" for path, content in zip(blobs, data, strict=True)}


def _check_new_paths(repository: Repository, parent: str, paths: list[str], stacked: bool) -> None:
    for name in paths:
        path = repository.file(name)
        if any(above.is_symlink() for above in list(path.parents)[: name.count("/")]):
            raise Refused(f"{name} lies under a symbolic link, which an edit does not follow.")
        if os.path.lexists(path) and not (stacked and not name.startswith("evals/")):
            raise Refused(f"{name} exists already, and is never overwritten. Choose another name.")
    if cases := [repository.outer(name) for name in paths if name.startswith("evals/")]:
        existing = listed(repository.git, parent, [f"{repository.prefix}evals"])
        if taken := [name for name in cases if name in existing]:
            raise Refused(f"{taken[0]} exists already. An edit can only add new files under evals/.")
        contents.check_apart([*existing, *cases])


def _check_not_lfs(repository: Repository, names: list[str]) -> None:
    """Committed as it is, such a file would look changed in every checkout."""
    if names and (found := lfs.tracked(repository.git, (repository.outer(name) for name in names))):
        raise Refused(f"{found[0]} belongs in Git LFS, which an edit does not write. Choose another name.")


def _mode(data: bytes | None) -> str:
    return "100755" if (data or b"").startswith(b"#!") else "100644"
